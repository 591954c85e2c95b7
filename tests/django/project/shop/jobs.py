from contextvars import ContextVar

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from shop.tasks import write
from trunkline import Client, Worker

app = Worker()


def once(message):
    with transaction.atomic():
        write([message.body, message.attempt])
        Client(connection).ack(message)
        if message.body == "undone" and message.attempt == 1:
            raise RuntimeError("rolled back")


app.handler("q")(once)


@app.handler("async")
async def once_async(message):
    await sync_to_async(once)(message)


wrapped = Worker()


@wrapped.middleware
def in_one_transaction(message):
    with transaction.atomic():
        write("before")
        yield


@wrapped.on_dead_letter
def note_death(queue, letter):
    write(f"{letter.id} of {queue} died")


hooked = Worker()
word = ContextVar("word")
hooked.on_shutdown(lambda: write("shut down"))
hooked.on_startup(lambda: sync_to_async(write)("awaited"))


@hooked.on_startup
def open_and_close():
    Client(connection).create_queue("made")
    Client(connection).send("made", 1)
    write("opened")
    word.set("middleware")
    yield
    write("closed")


@hooked.middleware
async def note_each(message):
    await sync_to_async(write)(word.get())
    yield


@hooked.handler("made")
async def do_nothing(message):
    pass
