"""Long polls wait here, in memory. One connection listens for them all."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from time import monotonic

from trunkline.client import calls
from trunkline.client.drivers.poolers import can_listen
from trunkline.sqs.database import Database, Role
from trunkline.worker.recovery import TRANSIENT, Backoff

_Line = OrderedDict[asyncio.Future[None], None]
_CUT_SHORT = -1  # in place of the seconds until a queue is ready
_MOMENT = 0.05  # seconds


class Waiting:
    """Wakes a queue's waiters one at a time. One that gets messages wakes more."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: dict[str, dict[Role, _Line]] = {}
        self._joined: dict[tuple[str, Role], asyncio.Event] = {}
        self._listening = False
        self._closing = False

    async def wait(
        self, role: Role, queue: str, seconds: float, hung_up: asyncio.Future[None]
    ) -> bool:
        """Return true when the queue may have a message, or false when the wait is over."""
        if seconds <= 0 or self._closing:
            return False
        lines = self._lines.setdefault(queue, {})
        if role not in lines:
            lines[role] = OrderedDict()
            self._joined[queue, role] = asyncio.Event()
            self._database.spawn(self._poll(role, queue))
        line, woken = lines[role], asyncio.get_running_loop().create_future()
        line[woken] = None
        self._joined[queue, role].set()
        try:
            await asyncio.wait(
                [woken, hung_up], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            line.pop(woken, None)
        if woken.done() and hung_up.done():
            self.wake(queue)  # in its place
        return woken.done() and not (hung_up.done() or self._closing)

    def wake(self, queue: str, waiters: int = 1) -> None:
        for line in self._lines.get(queue, {}).values():
            for _ in range(min(waiters, len(line))):
                line.popitem(last=False)[0].set_result(None)

    def close(self) -> None:
        """End every long poll now."""
        self._closing = True
        for queue, lines in self._lines.items():
            self.wake(queue, sum(map(len, lines.values())))

    def note_send(self, queue: str) -> None:
        if not self._listening:
            self.wake(queue)

    async def listen(self) -> None:
        """Returns if the only DSN leads to a pooler, which cannot pass on notifications."""
        direct = self._database.direct
        backoff = Backoff("listen for messages")
        while True:
            try:
                async with (direct or self._database.driver).session() as session:
                    if not (direct or await can_listen(session.connection)):
                        return
                    async with session.listening(calls.CHANNEL):
                        backoff.reset()
                        self._listening = True
                        while True:
                            for queue in await session.notifications(None):
                                self.wake(queue)
            except TRANSIENT as error:
                self._listening = False
                await backoff.pause(error)

    async def _poll(self, role: Role, queue: str) -> None:
        """While anyone waits, ask senders to notify, and find what no notification reports."""
        line, joined = self._lines[queue][role], self._joined[queue, role]
        pause = calls.FIRST_POLL
        while line:
            joined.clear()
            polled = monotonic()
            try:
                ready_in = await self._database.combine(self._ready_in, role, queue, 1)
            except Exception:  # a waiter's own receive will meet the error, and report it
                ready_in = 0
            if ready_in in (0, _CUT_SHORT):
                self.wake(queue)
            # Whoever joins has just received nothing, so things may have changed. But messages
            # that are locked or limited look ready, and must not make this spin.
            if ready_in == _CUT_SHORT:
                next_poll, pause = monotonic() + _MOMENT, calls.FIRST_POLL
            else:
                next_poll = polled + min(pause, ready_in or pause)
                await asyncio.sleep(min(pause, _MOMENT, ready_in or pause))
                pause = min(pause * 2, calls.LAST_POLL)
            with suppress(TimeoutError):
                async with asyncio.timeout(next_poll - monotonic()):
                    await joined.wait()
        del self._lines[queue][role], self._joined[queue, role]
        if not self._lines[queue]:
            del self._lines[queue]

    async def _ready_in(self, role: Role, queues: list[str]) -> list[float | None]:
        seconds = await self._database.call(role, "wait", request=queues)
        return [seconds[queue] for queue in queues]
