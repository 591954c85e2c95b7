"""What a scenario is made of: runs that produce figures, and rows that judge them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

Figures = dict[str, float]  # by row label


@dataclass(frozen=True, eq=False)
class Run:
    """One measurement, made in a fresh database and a fresh process.

    `measure(contender, scale)` gets the contender already installed, and multiplies its counts
    and durations by `scale`. It must pickle: a module's function, or a partial of one.
    """

    contender: str
    measure: Callable[[Any, float], Awaitable[Figures]]
    once: bool = False  # in the first round only
    column: str | None = None  # a heading of its own, in place of its product's


@dataclass(frozen=True)
class Row:
    """A line of the results. With neither target, it is shown for information."""

    label: str
    unit: str = "msg/s"
    lower_is_better: bool = False
    ratio: float | None = None  # Trunkline must be this many times as good as the best peer
    bound: float | None = None  # or, its own figure must be at least this good
    of_ceiling: float | None = None  # reaching this share of the ceiling also meets the ratio

    @classmethod
    def timed(cls, label: str, **target: float) -> Self:
        return cls(label, "ms", lower_is_better=True, **target)


@dataclass(frozen=True)
class Scenario:
    title: str
    note: str
    runs: Sequence[Run]
    rows: Sequence[Row]


class DeliveryError(Exception):
    """A contender lost or repeated a message, so its figure would mean nothing."""


def check_count(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise DeliveryError(f"{found:,} messages were {what}, and {expected:,} should have been")


def check_delivered(ids: Collection[Any], expected: int) -> None:
    """Each of `expected` messages must have been delivered exactly once."""
    check_count("delivered", len(ids), expected)
    check_count("distinct", len(set(ids)), expected)
