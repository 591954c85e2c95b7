"""`trunkline dead`: list, redrive and purge dead letters."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.commands import messages
from trunkline.cli.common import Dsn, Json, QueueName, Status, Yes, confirm, connect, stop
from trunkline.cli.io import output, values
from trunkline.humanize import count

if TYPE_CHECKING:
    from trunkline import Client
    from trunkline.records import DeadLetter

app = typer.Typer(no_args_is_help=True, help="List, redrive and purge dead letters.")

_COUNTED = 1000  # matches that a question counts, before it says "or more"


def _not_empty(text: str) -> str:
    if not text:  # probably an unset shell variable, which would match every letter
        raise typer.BadParameter("It is empty.")
    return text


Ids = Annotated[
    list[str] | None,
    typer.Option("--id", metavar="ID", help="Only these. Repeat it, or put commas between."),
]
Error = Annotated[
    str | None,
    typer.Option(
        "--error-contains",
        parser=_not_empty,
        metavar="TEXT",
        help="Only those with this text in one of their errors.",
    ),
]


def _ids(given: list[str] | None) -> list[int] | None:
    if not given:
        return None
    return sorted({values.whole_number(id.strip()) for ids in given for id in ids.split(",")})


def _last_error(letter: "DeadLetter") -> str | None:
    text = letter.errors[-1]["error"] if letter.errors else None
    return text and output.preview(text)


@app.command("list")
def list_letters(
    queue: QueueName,
    ids: Ids = None,
    error: Error = None,
    limit: messages.Limit = 20,
    after_id: messages.AfterId = 0,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """List dead letters, each with its last error."""
    with connect(dsn) as client:
        if chosen := _ids(ids):
            page = client.dead_letters_by_id(queue, chosen, error_contains=error)
        else:
            read = partial(client.dead_letters, queue, error_contains=error)
            page = list(messages.gather(read, after_id, limit))
        hidden = messages.bodies_are_hidden(client, queue, page)
    messages.print_page(
        page,
        None if chosen else limit,
        {
            "REASON": lambda letter: letter.reason,
            ">ATTEMPTS": lambda letter: letter.attempt,
            ">DIED": lambda letter: f"{messages.age(letter.died_at)} ago",
            "~LAST ERROR": _last_error,
        },
        hidden=hidden,
        empty=f"There are no dead letters to show in {queue}.",
        as_json=as_json,
    )


@app.command()
def causes(queue: QueueName, as_json: Json = False, dsn: Dsn = None) -> None:
    """Group dead letters by their last errors, commonest first."""
    with connect(dsn) as client:
        found = client.dead_letter_causes(queue)
    output.listing(
        found,
        {
            ">LETTERS": lambda cause: f"{cause.letters:,}{'+' * cause.partial}",
            ">NEWEST": lambda cause: f"{messages.age(cause.last_died_at)} ago",
            "~CAUSE": lambda cause: cause.cause,
        },
        empty=f"There are no dead letters to show in {queue}.",
        as_json=as_json,
    )


@app.command()
def redrive(
    queue: QueueName,
    ids: Ids = None,
    error: Error = None,
    cause: Annotated[
        str | None,
        typer.Option(parser=_not_empty, metavar="TEXT", help="Only one group of `dead causes`."),
    ] = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Put dead letters back in their queue, by default all."""
    if cause and (ids or error):
        raise typer.BadParameter("--cause goes with neither --id nor --error-contains.")
    chosen = _ids(ids)
    with connect(dsn) as client, output.progress("Redriving"):
        if cause:
            changed = client.redrive_cause(queue, cause)
        else:
            changed = client.redrive(queue, chosen, error_contains=error)
    _report(changed, "redriven", queue, chosen, error or cause, as_json)


@app.command()
def purge(
    queue: QueueName,
    ids: Ids = None,
    error: Error = None,
    yes: Yes = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Delete dead letters, by default all."""
    chosen = _ids(ids)
    with connect(dsn) as client:
        if not yes:
            confirm(f"delete {_extent(client, queue, chosen, error)} from {queue}", yes)
        with output.progress("Purging"):
            changed = client.purge_dead_letters(queue, chosen, error_contains=error)
    _report(changed, "purged", queue, chosen, error, as_json)


def _extent(client: "Client", queue: str, ids: list[int] | None, error: str | None) -> str:
    """How many letters a purge would delete, in words."""
    if ids:
        return count(
            len(client.dead_letters_by_id(queue, ids, error_contains=error)), "dead letter"
        )
    if error is None:
        stats = client.stats(queue)
        return f"every dead letter ({'about ' * stats.estimated}{stats.dead:,})"
    read = partial(client.dead_letters, queue, error_contains=error)
    found = sum(1 for _ in messages.gather(read, 0, _COUNTED))
    return f"{'at least ' * (found == _COUNTED)}{count(found, 'dead letter')} with {error!r}"


def _report(
    changed: int, outcome: str, queue: str, ids: list[int] | None, error: str | None, as_json: bool
) -> None:
    sentence = f"{count(changed, 'dead letter')} of {queue} {outcome}."
    output.report(sentence, as_json, queue=queue, **{outcome: changed})
    if ids and changed < len(ids):
        raise stop(Status.NOTHING_THERE, f"{count(len(ids) - changed, 'id')} matched no letter.")
    if error and not changed:
        raise stop(Status.NOTHING_THERE, f"No dead letter has {error!r} in its errors.")
