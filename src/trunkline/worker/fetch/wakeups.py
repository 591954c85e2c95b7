"""Waking dry consumers: by notification, and by polls that find what no notification reports."""

import asyncio
from dataclasses import dataclass
from time import monotonic

from trunkline.client import calls
from trunkline.worker.connections import AsyncConnections, run_script
from trunkline.worker.fetch.consumer import Consumer
from trunkline.worker.recovery import TRANSIENT, Backoff, is_pooled
from trunkline.worker.run.outcomes import logger

_LONGEST_FRUITLESS_PAUSE = 0.25
# A fetch that brings messages adds 2 to a streak, and a pause without a wake-up takes 1 away.
_STEADY, _LONGEST_STREAK = 12, 16
_LISTEN = f"listen {calls.CHANNEL}".encode()


@dataclass
class _Wait:
    dry_at: float = 0.0
    poll_at: float = 0.0
    polled_at: float = 0.0
    announced_at: float = 0.0  # since when senders have known, without a break, that it waits
    received: int = -1  # the consumer's count when a poll last woke it
    fruitless: int = 0  # how often in a row that brought nothing: messages were locked or limited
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
        self._waits: dict[Consumer, _Wait] = {}
        self._by_queue: dict[str, Consumer] = {}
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
            pause = calls.FIRST_POLL * 2 ** min(wait.fruitless, 10)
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
                    if is_pooled(session.connection) and not self._trusted:
                        break
                    await run_script(self._listening, session.connection, _LISTEN)
                    backoff.reset()
                    queues = list(self._by_queue)  # what was sent before now went unheard
                    while True:
                        for queue in queues:
                            if consumer := self._by_queue.get(queue):
                                consumer.wake()
                        queues = await session.notifications(None)
            except TRANSIENT as error:
                await self._listening.close()
                await backoff.pause(error)
        logger.warning(
            "The DSN leads to a pooler, which cannot pass on notifications, so an idle worker "
            "takes up to a second to see a message. Set listen_dsn to the server's own address."
        )
        await self._listening.close()
        await asyncio.Event().wait()

    async def poll(self) -> None:
        backoff = Backoff("poll for messages")
        while True:
            await self._changed.wait()
            self._changed.clear()
            self._timer = None
            try:
                await self._poll_dry()
                backoff.reset()
            except TRANSIENT as error:
                await backoff.pause(error)
            if times := [wait.poll_at for consumer, wait in self._waits.items() if consumer.dry]:
                self._poll_by(min(times))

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
        try:
            ready = dict(await self._driver.run(*calls.build(calls.ROWS, "prepare_wait", queues)))
        except TRANSIENT:
            # One queue may be out of reach, as on a Citus node that is down, and the rest not.
            for consumer in due:
                consumer.wake()
            raise
        for consumer, wait in due.items():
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
                wait.fruitless = wait.fruitless + 1 if wait.received == consumer.received else 0
                wait.received = consumer.received
                consumer.wake()
