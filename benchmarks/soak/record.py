"""What a soak records of one contender."""

from pathlib import Path
from typing import Self

import msgspec


class Window(msgspec.Struct):
    """A few seconds of the run."""

    end: float  # seconds from the start
    rate: float  # messages handled a second
    p99_ms: float | None  # None if nothing was handled
    table_mb: float
    memory_mb: float


class Record(msgspec.Struct):
    product: str
    seconds: float
    environment: dict[str, str] = {}
    peak: float = 0
    rate: float = 0
    snapshot_from: float | None = None
    snapshot_until: float | None = None
    windows: list[Window] = []
    sent: int = 0
    held_back: int = 0  # not sent, because the queue was too far behind
    delivered: int = 0
    repeated: int = 0
    waiting: int = 0  # never delivered, and still in the queue at the end
    lost: int = 0
    error: str | None = "it did not finish"

    def save(self, directory: Path) -> None:
        (directory / f"soak-{self.product}.json").write_bytes(msgspec.json.encode(self) + b"\n")

    @classmethod
    def load(cls, directory: Path, product: str) -> Self:
        return msgspec.json.decode((directory / f"soak-{product}.json").read_bytes(), type=cls)
