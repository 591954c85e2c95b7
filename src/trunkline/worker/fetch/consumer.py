"""One handler's traffic with the database: settling what has finished, and fetching more."""

import asyncio
from contextlib import suppress
from operator import itemgetter
from time import monotonic
from typing import Any

from trunkline.errors import SchemaMismatch, SchemaMissing
from trunkline.models import Message
from trunkline.records import QueueInfo
from trunkline.worker.fetch import exchange
from trunkline.worker.fetch.holdings import Holdings
from trunkline.worker.fetch.isolation import PROBE_EVERY
from trunkline.worker.fetch.leases import ALL_IDS
from trunkline.worker.fetch.options import read_options, warn_of_differences
from trunkline.worker.fetch.services import Services
from trunkline.worker.fetch.under_way import UnderWay
from trunkline.worker.recovery import FAILURES, REFUSED, TRANSIENT, Backoff, cancelled_by_program
from trunkline.worker.registration import SHORTEST_LEASE, Registration
from trunkline.worker.run.outcomes import logger

_FETCH_BYTES = 16 << 20  # the prefetch may have been sized on smaller bodies
_OVERLAP_FROM = 200  # with a prefetch this large, a second call runs beside the first
_LINGER = 0.01  # how long finished messages wait for a fetch to go with, if one is likely
_HOARDING = 1.0  # prefetched messages go back once they have waited this long
_LOOK_AGAIN = 1.0  # for a queue that is in trouble
_key_of = itemgetter(5)


class Consumer:
    def __init__(self, registration: Registration, services: Services) -> None:
        self.holdings = holdings = Holdings(registration, services, self.nudge, self.wake)
        self.queue = holdings.queue
        self.registration = registration
        self.dry = False  # the last fetch came short, so the next waits for a wake-up
        self.trouble: Exception | None = None  # why it cannot be served, as when it is missing
        self.progress_at = monotonic()
        self._services = services
        self._buffer = holdings.buffer
        self._prefetch = holdings.prefetch
        self._runners = holdings.runners
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._lease = 0.0  # seconds, once the queue's options are known
        self._requested = 0
        self._wakes = 0
        self._cancels = 0
        self._overlapping = False
        self._exchanged_at = 0.0
        self._trickling = False

    @property
    def idle(self) -> bool:
        """Whether it holds no message, and has no call under way."""
        return not (self.holdings.count or self.holdings.under_way)

    @property
    def settling(self) -> bool:
        """Whether, once interrupted, it has more to tell the database. A thread may never end."""
        if self.registration.is_async:
            return not self._done()
        return bool(self.holdings.under_way or self.holdings.finished() or self._buffer.conflicts)

    @property
    def received(self) -> int:
        return self._buffer.received

    def configure(self, info: QueueInfo) -> None:
        if not self._lease:
            warn_of_differences(self.registration.queue, info, self._services.reports_dead())
        self._lease = self.registration.lease or max(info.lease.total_seconds(), SHORTEST_LEASE)
        if self.holdings.max_leased != info.max_leased:
            self.holdings.max_leased = info.max_leased
            self.nudge()
        # With one attempt, a crash would kill prefetched messages that never ran.
        self._prefetch.allow(info.max_attempts != 1)

    def set_aside(self, error: Exception) -> None:
        """Leave the queue out of the calls that name several, until a call of its own succeeds."""
        if self.trouble is None:
            logger.warning("Queue %r cannot be served, and is waited for: %s", self.queue, error)
            self.cancelled()
        self.trouble, self.dry = error, False
        if self._services.isolation.owner is self:
            self._services.isolation.end()
        self._services.on_change(self)
        self.nudge()

    def nudge(self) -> None:
        self._changed.set()

    def wake(self) -> None:
        self._wakes += 1
        self.dry = False
        self._changed.set()

    def cancelled(self, ids: range = ALL_IDS) -> None:
        """Leased messages with ids in this range may have been removed."""
        self._cancels += 1
        if self.holdings.count:
            self._services.leases.check(self.holdings, ids)

    def stop(self) -> None:
        """Fetch no more, and give back what has not started. `run` ends once all are settled."""
        self.holdings.stopping = True
        self.holdings.give_back()
        self._changed.set()

    def interrupt(self) -> None:
        self._runners.interrupt(None)

    def close(self) -> None:
        self._runners.close()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            await self._pump(group, first=True)

    def _done(self) -> bool:
        return not self.holdings.under_way and self.holdings.count == self.holdings.stuck()

    async def _pump(self, group: asyncio.TaskGroup, first: bool) -> None:
        """Make one call after another. The first pump lasts, and the second helps under load."""
        backoff = Backoff(f"reach queue {self.queue!r}")
        holdings, isolation = self.holdings, self._services.isolation
        while not (holdings.stopping and self._done()):
            self._changed.clear()
            if self._buffer.waited() >= _HOARDING + self._buffer.may_wait():
                self._prefetch.forget()
                self._buffer.give_back()
            if self._buffer.conflicts:
                self._buffer.release_conflicts(at_once=holdings.stopping)
            wanted, finished = holdings.room(self._requested), holdings.finished()
            isolating = False
            if isolation.owner and not holdings.stopping:
                isolating = not holdings.under_way and isolation.may_fetch(self)
                wanted = int(isolating)
            stocked = len(self._buffer.waiting) > self._prefetch.size * 2 // 3
            patient = stocked or (self.dry and self._trickling)
            lingering = patient and monotonic() - self._exchanged_at < _LINGER
            unknown = not holdings.stopping and (self.trouble or not self._lease)
            if (finished or isolating or (wanted and not self.dry) or unknown) and not lingering:
                if not self._overlapping and self._can_overlap():
                    self._overlapping = True
                    group.create_task(self._pump(group, first=False)).add_done_callback(self._rest)
                try:
                    await (self._look_again() if unknown else self._exchange(wanted, isolating))
                    backoff.reset()
                except TRANSIENT as error:
                    await backoff.pause(error)
                except (SchemaMissing, SchemaMismatch):
                    raise
                except FAILURES as error:
                    self.set_aside(error)
                    await self._pause()
            elif first:
                await self._wait(lingering)
            else:
                break
            if not (first or self._can_overlap()):
                break

    def _can_overlap(self) -> bool:
        """Two calls can return out of order, which a handler that runs alone would notice."""
        busy = self._prefetch.size >= _OVERLAP_FROM and not (self.dry or self.trouble)
        return busy and self.registration.concurrency > 1

    def _rest(self, second_pump: asyncio.Task[None]) -> None:
        self._overlapping = False
        self._changed.set()
        if second_pump.cancelled() and not self.holdings.stopping:
            self._services.on_crash(cancelled_by_program())

    async def _wait(self, lingering: bool) -> None:
        waiting = len(self._buffer.waiting)
        self._runners.signal_below = self._prefetch.size * 2 // 3 if lingering else waiting
        if not lingering and self.holdings.finished():  # a thread did before it could see that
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

    async def _pause(self) -> None:
        if not self.holdings.stopping:
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _LOOK_AGAIN)

    async def _look_again(self) -> None:
        """Read the options of a queue that is new to this consumer, or that was in trouble."""
        services, holdings = self._services, self.holdings
        if isinstance(self.trouble, REFUSED):  # its messages cannot be settled
            holdings.give_back()
            while holdings.finished():
                services.leases.drop(holdings.collect()[2])
        await read_options(services.driver, services.name, [self])
        await self._exchange(
            0 if services.isolation.owner else holdings.room(self._requested), False
        )
        if self.trouble:
            logger.info("Queue %r is served again", self.queue)
            self.trouble = None

    async def _exchange(self, wanted: int, isolating: bool) -> None:
        services, holdings, lease = self._services, self.holdings, self._lease
        alone = isolating and services.isolation.alone
        succeeded, failed, finished = holdings.collect()
        ran = len(succeeded) + sum(outcome.kind != "release" for outcome in failed)
        self._prefetch.observe_runs(ran, self._runners.busy_seconds)
        arguments = exchange.settling(succeeded, failed, services.driver.storable)
        arguments.update(lease=lease, consumer=services.name, max_bytes=_FETCH_BYTES, alone=alone)
        statement, values = exchange.call(self.queue, wanted, arguments)

        self._requested += wanted
        holdings.under_way = [*holdings.under_way, call := UnderWay(values)]
        self._exchanged_at = asked_at = monotonic()
        # One that comes during the call may be for a message that it misses, or that it brings.
        wakes, cancels = self._wakes, self._cancels
        try:
            # There is nothing to say if every handler acked in its own transaction.
            rows = await services.driver.run(statement, call) if wanted or arguments["ids"] else []
        except FAILURES as error:
            if isinstance(error, TRANSIENT):
                holdings.put_back(succeeded, failed)
            else:  # the same call would fail again, so their leases are left to lapse
                services.leases.drop(finished)
            self.dry = False
            raise
        finally:
            self._requested -= wanted
            holdings.under_way = [other for other in holdings.under_way if other is not call]

        self.progress_at = monotonic()
        services.leases.drop(finished)
        answer = exchange.read(rows)
        suspected = self._note(answer, finished, isolating)
        messages = exchange.messages_of(answer.deliveries, holdings.origin)
        keyed = any(map(_key_of, answer.deliveries))
        if messages:
            holdings.accept(messages, lease, asked_at, keyed)
            if cancels != self._cancels:
                services.leases.check(holdings)
        if wanted:
            self.dry = len(messages) < wanted and wakes == self._wakes and not suspected
            # Settling at once would fetch one or two more each time, unless it frees their turn.
            self._trickling = self.dry and len(messages) > 1 and not (holdings.max_leased or keyed)
        if ran > len(succeeded):
            services.on_failure()
        services.on_change(self)

    def _note(self, answer: exchange.Answer, finished: list[Message[Any]], isolating: bool) -> bool:
        """Returns whether the call met a suspect."""
        isolation = self._services.isolation
        if answer.stale:
            for lost in sorted(answer.stale - {m.id for m in finished if m._maybe_acked}):
                logger.warning("Message %d of %r had lost its lease", lost, self.queue)
        if answer.spared:
            isolation.spared(self)
        elif answer.suspect:
            isolation.kept()
        elif isolating:
            isolation.end()
        return answer.spared or answer.suspect
