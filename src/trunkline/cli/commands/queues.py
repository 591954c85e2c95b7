"""`trunkline queue`: create, inspect and manage queues."""

from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.commands import queue_options
from trunkline.cli.common import Dsn, Json, QueueName, Yes, confirm, connect
from trunkline.cli.io import output, overview, values
from trunkline.humanize import age, count

if TYPE_CHECKING:
    from trunkline import Client
    from trunkline.records import Stats

app = typer.Typer(no_args_is_help=True, help="Create, inspect and manage queues.")

Role = Annotated[str, typer.Argument(metavar="ROLE", help="A PostgreSQL role, or public.")]


class Right(StrEnum):
    produce = "produce"
    consume = "consume"
    monitor = "monitor"


def _live_messages(stats: "Stats") -> str:
    live = stats.ready + stats.delayed + stats.leased + stats.blocked
    return "about " * stats.estimated + count(live, "live message")


@app.command("list")
def list_queues(as_json: Json = False, dsn: Dsn = None) -> None:
    """List the queues that you may monitor, with their counts."""
    with connect(dsn) as client:
        queues = client.overview()
    output.listing(queues, overview.COLUMNS, empty="There are no queues to show.", as_json=as_json)
    if not as_json and (said := overview.remarks(queues)):
        output.note(" ".join(said))


@app.command()
def show(
    queue: QueueName,
    exact: Annotated[bool, typer.Option("--exact", help="Count every row, however many.")] = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Show a queue's counts, options, bindings and grants."""
    from trunkline import PermissionDenied

    with connect(dsn) as client, output.progress("Counting", hidden=not exact):
        facts = output.fields(client.describe_queue(queue))
        with suppress(PermissionDenied):  # each right shows more than the one before
            facts |= output.fields(client.stats(queue, exact=exact))
            facts["bindings"] = [binding.pattern for binding in client.list_bindings(queue)]
            facts["grants"] = client.list_grants(queue)
    if as_json:
        output.print_json(facts)
        return
    if facts.get("oldest_age"):
        facts["oldest_age"] = age(facts["oldest_age"])
    if "bindings" in facts:
        facts["bindings"] = ", ".join(facts["bindings"]) or None
    if "grants" in facts:
        grants = (f"{role}: {', '.join(rights)}" for role, rights in facts["grants"].items())
        facts["grants"] = "; ".join(grants) or None
    output.show(output.details(facts))


@app.command()
def history(
    queue: QueueName,
    span: Annotated[timedelta | None, values.duration_option("How far back. Default: 1h.")] = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """List samples of a queue's counts and rates, oldest first."""
    with connect(dsn) as client:
        samples = client.history(queue, span=timedelta(hours=1) if span is None else span)
    columns = {"AT": lambda sample: sample.at, **overview.FIGURES}
    output.listing(samples, columns, empty="Upkeep has taken no samples.", as_json=as_json)


app.command("create", help="Create a queue if it is missing, and set the options given.")(
    queue_options.setter(creating=True)
)
app.command("configure", help="Set the options given, and leave the rest.")(
    queue_options.setter(creating=False)
)


@app.command()
def pause(queue: QueueName, as_json: Json = False, dsn: Dsn = None) -> None:
    """Stop deliveries. Sending goes on."""
    with connect(dsn) as client:
        changed = client.pause(queue)
    sentence = f"Queue {queue} {'is now' if changed else 'was already'} paused."
    output.report(sentence, as_json, queue=queue, changed=changed)


@app.command()
def resume(queue: QueueName, as_json: Json = False, dsn: Dsn = None) -> None:
    """Start deliveries again."""
    with connect(dsn) as client:
        changed = client.resume(queue)
    sentence = f"Queue {queue} {'delivers again' if changed else 'was not paused'}."
    output.report(sentence, as_json, queue=queue, changed=changed)


@app.command()
def purge(queue: QueueName, yes: Yes = False, as_json: Json = False, dsn: Dsn = None) -> None:
    """Delete every live message. Dead letters and the archive stay."""
    with connect(dsn) as client:
        confirm(f"delete {_live_messages(client.stats(queue))} from {queue}", yes)
        with output.progress("Purging"):
            purged = client.purge(queue)
    sentence = f"Purged {count(purged, 'message')} from {queue}."
    output.report(sentence, as_json, queue=queue, purged=purged)


@app.command()
def drop(queue: QueueName, yes: Yes = False, as_json: Json = False, dsn: Dsn = None) -> None:
    """Remove a queue with everything in it."""
    with connect(dsn) as client:
        stats = client.stats(queue)
        confirm(
            f"drop {queue} with {_live_messages(stats)}, {count(stats.dead, 'dead letter')}, "
            "its archive, bindings and schedules",
            yes,
        )
        with output.progress("Dropping"):
            dropped = client.drop_queue(queue)
    output.report(f"Queue {queue} was dropped.", as_json, queue=queue, dropped=dropped)


@app.command()
def grant(
    queue: QueueName,
    role: Role,
    rights: Annotated[
        list[Right], typer.Argument(metavar="RIGHT...", help="produce, consume or monitor.")
    ],
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Give a PostgreSQL role rights on a queue."""
    with connect(dsn) as client:
        client.grant(queue, role, *(right.value for right in rights))
        _report_rights(client, queue, role, as_json)


@app.command()
def revoke(
    queue: QueueName,
    role: Role,
    rights: Annotated[
        list[Right] | None, typer.Argument(metavar="[RIGHT]...", help="Default: all.")
    ] = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Take a role's rights on a queue away."""
    with connect(dsn) as client:
        client.revoke(queue, role, *(right.value for right in rights or ()))
        _report_rights(client, queue, role, as_json)


def _report_rights(client: "Client", queue: str, role: str, as_json: bool) -> None:
    rights = client.list_grants(queue).get(role, [])
    sentence = f"Rights granted to {role} on {queue}: {', '.join(rights) or 'none'}."
    output.report(sentence, as_json, queue=queue, role=role, rights=rights)
