"""One handler's traffic with the database: settling what has finished, and fetching more."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from inspect import iscoroutinefunction
from time import monotonic
from typing import Any, TypeVar

from trunkline import calls
from trunkline.drivers.psycopg_async import AsyncDriver
from trunkline.models import Message, Origin
from trunkline.worker.leases import Leases
from trunkline.worker.outcomes import Outcome, logger
from trunkline.worker.prefetch import Prefetch
from trunkline.worker.recovery import TRANSIENT, Backoff
from trunkline.worker.runners import Registration, TaskRunners, ThreadRunners
from trunkline.worker.transactions import Transactions

T = TypeVar("T")

_MAX_BATCH = 2000
_OVERLAP_FROM = 200  # with a prefetch this large, a second call runs beside the first
_LINGER = 0.01  # how long finished messages wait for company while plenty are in hand
_HOARDING = 1.0  # prefetched messages go back once they have waited this long


@dataclass(frozen=True)
class Services:
    """What all of a worker's consumers share."""

    name: str
    driver: AsyncDriver
    leases: Leases
    transactions: Transactions
    on_change: Callable[["Consumer"], None]


def _take(items: deque[T], limit: int) -> list[T]:
    """Safe against threads that append meanwhile."""
    take = items.popleft
    return [take() for _ in range(min(len(items), limit))]


class Consumer:
    def __init__(self, registration: Registration, services: Services) -> None:
        self.lease = 0.0  # seconds; the worker keeps it current
        self.queue = calls.name_of(registration.queue)
        self.dry = False  # the last fetch came short, so the next waits for a wake-up
        self.received = 0
        self.registration = registration
        self._services = services
        self._origin = Origin(
            self.queue, calls.codec_of(registration.queue).decode, services.transactions.begin
        )
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        handler = registration.handler
        is_async = iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)
        runners = TaskRunners if is_async else ThreadRunners
        self._runners = runners(registration, self._changed.set)
        self._prefetch = Prefetch(registration.concurrency)
        self._unsettled = 0  # received, and not yet put in a call that settles it
        self._requested = 0
        self._calls = 0
        self._wakes = 0
        self._overlapping = False
        self._exchanged_at = 0.0
        self._arrivals: deque[tuple[int, float]] = deque()  # `received` after each batch, and when
        self._stopping = False

    @property
    def idle(self) -> bool:
        """Whether it holds no message, and has no call under way."""
        return not (self._unsettled or self._calls)

    def wake(self) -> None:
        self._wakes += 1
        self.dry = False
        self._changed.set()

    def stop(self) -> None:
        """Fetch no more, and give back what has not started. `run` ends once all are settled."""
        self._stopping = True
        self._give_back_unstarted()
        self._changed.set()

    def interrupt(self) -> None:
        self._runners.interrupt(None)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._pump(group, first=True))
        finally:
            self._runners.close()

    async def _pump(self, group: asyncio.TaskGroup, first: bool) -> None:
        """Make one call after another. The first pump lasts, and the second helps under load."""
        backoff = Backoff(f"reach queue {self.queue!r}")
        while not (self._stopping and self.idle):
            self._changed.clear()
            self._stop_hoarding()
            wanted, finished = self._room(), self._finished()
            stocked = len(self._runners.waiting) > self._prefetch.size * 2 // 3
            lingering = stocked and monotonic() - self._exchanged_at < _LINGER
            if (finished or (wanted and not self.dry)) and not lingering:
                if not self._overlapping and self._can_overlap():
                    self._overlapping = True
                    group.create_task(self._pump(group, first=False))
                try:
                    await self._exchange(wanted)
                    backoff.reset()
                except TRANSIENT as error:
                    await backoff.pause(error)
            elif first:
                await self._wait(lingering)
            else:
                break
            if not (first or self._can_overlap()):
                break
        if not first:
            self._overlapping = False
            self._changed.set()

    def _can_overlap(self) -> bool:
        """Two calls can return out of order, which a handler that runs alone would notice."""
        busy = self._prefetch.size >= _OVERLAP_FROM and not self.dry
        return busy and self.registration.concurrency > 1

    async def _wait(self, lingering: bool) -> None:
        runners = self._runners
        runners.signal_below = self._prefetch.size * 2 // 3 if lingering else len(runners.waiting)
        if not lingering and self._finished():  # a thread finished one before it could see that
            return
        timer = None
        if runners.waiting:
            timer = self._loop.call_later(_LINGER if lingering else _HOARDING, self._changed.set)
        await self._changed.wait()
        if timer:
            timer.cancel()

    def _finished(self) -> int:
        return len(self._runners.succeeded) + len(self._runners.failed)

    def _room(self) -> int:
        if self._stopping:
            return 0
        in_hand = self._unsettled - self._finished() + self._requested
        window = self.registration.concurrency + self._prefetch.size
        # A third of the prefetch to a call leaves the handlers work while the next is under way.
        share = self.registration.concurrency + self._prefetch.size // 3
        return max(0, min(window - in_hand, share, _MAX_BATCH))

    def _stop_hoarding(self) -> None:
        """Give back the prefetched messages if the first of them has waited too long."""
        started = self.received - len(self._runners.waiting)
        while self._arrivals and self._arrivals[0][0] <= started:
            self._arrivals.popleft()
        if self._arrivals and monotonic() - self._arrivals[0][1] >= _HOARDING:
            self._prefetch.forget()
            self._give_back_unstarted()

    def _give_back_unstarted(self) -> None:
        with suppress(IndexError):
            while True:  # from the back, because threads may be taking from the front
                self._runners.failed.append(Outcome(self._runners.waiting.pop(), "release"))

    async def _exchange(self, wanted: int) -> None:
        succeeded = _take(self._runners.succeeded, 2 * _MAX_BATCH)
        failed = _take(self._runners.failed, _MAX_BATCH)
        ran = len(succeeded) + sum(outcome.kind != "release" for outcome in failed)
        self._prefetch.observe_runs(ran, self._runners.busy_seconds)
        finished = succeeded + [outcome.message for outcome in failed]
        call = self._call([m for m in succeeded if not m._acked], failed, wanted)

        self._unsettled -= len(finished)
        self._requested += wanted
        self._calls += 1
        self._exchanged_at = asked_at = monotonic()
        lease = self.lease
        wakes = self._wakes  # one that comes during the call may be for a message that it misses
        try:
            rows = await self._services.driver.run(*call)
        except TRANSIENT:
            self._runners.succeeded.extend(succeeded)
            self._runners.failed.extend(failed)
            self._unsettled += len(finished)
            self.dry = False
            raise
        finally:
            self._requested -= wanted
            self._calls -= 1

        self._services.leases.drop(finished)
        stale = 0
        while stale < len(rows) and rows[stale][1] is None:
            stale += 1
        if stale:
            expected = {message.id for message in finished if message._maybe_acked}
            for lost in sorted({row[0] for row in rows[:stale]} - expected):
                logger.warning("Message %d of %r had lost its lease", lost, self.queue)
        messages: list[Message[Any]] = [Message(self._origin, *row) for row in rows[stale:]]
        if messages:
            self._accept(messages, lease, asked_at)
        if wanted:
            self.dry = len(messages) < wanted and wakes == self._wakes
        self._services.on_change(self)

    def _call(self, acked: list[Message[Any]], failed: list[Outcome], wanted: int) -> calls.Call:
        arguments: dict[str, Any] = {
            "queue": self.queue,
            "max_messages": wanted,
            "lease": self.lease,
            "consumer": self._services.name,
        }
        settled = acked + [outcome.message for outcome in failed]
        if not settled:
            return calls.build(calls.DELIVERY, "receive", arguments)
        arguments["ids"] = [message.id for message in settled]
        arguments["receipts"] = [message.receipt for message in settled]
        if failed:
            nothing = [None] * len(acked)
            arguments["outcomes"] = ["ack"] * len(acked) + [outcome.kind for outcome in failed]
            arguments["delays"] = nothing + [outcome.delay for outcome in failed]
            arguments["errors"] = nothing + [outcome.error for outcome in failed]
        return calls.build(calls.DELIVERY, "exchange", arguments)

    def _accept(self, messages: list[Message[Any]], lease: float, asked_at: float) -> None:
        self.received += len(messages)
        self._unsettled += len(messages)
        self._arrivals.append((self.received, monotonic()))
        self._prefetch.observe_bodies(sum([len(m.raw_body) for m in messages]) / len(messages))
        self._services.leases.hold(messages, lease, asked_at, self._on_lost)
        if self._stopping:
            self._runners.failed.extend(Outcome(message, "release") for message in messages)
        else:
            self._runners.waiting.extend(messages)
            self._runners.start_waiting()

    def _on_lost(self, messages: list[Message[Any]]) -> None:
        self._loop.call_soon_threadsafe(self._runners.interrupt, messages)
