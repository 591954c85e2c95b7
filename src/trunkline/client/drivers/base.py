"""What a client needs from a driver."""

from asyncio import sleep
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Protocol

from trunkline.client.drivers import Statement


class AsyncListener(Protocol):
    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]: ...

    async def notifications(self, timeout: float | None) -> list[str]:
        """Wait for notifications, and return their payloads."""


class AsyncDriver(Protocol):
    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]: ...

    def listen(self, channel: str) -> AbstractAsyncContextManager[AsyncListener]:
        """Runs statements outside any transaction, and listens on a channel."""

    async def close(self) -> None: ...


class AsyncPolling:
    """A base for drivers that go through a framework, which hides notifications."""

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def listen(self, channel: str) -> AbstractAsyncContextManager[AsyncListener]:
        return nullcontext(self)

    async def notifications(self, timeout: float | None) -> list[str]:
        await sleep(1 if timeout is None else timeout)
        return []

    async def close(self) -> None:
        """The connections are the framework's to close."""
