"""`trunkline queue`: create, inspect and manage queues."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trunkline.cli import output, values
from trunkline.cli.common import Dsn, Json, QueueName, Yes, confirm, connect
from trunkline.cli.values import duration_option
from trunkline.humanize import age, count

if TYPE_CHECKING:
    from trunkline import Client
    from trunkline.monitor import Overview
    from trunkline.records import Stats

app = typer.Typer(no_args_is_help=True, help="Create, inspect and manage queues.")

Role = Annotated[str, typer.Argument(metavar="ROLE", help="A PostgreSQL role, or public.")]


class Storage(StrEnum):
    shared = "shared"
    unlogged = "unlogged"
    dedicated = "dedicated"


class Right(StrEnum):
    produce = "produce"
    consume = "consume"
    monitor = "monitor"


def _live_messages(stats: "Stats") -> str:
    live = stats.ready + stats.delayed + stats.leased + stats.blocked
    return "about " * stats.estimated + count(live, "live message")


def _depth(queue: "Overview", messages: int) -> str:
    return f"{'~' * (queue.estimated and messages > 0)}{messages:,}"


def _rate(per_second: float | None) -> str | None:
    return None if per_second is None else f"{per_second:,.{1 if 0 < per_second < 10 else 0}f}"


def _condition(queue: "Overview") -> object:
    if queue.paused:
        return output.cell("paused", "yellow")
    if queue.workers:
        return count(queue.workers, "worker")
    if queue.has_consumer:
        return "consumed"
    return output.cell("no consumer", "red" if queue.ready else "dim")


COLUMNS: dict[str, Callable[["Overview"], object]] = {
    "~QUEUE": lambda q: q.name,
    ">READY": lambda q: _depth(q, q.ready),
    ">WAITING": lambda q: _depth(q, q.delayed + q.blocked),
    ">LEASED": lambda q: _depth(q, q.leased),
    ">DEAD": lambda q: output.cell(_depth(q, q.dead), "red" if q.dead else ""),
    ">OLDEST": lambda q: None if q.oldest_age is None else age(q.oldest_age),
    ">IN/S": lambda q: _rate(q.send_rate),
    ">OUT/S": lambda q: _rate(q.finish_rate),
    "STATE": _condition,
}


def remarks(queues: list["Overview"]) -> list[str]:
    """What a reader of COLUMNS needs to know about these figures."""
    applies = {
        "~ marks an estimate.": any(queue.estimated for queue in queues),
        "Some counts are from upkeep's last reading.": any(queue.sampled for queue in queues),
        "Rates need upkeep, which a worker runs.": any(queue.stale for queue in queues),
    }
    return [remark for remark in applies if applies[remark]]


@app.command("list")
def list_queues(as_json: Json = False, dsn: Dsn = None) -> None:
    """List the queues that you may monitor, with their counts."""
    with connect(dsn) as client:
        queues = client.overview()
    output.listing(queues, COLUMNS, empty="There are no queues to show.", as_json=as_json)
    if not as_json and (said := remarks(queues)):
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


def _switchable(parse: Callable[[str], object], metavar: str, help: str) -> Any:
    return typer.Option(parser=values.or_none(parse), metavar=f"{metavar}|none", help=help)


def _limit(help: str) -> Any:
    return _switchable(values.whole_number, "N", help)


def _setter(*, creating: bool) -> Callable[..., None]:
    """`create` and `configure` take the same options."""

    def command(
        queue: QueueName,
        lease: Annotated[timedelta | None, duration_option("How long a receive hides it.")] = None,
        max_attempts: Annotated[Any, _limit("Deliveries before it is a dead letter.")] = None,
        backoff: Annotated[timedelta | None, duration_option("The first wait to retry.")] = None,
        max_backoff: Annotated[timedelta | None, duration_option("The longest wait.")] = None,
        dead_letter_queue: Annotated[
            Any, _switchable(str, "QUEUE", "The queue that gets its dead letters.")
        ] = None,
        dead_letters_block_key: Annotated[
            bool | None, typer.Option(help="Whether a dead letter holds up its key.")
        ] = None,
        dedupe_window: Annotated[
            timedelta | None, duration_option("How long a dedupe key outlasts its message.")
        ] = None,
        max_leased: Annotated[Any, _limit("The most leases at once.")] = None,
        rate_limit: Annotated[Any, _limit("The most deliveries in a period.")] = None,
        rate_period: Annotated[timedelta | None, duration_option("That period.")] = None,
        archive: Annotated[
            bool | None, typer.Option(help="Whether acked messages are kept.")
        ] = None,
        retention: Annotated[
            Any, _switchable(values.duration, "DURATION", "How long they are kept.")
        ] = None,
        storage: Annotated[
            Storage | None, typer.Option(hidden=not creating, help="Its table. It cannot change.")
        ] = None,
        yes: Yes = False,
        as_json: Json = False,
        dsn: Dsn = None,
    ) -> None:
        given = {
            "lease": lease,
            "max_attempts": max_attempts,
            "backoff": backoff,
            "max_backoff": max_backoff,
            "dead_letter_queue": dead_letter_queue,
            "dead_letters_block_key": dead_letters_block_key,
            "dedupe_window": dedupe_window,
            "max_leased": max_leased,
            "rate_limit": rate_limit,
            "rate_period": rate_period,
            "archive": archive,
            "retention": retention,
            "storage": storage and storage.value,
        }
        options = {k: None if v is values.OFF else v for k, v in given.items() if v is not None}
        if not creating and (storage or not options):
            problem = "A queue's storage cannot change." if storage else "Name an option to set."
            raise typer.BadParameter(problem)
        _set_options(dsn, queue, options, creating=creating, yes=yes, as_json=as_json)

    return command


def _set_options(
    dsn: str | None,
    queue: str,
    options: dict[str, Any],
    *,
    creating: bool,
    yes: bool,
    as_json: bool,
) -> None:
    from trunkline import QueueNotFound

    with connect(dsn) as client:
        if (retention := options.get("retention")) is not None:
            with suppress(QueueNotFound):
                before = client.describe_queue(queue).retention
                shorter = before is None or retention < before
                if shorter and client.archived(queue, max_messages=1):
                    cutoff = output.cell(retention)
                    confirm(f"have upkeep delete what {queue} archived over {cutoff} ago", yes)
        if creating:
            created = client.create_queue(queue, **options)
        else:
            created = False
            client.configure_queue(queue, **options)
    outcome = "was created" if created else "was configured" if options else "already exists"
    output.report(f"Queue {queue} {outcome}.", as_json, queue=queue, created=created)


app.command("create", help="Create a queue if it is missing, and set the options given.")(
    _setter(creating=True)
)
app.command("configure", help="Set the options given, and leave the rest.")(_setter(creating=False))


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
