"""Only the MODULES option imports this."""

from shop.tasks import task, write

print("unloaded.py was imported")


@task
def elsewhere():
    write("elsewhere")
