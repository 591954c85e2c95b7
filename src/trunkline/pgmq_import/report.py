"""What an import tells its caller, on the way and at the end."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from trunkline.errors import TrunklineError


class NoPgmq(TrunklineError):
    """The database has no PGMQ to import."""


class Busy(TrunklineError):
    """The import found no gap in time. Running it again carries on from where it was."""


@dataclass(frozen=True)
class QueueSummary:
    name: str
    messages: int
    archived: int
    bindings: int
    unlogged: bool
    partitioned: bool
    notifies: bool


@dataclass
class Report:
    status: Literal["planned", "refused", "imported", "already_imported", "cancelled"]
    queues: list[QueueSummary] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pause_seconds: float | None = None
    old_tables: Literal["kept", "dropped"] | None = None


class Observer(Protocol):
    """Hears how an import goes."""

    def step(self, description: str, rows: int | None = None) -> None:
        """A step begins, with this many rows to copy."""

    def advance(self, rows: int) -> None:
        """Rows were copied."""

    def waiting(self, reason: str) -> None:
        """The import gives way to someone."""
