"""The columns that `trunkline queue list` and `trunkline top` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from trunkline.cli.io import output
from trunkline.humanize import age, count

if TYPE_CHECKING:
    from trunkline.records import Overview, Sample


def _depth(queue: "Overview | Sample", messages: int) -> str:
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


FIGURES: dict[str, Callable[["Overview | Sample"], object]] = {
    ">READY": lambda q: _depth(q, q.ready),
    ">WAITING": lambda q: _depth(q, q.delayed + q.blocked),
    ">LEASED": lambda q: _depth(q, q.leased),
    ">DEAD": lambda q: output.cell(_depth(q, q.dead), "red" if q.dead else ""),
    ">OLDEST": lambda q: None if q.oldest_age is None else age(q.oldest_age),
    ">IN/S": lambda q: _rate(q.send_rate),
    ">OUT/S": lambda q: _rate(q.finish_rate),
}
COLUMNS: dict[str, Callable[["Overview"], object]] = {
    "~QUEUE": lambda q: q.name,
    **FIGURES,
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
