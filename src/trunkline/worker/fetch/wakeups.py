"""Waking dry consumers: by notification, and by polls that find what no notification reports."""

import asyncio
import re
from contextlib import aclosing, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import psycopg

from trunkline.client import calls
from trunkline.client.drivers.poolers import can_listen
from trunkline.client.drivers.psycopg_common import is_alive
from trunkline.worker.connections import AsyncConnections, run_script
from trunkline.worker.fetch.consumer import Consumer
from trunkline.worker.recovery import REFUSED, TRANSIENT, Backoff
from trunkline.worker.run.outcomes import logger

_BACKOFF = 2
_LONGEST_FRUITLESS_PAUSE = 0.25
# A fetch that brings messages adds 2 to a streak, and a pause without a wake-up takes 1 away.
_STEADY, _LONGEST_STREAK = 12, 16
_CANCELS = "trunkline_cancel"
_LISTEN = f"listen {calls.CHANNEL}; listen {_CANCELS}".encode()
_READY = (
    "select queue, ready_in, case when ready_in = interval '0' then trunkline.cut_short(queue) end "
    "from {}"
)
_cancel_in = re.compile(r"([0-9]{1,19}) ([0-9]{1,19}) (.+)").fullmatch


@dataclass
class _Wait:
    dry_at: float = 0.0
    poll_at: float = 0.0
    polled_at: float = 0.0
    announced_at: float = 0.0  # since when senders have known, without a break, that it waits
    received: int = -1  # the consumer's count when a poll last woke it
    fruitless: int = 0  # how often in a row that brought nothing: messages were locked or limited
    cut_short: bool = False  # at the last poll: its receives had housekeeping left to do
    counted: int = 0  # the consumer's count after its last fetch
    streak: int = 0


class Wakeups:
    """One poll serves all dry queues. It also asks senders to notify, so a consumer that is dry
    only for a moment, between busy spells, costs them nothing.

    Commits that notify take turns, and so cannot share a flush. Under steady traffic a consumer
    therefore does not ask, and just fetches again after the shortest pause.
    """

    def __init__(
        self, driver: AsyncConnections, listening: AsyncConnections, trusted: bool
    ) -> None:
        """`trusted` says that `listening` can LISTEN, even if it leads through a pooler."""
        self._driver = driver
        self._listening = listening
        self._trusted = trusted
        self._listener: psycopg.AsyncConnection[Any] | None = None
        self._waits: dict[Consumer, _Wait] = {}
        self._by_queue: dict[str, Consumer] = {}
        self.settled = asyncio.Event()  # it listens, or has found that it cannot
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0

    def add(self, consumer: Consumer) -> None:
        self._waits[consumer] = _Wait()
        self._by_queue[consumer.queue] = consumer

    def note(self, consumer: Consumer) -> None:
        """To be called after each of a consumer's fetches."""
        wait = self._waits[consumer]
        if consumer.received != wait.counted:
            wait.counted = consumer.received
            wait.streak = min(wait.streak + 2, _LONGEST_STREAK)
        if consumer.dry:
            if consumer.received != wait.received:
                wait.fruitless = 0
            wait.dry_at = monotonic()
            pause = 0 if wait.cut_short else calls.FIRST_POLL * _BACKOFF ** min(wait.fruitless, 10)
            wait.poll_at = wait.dry_at + min(pause, _LONGEST_FRUITLESS_PAUSE)
            self._poll_by(wait.poll_at)

    def _poll_by(self, at: float) -> None:
        if self._timer is None or at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = at
            self._timer = asyncio.get_running_loop().call_later(at - monotonic(), self._changed.set)

    async def listen(self) -> None:
        backoff = Backoff("listen for messages")
        while True:
            try:
                async with self._listening.session() as session:
                    if not (self._trusted or await can_listen(session.connection)):
                        break
                    await run_script(self._listening, session.connection, _LISTEN)
                    self._listener = session.connection
                    backoff.reset()
                    for consumer in self._waits:  # what happened before now went unheard
                        consumer.wake()
                        consumer.cancelled()
                    self.settled.set()
                    async with aclosing(session.connection.notifies()) as notifications:
                        async for notification in notifications:
                            self._hear(notification.channel, notification.payload)
            except TRANSIENT as error:
                await self._listening.close()
                await backoff.pause(error)
        logger.warning(
            "Notifications do not arrive on this DSN, as behind a pooler. So an idle worker takes "
            "up to a second to see a message, and a handler learns of a cancel only when its lease "
            "is renewed. Set listen_dsn to the server's own address."
        )
        self.settled.set()
        await self._listening.close()
        await asyncio.Event().wait()

    def has_unread(self) -> bool:
        """Whether something has come that the event loop has yet to read. Any thread may ask."""
        with suppress(psycopg.OperationalError, OSError):  # it has just been closed
            return self._listener is not None and not is_alive(self._listener)
        return False

    def _hear(self, channel: str, payload: str) -> None:
        if channel != _CANCELS:
            if consumer := self._by_queue.get(payload):
                consumer.wake()
        elif (found := _cancel_in(payload)) and (consumer := self._by_queue.get(found[3])):
            consumer.cancelled(range(int(found[1]), int(found[2]) + 1))

    async def poll(self) -> None:
        backoff = Backoff("poll for messages")
        while True:
            await self._changed.wait()
            self._changed.clear()
            self._timer = None
            try:
                await self._poll_dry()
                backoff.reset()
            except REFUSED:
                await asyncio.sleep(_LONGEST_FRUITLESS_PAUSE)
            except TRANSIENT as error:
                await backoff.pause(error)
            if times := [wait.poll_at for consumer, wait in self._waits.items() if consumer.dry]:
                self._poll_by(min(times))

    def _wake_meanwhile(self, *, first: bool = False) -> None:
        """A poll may wait for a lock on one queue, and the others must not wait with it."""
        if not first:
            for consumer in self._waits:
                consumer.wake()
        loop = asyncio.get_running_loop()
        self._meanwhile = loop.call_later(calls.LAST_POLL, self._wake_meanwhile)

    async def _poll_dry(self) -> None:
        now = monotonic()
        # Those that are over half way to their next poll join in, so that the polls fall in step.
        due = {
            consumer: wait
            for consumer, wait in self._waits.items()
            if consumer.dry and now >= (max(wait.dry_at, wait.polled_at) + wait.poll_at) / 2
        }
        if not any(wait.poll_at <= now + 0.001 for wait in due.values()):
            return
        for consumer, wait in list(due.items()):
            if wait.streak >= _STEADY:
                wait.streak -= 1
                del due[consumer]
                consumer.wake()
            else:
                wait.streak = 0
        if not due:
            return
        queues = {"queues": [consumer.queue for consumer in due], "within": calls.LAST_POLL}
        self._wake_meanwhile(first=True)
        try:
            rows = await self._driver.run(*calls.build(_READY, "prepare_wait", queues))
        except (*TRANSIENT, *REFUSED):
            # One queue may be gone, or on a Citus node that is down. Each finds out for itself.
            for consumer in due:
                consumer.wake()
            raise
        finally:
            self._meanwhile.cancel()
        ready = {queue: ready_in for queue, ready_in, _ in rows}
        cut_short = {queue for queue, _, is_cut_short in rows if is_cut_short}
        for consumer, wait in due.items():
            wait.cut_short = consumer.queue in cut_short
            if now - wait.polled_at > calls.LAST_POLL * 1.2:
                wait.announced_at = now
            wait.polled_at = consumer.progress_at = now
            if wait.dry_at > now:
                continue  # it fetched meanwhile, and has its own next poll
            # A sender that began before the announcement will not notify. Such senders thin out.
            pause = min(max(now - wait.announced_at, calls.FIRST_POLL), calls.LAST_POLL)
            ready_in = ready[consumer.queue].total_seconds() if consumer.queue in ready else pause
            wait.poll_at = now + min(pause, ready_in)
            if not ready_in:
                fruitless = wait.received == consumer.received and not wait.cut_short
                wait.fruitless = wait.fruitless + 1 if fruitless else 0
                wait.received = consumer.received
                consumer.wake()
