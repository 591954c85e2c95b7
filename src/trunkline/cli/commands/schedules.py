"""`trunkline schedule`: messages from cron expressions."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from trunkline.cli.commands import send
from trunkline.cli.common import Dsn, Json, OfQueue, QueueName, Status, Yes, confirm, connect, stop
from trunkline.cli.io import output, values

app = typer.Typer(no_args_is_help=True, help="Send messages on cron schedules.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]
Cron = Annotated[str, typer.Argument(metavar="CRON", help="Such as '0 9 * * mon-fri'.")]
TimeZone = Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Berlin.")]


class Missed(StrEnum):
    latest = "latest"
    all = "all"
    none = "none"


@app.command("list")
def list_schedules(queue: OfQueue = None, as_json: Json = False, dsn: Dsn = None) -> None:
    """List schedules, with their next ticks and any errors."""
    with connect(dsn) as client:
        schedules = client.list_schedules(queue)
    output.listing(
        schedules,
        {
            "NAME": lambda s: s.name,
            "QUEUE": lambda s: s.queue_name,
            "CRON": lambda s: s.cron,
            "~ZONE": lambda s: s.time_zone,
            "NEXT TICK": lambda s: s.next_tick,
            "~ERROR": lambda s: s.error and output.cell(output.preview(s.error), "red"),
        },
        empty="There are no schedules to show.",
        as_json=as_json,
    )


@app.command()
def create(
    name: Name,
    queue: QueueName,
    cron: Cron,
    body: Annotated[str, typer.Argument(metavar="BODY", help="Each message's body, as JSON.")],
    time_zone: TimeZone = "UTC",
    missed: Annotated[
        Missed, typer.Option(help="Which of the ticks missed in an outage to send.")
    ] = Missed.latest,
    headers: send.Headers = None,
    key: send.Key = None,
    priority: send.Priority = 0,
    ttl: send.Ttl = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Create a schedule, or redefine the one of that name."""
    with connect(dsn) as client:
        created = client.schedule(
            name,
            queue,
            cron,
            send.argument_body(body),
            time_zone=time_zone,
            missed=missed.value,
            headers=headers,
            key=key,
            priority=priority,
            ttl=ttl,
        )
        [tick] = client.next_ticks(cron, time_zone=time_zone, count=1)
    sentence = f"{'Created' if created else 'Redefined'} {name}. Next tick: {output.cell(tick)}."
    output.report(sentence, as_json, name=name, created=created, next_tick=tick)


@app.command()
def drop(name: Name, yes: Yes = False, as_json: Json = False, dsn: Dsn = None) -> None:
    """Remove a schedule. The messages that it has sent stay."""
    with connect(dsn) as client:
        if name not in (schedule.name for schedule in client.list_schedules()):
            raise stop(Status.NOTHING_THERE, f"There is no schedule {name}.")
        confirm(f"remove the schedule {name}", yes)
        dropped = client.unschedule(name)
    output.report(f"Dropped the schedule {name}.", as_json, name=name, dropped=dropped)


@app.command("next")
def next_ticks(
    cron: Cron,
    time_zone: TimeZone = "UTC",
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="This many.")] = 5,
    after: Annotated[datetime | None, values.time_option("Later than this. Default: now.")] = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Show when an expression would tick."""
    with connect(dsn) as client:
        ticks = client.next_ticks(cron, time_zone=time_zone, count=count, after=after)
    output.listing(ticks, {"TICK": lambda tick: tick}, empty="It never ticks.", as_json=as_json)
