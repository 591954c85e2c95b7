"""`trunkline topic`: bind queues to topics, and publish."""

from typing import Annotated

import typer

from trunkline.cli.commands import send
from trunkline.cli.common import Dsn, Json, OfQueue, QueueName, Status, Yes, confirm, connect, stop
from trunkline.cli.io import output

app = typer.Typer(no_args_is_help=True, help="Bind queues to topics, and publish.")

Pattern = Annotated[
    str,
    typer.Argument(metavar="PATTERN", help="Words and dots. * is one word, and # is any number."),
]


@app.command("list")
def list_bindings(
    queue: OfQueue = None,
    topic: Annotated[str | None, typer.Option(help="Only those that this topic matches.")] = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """List bindings."""
    with connect(dsn) as client:
        bindings = client.list_bindings(queue, topic=topic)
    output.listing(
        bindings,
        {"QUEUE": lambda b: b.queue_name, "PATTERN": lambda b: b.pattern},
        empty="There are no bindings to show.",
        as_json=as_json,
    )


@app.command()
def bind(queue: QueueName, pattern: Pattern, as_json: Json = False, dsn: Dsn = None) -> None:
    """Have a queue receive the topics that match a pattern."""
    with connect(dsn) as client:
        changed = client.bind(queue, pattern)
    sentence = f"{queue} {'is now' if changed else 'was already'} bound to {pattern}."
    output.report(sentence, as_json, queue=queue, pattern=pattern, changed=changed)


@app.command()
def unbind(
    queue: QueueName, pattern: Pattern, yes: Yes = False, as_json: Json = False, dsn: Dsn = None
) -> None:
    """Remove a binding."""
    with connect(dsn) as client:
        if pattern not in (binding.pattern for binding in client.list_bindings(queue)):
            raise stop(Status.NOTHING_THERE, f"{queue} is not bound to {pattern}.")
        confirm(f"stop {queue} from getting what is published to {pattern}", yes)
        changed = client.unbind(queue, pattern)
    sentence = f"{queue} is no longer bound to {pattern}."
    output.report(sentence, as_json, queue=queue, pattern=pattern, changed=changed)


app.command("publish")(send.publish)
