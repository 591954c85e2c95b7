"""`trunkline top`: a live view of every queue."""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.common import Dsn, Json, connect, describe
from trunkline.cli.io import output, overview, values
from trunkline.humanize import age, count

if TYPE_CHECKING:
    from rich.console import Group

    from trunkline import Client
    from trunkline.records import Overview, VacuumHolder

_FRAME_LINES = 6  # the lines of a frame that are not queues


class Order(StrEnum):
    ready = "ready"
    age = "age"
    dead = "dead"
    rate = "rate"
    queue = "queue"


def top(
    interval: Annotated[
        timedelta | None, values.duration_option("The time between updates. Default: 2s.")
    ] = None,
    sort: Annotated[Order, typer.Option(help="What puts a queue first.")] = Order.ready,
    once: Annotated[bool, typer.Option("--once", help="Print one view, as in a pipe.")] = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Watch every queue's depth, age and rates, until Ctrl-C."""
    pause = 2.0 if interval is None else interval.total_seconds()
    if not 0.1 <= pause <= 86400:
        raise typer.BadParameter("--interval must be from 100ms to 1d.")
    with connect(dsn) as client:
        view = _View(client, sort)
        if as_json:
            parts = {"queues": view.queues, "vacuum_holders": view.holders}
            output.print_json({name: output.plain(part) for name, part in parts.items()})
        elif once or not _can_redraw():
            output.show(view.frame(len(view.queues)))
        else:
            with suppress(KeyboardInterrupt):  # being told to stop is how this command ends
                _watch(view, pause)


def _can_redraw() -> bool:
    from rich.console import Console

    return output.on_terminal() and not Console().is_dumb_terminal


def _watch(view: "_View", pause: float) -> None:
    from psycopg import OperationalError
    from rich.live import Live

    with Live(screen=True, auto_refresh=False) as live:
        trouble = None
        while True:
            room = max(1, live.console.height - _FRAME_LINES)
            live.update(view.frame(room, trouble), refresh=True)
            time.sleep(pause)
            try:
                view.refresh()
                trouble = None
            except OperationalError as error:  # an outage is when it is most wanted
                trouble = describe(error)


class _View:
    def __init__(self, client: "Client", order: Order) -> None:
        self._client = client
        self._order = order
        self.refresh()

    def refresh(self) -> None:
        self.queues = sorted(self._client.overview(), key=self._weight, reverse=True)
        self.holders: list[VacuumHolder] = self._client.vacuum_holders() if self.queues else []
        self._taken_at = datetime.now()

    def _weight(self, queue: "Overview") -> float:
        """Queues that weigh the same stay in the order of their names."""
        return {
            "ready": queue.ready,
            "age": queue.lag,
            "dead": queue.dead,
            "rate": (queue.send_rate or 0) + (queue.finish_rate or 0),
            "queue": 0,
        }[self._order.value]

    def frame(self, room: int, trouble: str | None = None) -> "Group":
        from rich.console import Group

        shown = self.queues[:room]
        rows = ([value(queue) for value in overview.COLUMNS.values()] for queue in shown)
        remarks = [f"And {len(self.queues) - room:,} more."] * (len(self.queues) > room)
        return Group(
            output.cell(self._headline(), "bold"),
            output.cell(f"Trying again: {trouble}" if trouble else "", "red"),
            output.table(list(overview.COLUMNS), rows),
            output.cell(" ".join(remarks + overview.remarks(self.queues)), "dim"),
        )

    def _headline(self) -> str:
        parts = [count(len(self.queues), "queue")]
        for state in ("ready", "dead"):
            about = "~" * any(queue.estimated and getattr(queue, state) for queue in self.queues)
            parts.append(f"{about}{sum(getattr(queue, state) for queue in self.queues):,} {state}")
        if oldest := max((holder.age for holder in self.holders if holder.age), default=None):
            parts.append(f"oldest snapshot {age(oldest)}")
        return f"{self._taken_at:%H:%M:%S}  {', '.join(parts)}"
