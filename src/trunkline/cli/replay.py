"""`trunkline replay`: send a range of the archive again."""

from datetime import datetime
from typing import Annotated, Any

import typer

from trunkline.cli import output, values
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
from trunkline.cli.messages import AfterId
from trunkline.humanize import count

_STRIDE = 10_000  # ids between two steps of the progress bar


def _time_option(help: str) -> Any:
    return typer.Option(parser=values.past_instant, metavar="TIME", help=help)


def replay(
    queue: QueueName,
    to: Annotated[
        str | None, typer.Option(metavar="QUEUE", help="Where the copies go. Default: QUEUE.")
    ] = None,
    after_id: AfterId = 0,
    up_to_id: Annotated[
        int | None, typer.Option(min=0, metavar="ID", help="End with this id.")
    ] = None,
    since: Annotated[
        datetime | None, _time_option("Archived at or after this time, or this long ago.")
    ] = None,
    until: Annotated[
        datetime | None, _time_option("Archived before this time, or this long ago.")
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Send archived messages again, all or nothing."""
    target = queue if to is None else to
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
