"""One handler's traffic with the database: settling what has finished, and fetching more."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from time import monotonic
from typing import Any, TypeVar

from trunkline.client import calls
from trunkline.models import Message, Origin
from trunkline.records import QueueInfo
from trunkline.worker.connections import AsyncConnections
from trunkline.worker.fetch.isolation import KEEPING, PROBE_EVERY, SPARED, SPARING, Isolation
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.fetch.prefetch import Prefetch
from trunkline.worker.recovery import TRANSIENT, Backoff
from trunkline.worker.registration import SHORTEST_LEASE, Registration
from trunkline.worker.run.buffer import buffer_for
from trunkline.worker.run.outcomes import Outcome, logger
from trunkline.worker.run.runners import TaskRunners, ThreadRunners
from trunkline.worker.transaction.blocks import Transactions

T = TypeVar("T")

_MAX_BATCH = 2000
_OVERLAP_FROM = 200  # with a prefetch this large, a second call runs beside the first
_LINGER = 0.01  # how long finished messages wait for a fetch to go with, if one is likely
_HOARDING = 1.0  # prefetched messages go back once they have waited this long
_receipt_of, _key_of = itemgetter(1), itemgetter(5)


@dataclass(frozen=True)
class Services:
    """What all of a worker's consumers share."""

    name: str
    driver: AsyncConnections
    leases: Leases
    transactions: Transactions
    isolation: Isolation
    on_change: Callable[["Consumer"], None]
    on_failure: Callable[[], None]


def _take(items: deque[T], limit: int) -> list[T]:
    """Safe against threads that append meanwhile."""
    take = items.popleft
    return [take() for _ in range(min(len(items), limit))]


class Consumer:
    def __init__(self, registration: Registration, services: Services) -> None:
        self.queue = calls.name_of(registration.queue)
        self.dry = False  # the last fetch came short, so the next waits for a wake-up
        self.progress_at = monotonic()
        self.registration = registration
        self._services = services
        self._origin = Origin(
            self.queue, calls.codec_of(registration.queue).decode, services.transactions.begin
        )
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._lease = 0.0  # seconds
        self._buffer = buffer_for(registration)
        runners = TaskRunners if registration.is_async else ThreadRunners
        self._runners = runners(registration, self._buffer, services.transactions, self.nudge)
        self._prefetch = Prefetch(registration.concurrency)
        self._unsettled = 0  # received, and not yet put in a call that settles it
        self._requested = 0
        self._calls = 0
        self._wakes = 0
        self._overlapping = False
        self._exchanged_at = 0.0
        self._stopping = False
        self._limited = False
        self._trickling = False

    @property
    def idle(self) -> bool:
        """Whether it holds no message, and has no call under way."""
        return not (self._unsettled or self._calls)

    @property
    def settling(self) -> bool:
        """Whether, once interrupted, it has more to tell the database. A thread may never end."""
        if self.registration.is_async:
            return not self.idle
        return bool(self._calls or self._finished() or self._buffer.conflicts)

    @property
    def received(self) -> int:
        return self._buffer.received

    @property
    def stuck(self) -> int:
        return self._runners.stuck

    def configure(self, info: QueueInfo) -> None:
        self._lease = self.registration.lease or max(info.lease.total_seconds(), SHORTEST_LEASE)
        self._limited = info.max_leased is not None
        # With one attempt, a crash would kill prefetched messages that never ran.
        self._prefetch.allow(info.max_attempts != 1)

    def nudge(self) -> None:
        self._changed.set()

    def wake(self) -> None:
        self._wakes += 1
        self.dry = False
        self._changed.set()

    def stop(self) -> None:
        """Fetch no more, and give back what has not started. `run` ends once all are settled."""
        self._stopping = True
        self._buffer.give_back()
        self._changed.set()

    def interrupt(self) -> None:
        self._runners.interrupt(None)

    def close(self) -> None:
        self._runners.close()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._pump(group, first=True))

    async def _pump(self, group: asyncio.TaskGroup, first: bool) -> None:
        """Make one call after another. The first pump lasts, and the second helps under load."""
        backoff = Backoff(f"reach queue {self.queue!r}")
        isolation = self._services.isolation
        while not (self._stopping and self.idle):
            self._changed.clear()
            self._stop_hoarding()
            if self._buffer.conflicts:
                self._buffer.release_conflicts(at_once=self._stopping)
            wanted, finished = self._room(), self._finished()
            isolating = None
            if isolation.owner and not self._stopping:
                isolating = None if self._calls else isolation.select_for(self)
                wanted = 1 if isolating else 0
            stocked = len(self._buffer.waiting) > self._prefetch.size * 2 // 3
            patient = stocked or (self.dry and self._trickling)
            lingering = patient and monotonic() - self._exchanged_at < _LINGER
            if (finished or isolating or (wanted and not self.dry)) and not lingering:
                if not self._overlapping and self._can_overlap():
                    self._overlapping = True
                    group.create_task(self._pump(group, first=False))
                try:
                    await self._exchange(wanted, isolating)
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
        waiting = len(self._buffer.waiting)
        self._runners.signal_below = self._prefetch.size * 2 // 3 if lingering else waiting
        if not lingering and self._finished():  # a thread finished one before it could see that
            return
        timer = None
        if lingering or self._buffer.conflicts:
            timer = self._loop.call_later(_LINGER, self.nudge)
        elif waiting:
            timer = self._loop.call_later(_HOARDING, self.nudge)
        elif self._services.isolation.owner is self:
            timer = self._loop.call_later(PROBE_EVERY, self.nudge)
        await self._changed.wait()
        if timer:
            timer.cancel()

    def _finished(self) -> int:
        return len(self._buffer.succeeded) + len(self._buffer.failed)

    def _room(self) -> int:
        if self._stopping:
            return 0
        in_hand = self._unsettled - self._finished() + self._requested
        window = self.registration.capacity + self._prefetch.size
        # A third of the prefetch to a call leaves the handlers work while the next is under way.
        share = self.registration.capacity + self._prefetch.size // 3
        return max(0, min(window - in_hand, share, _MAX_BATCH))

    def _stop_hoarding(self) -> None:
        """Give back the prefetched messages if the first of them has waited too long."""
        if self._buffer.waited() >= _HOARDING + self.registration.batch_wait:
            self._prefetch.forget()
            self._buffer.give_back()

    async def _exchange(self, wanted: int, isolating: str | None) -> None:
        succeeded = _take(self._buffer.succeeded, 2 * _MAX_BATCH)
        failed = _take(self._buffer.failed, _MAX_BATCH)
        ran = len(succeeded) + sum(outcome.kind != "release" for outcome in failed)
        self._prefetch.observe_runs(ran, self._runners.busy_seconds)
        finished = succeeded + [outcome.message for outcome in failed]
        acked = [message for message in succeeded if not message._acked]
        call = self._call(isolating or SPARING, acked, failed, wanted)

        self._unsettled -= len(finished)
        self._requested += wanted
        self._calls += 1
        self._exchanged_at = asked_at = monotonic()
        lease = self._lease
        wakes = self._wakes  # one that comes during the call may be for a message that it misses
        try:
            # There is nothing to say if every handler acked in its own transaction.
            rows = await self._services.driver.run(*call) if wanted or acked or failed else []
        except TRANSIENT:
            for message in finished:  # the call may have committed unheard
                message._maybe_acked = True
            self._buffer.succeeded.extend(succeeded)
            self._buffer.failed.extend(failed)
            self._unsettled += len(finished)
            self.dry = False
            raise
        finally:
            self._requested -= wanted
            self._calls -= 1

        self.progress_at = monotonic()
        self._services.leases.drop(finished)
        rows, suspected = self._sift(rows, finished, isolating)
        messages: list[Message[Any]] = [Message(self._origin, *row) for row in rows]
        if messages:
            self._accept(messages, lease, asked_at)
        if wanted:
            self.dry = len(messages) < wanted and wakes == self._wakes and not suspected
            # Settling at once would fetch one or two more each time, unless it frees their turn.
            self._trickling = (
                self.dry and len(messages) > 1 and not (self._limited or any(map(_key_of, rows)))
            )
        if ran > len(succeeded):
            self._services.on_failure()
        self._services.on_change(self)

    def _sift(
        self, rows: list[Any], finished: list[Message[Any]], isolating: str | None
    ) -> tuple[list[Any], bool]:
        """Returns the rows that are deliveries, and whether a suspect was among the rows."""
        isolation = self._services.isolation
        suspected = False
        if not all(map(_receipt_of, rows)):
            expected = {message.id for message in finished if message._maybe_acked}
            for lost in sorted({row[0] for row in rows if row[1] is None} - expected):
                logger.warning("Message %d of %r had lost its lease", lost, self.queue)
            if suspected := SPARED in map(_receipt_of, rows):
                isolation.spared(self)
            rows = list(filter(_receipt_of, rows))
        if isolating == KEEPING and rows:
            *row, suspected = rows[0]
            rows = [row]
            if suspected:
                isolation.kept()
        if isolating and not suspected:
            isolation.end()
        return rows, suspected

    def _call(
        self, select: str, acked: list[Message[Any]], failed: list[Outcome], wanted: int
    ) -> calls.Call:
        arguments: dict[str, Any] = {
            "queue": self.queue,
            "max_messages": wanted,
            "max_bytes": 16 << 20,  # the prefetch may have been sized on smaller bodies
            "lease": self._lease,
            "consumer": self._services.name,
        }
        settled = acked + [outcome.message for outcome in failed]
        if not settled:
            return calls.build(select, "receive", arguments)
        arguments["ids"] = [message.id for message in settled]
        arguments["receipts"] = [message.receipt for message in settled]
        if failed:
            nothing = [None] * len(acked)
            arguments["outcomes"] = ["ack"] * len(acked) + [outcome.kind for outcome in failed]
            arguments["delays"] = nothing + [outcome.delay for outcome in failed]
            storable = self._services.driver.storable
            arguments["errors"] = nothing + [storable(outcome.error) for outcome in failed]
        return calls.build(select, "exchange", arguments)

    def _accept(self, messages: list[Message[Any]], lease: float, asked_at: float) -> None:
        self._unsettled += len(messages)
        self._prefetch.observe_bodies(sum([len(m.raw_body) for m in messages]) / len(messages))
        self._services.leases.hold(messages, lease, asked_at, self._on_lost)
        self._buffer.add(messages)
        if self._stopping:
            self._buffer.give_back()
            return
        self._runners.start_waiting()
        if wait := self.registration.batch_wait:
            self._loop.call_later(wait + 0.002, self._runners.start_waiting)  # timers can be early

    def _on_lost(self, messages: list[Message[Any]]) -> None:
        self._loop.call_soon_threadsafe(self._runners.interrupt, messages)
