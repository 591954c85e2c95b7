"""`trunkline peek`, `explain` and `cancel`: live messages, by their ids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from trunkline import humanize
from trunkline.cli.common import Dsn, Json, QueueName, Status, Yes, confirm, connect, stop
from trunkline.cli.io import output

if TYPE_CHECKING:
    from trunkline import Client
    from trunkline.records import StoredMessage

M = TypeVar("M", bound="StoredMessage")

Limit = Annotated[
    int, typer.Option("--max-messages", "-n", min=1, max=10_000, help="At most this many.")
]
AfterId = Annotated[int, typer.Option(min=0, metavar="ID", help="Start after this id.")]

_STATE_STYLES = {"ready": "green", "leased": "cyan", "blocked": "yellow", "dead": "red"}


def age(time: datetime) -> str:
    return humanize.age(datetime.now(UTC) - time)


def gather(read: Callable[..., list[M]], after_id: int, limit: int) -> Iterator[M]:
    """Up to `limit` messages. A page of large ones is short, so only an empty page is the last."""
    while limit and (page := read(after_id=after_id, max_messages=limit)):
        yield from page
        after_id, limit = page[-1].id, limit - len(page)


def bodies_are_hidden(client: "Client", queue: str, page: Sequence["StoredMessage"]) -> bool:
    """A role that may only monitor gets null for each body, which is also a body."""
    all_null = {message.raw_body for message in page} == {"null"}
    return all_null and client.overview(queue)[0].access == "monitor"


def print_page(
    page: Sequence[M],
    limit: int | None,
    columns: Mapping[str, Callable[[M], object]],
    *,
    hidden: bool,
    empty: str,
    as_json: bool,
) -> None:
    """Messages, with `columns` between their ids and bodies, and the way to the next page."""
    every: dict[str, Callable[[Any], object]] = {
        ">ID": lambda message: message.id,
        **columns,
        "~BODY": lambda m: output.cell("(hidden)", "dim") if hidden else output.preview(m.raw_body),
    }
    output.listing(page, every, empty=empty, as_json=as_json)
    if len(page) == limit and not as_json:
        output.note(f"There may be more: add --after-id {page[-1].id}.")


def peek(
    queue: QueueName,
    limit: Limit = 20,
    after_id: AfterId = 0,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """List live messages in any state, and take none."""
    with connect(dsn) as client:
        page = list(gather(partial(client.peek, queue), after_id, limit))
        hidden = bodies_are_hidden(client, queue, page)
    print_page(
        page,
        limit,
        {
            "STATE": lambda m: output.cell(m.state, _STATE_STYLES.get(m.state, "")),
            ">ATTEMPT": lambda m: m.attempt,
            ">AGE": lambda m: age(m.sent_at),
            "~KEY": lambda m: m.key,
        },
        hidden=hidden,
        empty=f"There are no live messages to show in {queue}.",
        as_json=as_json,
    )


def explain(
    queue: QueueName,
    id: Annotated[int, typer.Argument(metavar="ID", min=1, help="The message's id.")],
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Say why a message is where it is, and when it runs next."""
    with connect(dsn) as client:
        found = client.explain(queue, id)
    if as_json:
        output.print_json(found)
    else:
        facts = {name: value for name, value in output.fields(found).items() if value is not None}
        del facts["errors"]
        facts["state"] = output.cell(found.state, _STATE_STYLES.get(found.state, ""))
        output.show(output.details(facts))
        for failure in found.errors:
            when = output.cell(datetime.fromisoformat(failure["at"])).plain
            lines = (failure["error"] or "No error was given.").splitlines()
            output.show(
                output.cell(""),
                output.cell(f"Attempt {failure['attempt']} failed at {when}", "bold"),
                *(output.cell(f"  {line}") for line in lines),
            )
    if found.state in ("gone", "unknown"):
        raise typer.Exit(int(Status.NOTHING_THERE))


def cancel(
    queue: QueueName,
    ids: Annotated[
        list[int], typer.Argument(metavar="ID...", min=1, max=2**63 - 1, help="The messages' ids.")
    ],
    archive: Annotated[bool, typer.Option("--archive", help="Keep them in the archive.")] = False,
    yes: Yes = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Remove live messages, leased or not."""
    chosen = sorted(set(ids))
    with connect(dsn) as client:
        confirm(f"remove {humanize.count(len(chosen), 'message')} from {queue}", yes)
        cancelled = client.cancel_batch(queue, chosen, archive=archive)
    sentence = f"Cancelled {humanize.count(len(cancelled), 'message')} of {queue}."
    output.report(sentence, as_json, queue=queue, cancelled=sorted(cancelled))
    if missing := len(chosen) - len(cancelled):
        raise stop(
            Status.NOTHING_THERE, f"{humanize.count(missing, 'id')} matched no live message."
        )
