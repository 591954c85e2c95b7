"""`trunkline archived` and `trunkline replay`: list a range of the archive, or send it again."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from trunkline.cli.commands import messages
from trunkline.cli.common import (
    Dsn,
    Json,
    QueueName,
    Status,
    Yes,
    confirm,
    connect,
    stop,
    transaction,
)
from trunkline.cli.io import output, values
from trunkline.humanize import count

_STRIDE = 10_000  # ids between two steps of the progress bar

UpToId = Annotated[int | None, typer.Option(min=0, metavar="ID", help="End with this id.")]
Since = Annotated[
    datetime | None,
    values.time_option("Archived at or after this time, or this long ago.", values.past_instant),
]
Until = Annotated[
    datetime | None,
    values.time_option("Archived before this time, or this long ago.", values.past_instant),
]


def archived(
    queue: QueueName,
    limit: messages.Limit = 20,
    after_id: messages.AfterId = 0,
    up_to_id: UpToId = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """List archived messages."""
    with connect(dsn) as client:
        read = partial(client.archived, queue, up_to_id=up_to_id, since=since, until=until)
        page = list(messages.gather(read, after_id, limit))
    messages.print_page(
        page,
        limit,
        {
            ">ATTEMPTS": lambda m: m.attempt,
            ">ARCHIVED": lambda m: f"{messages.age(m.archived_at)} ago",
            "~KEY": lambda m: m.key,
        },
        hidden=False,
        empty=f"There are no archived messages to show in {queue}.",
        as_json=as_json,
    )


def replay(
    queue: QueueName,
    target: Annotated[
        str | None, typer.Option(metavar="QUEUE", help="Where the copies go. Default: QUEUE.")
    ] = None,
    after_id: messages.AfterId = 0,
    up_to_id: UpToId = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Send archived messages again, all or nothing."""
    target = queue if target is None else target
    times: dict[str, Any] = {"since": since, "until": until}
    with connect(dsn) as client:
        client.describe_queue(target)
        newest = client.stats(queue).sent
        page = client.archived(queue, after_id=after_id, max_messages=1, **times)
    last = newest if up_to_id is None else min(newest, up_to_id)
    if not page or (first := page[0].id) > last:
        raise stop(Status.NOTHING_THERE, f"The archive of {queue} has nothing in that range.")
    span = last - first + 1
    confirm(f"send up to {count(span, 'archived message')} of {queue} again, to {target}", yes)

    replayed = 0
    with transaction(dsn) as client, output.progress("Replaying", span) as advance:
        while page and page[0].id <= last:
            start = page[0].id - 1
            end = min(last, start + _STRIDE)
            replayed += client.replay(queue, target, after_id=start, up_to_id=end, **times)
            advance(end - first + 1, count(replayed, "message"))
            page = client.archived(queue, after_id=end, max_messages=1, **times)
    sentence = f"Replayed {count(replayed, 'message')} from {queue} to {target}."
    output.report(sentence, as_json, queue=queue, target=target, replayed=replayed)
