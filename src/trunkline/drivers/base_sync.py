# Generated from drivers/base_async.py by tools/generate_sync.py. Edit that file.
"""What a client needs from a driver."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from time import sleep
from typing import Any, Protocol

from trunkline.drivers import Statement


class Listener(Protocol):
    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]: ...

    def notifications(self, timeout: float | None) -> list[str]:
        """Wait for notifications, and return their payloads."""


class Driver(Protocol):
    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]: ...

    def listen(self, channel: str) -> AbstractContextManager[Listener]:
        """Runs statements outside any transaction, and listens on a channel."""

    def close(self) -> None: ...


class Polling:
    """A base for drivers that go through a framework, which hides notifications."""

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def listen(self, channel: str) -> AbstractContextManager[Listener]:
        return nullcontext(self)

    def notifications(self, timeout: float | None) -> list[str]:
        sleep(1 if timeout is None else timeout)
        return []

    def close(self) -> None:
        """The connections are the framework's to close."""
