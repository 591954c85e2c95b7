"""The messages that one consumer holds, from their arrival until they are settled."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from trunkline._sync.worker.connections import Connections
from trunkline.client import calls
from trunkline.models import Message, Origin
from trunkline.worker.fetch import exchange
from trunkline.worker.fetch.keys import Keys
from trunkline.worker.fetch.prefetch import Prefetch, sizes_of
from trunkline.worker.fetch.services import Services
from trunkline.worker.fetch.under_way import UnderWay
from trunkline.worker.recovery import FAILURES
from trunkline.worker.registration import Registration
from trunkline.worker.run.buffer import buffer_for
from trunkline.worker.run.outcomes import HandlerTimeout, Outcome, outcome_of
from trunkline.worker.run.runners import TaskRunners, ThreadRunners
from trunkline.worker.run.timeouts import STUCK_AFTER

_MAX_BATCH = 2000
_MAX_BYTES = 64 << 20
_SMALL = 512  # bytes. Messages as small as this are bounded well enough by their number.


class Holdings:
    """`on_change` and `on_room` are called in the event loop. The second asks for a fetch."""

    def __init__(
        self,
        registration: Registration,
        services: Services,
        on_change: Callable[[], None],
        on_room: Callable[[], None],
    ) -> None:
        self.queue = calls.name_of(registration.queue)
        self.registration = registration
        self.origin = Origin(
            self.queue, calls.codec_of(registration.queue).decode, services.transactions.begin
        )
        self.buffer = buffer_for(registration)
        self.prefetch = Prefetch(registration.concurrency)
        self.runners = (TaskRunners if registration.is_async else ThreadRunners)(
            registration,
            self.buffer,
            services.transactions,
            services.leases,
            on_change,
            services.on_crash,
        )
        self.count = 0  # received, and not yet put in a call that settles it
        self.max_leased: int | None = None
        self.stopping = False
        self.under_way: list[UnderWay] = []  # the calls that may bring more
        self._sizes: dict[Message[Any], int] = {}  # of those that are not small
        self._bytes = 0
        self._keys = Keys()
        self._late_at = inf  # when the last answer came, if it was too late to use
        self._leases = services.leases
        self._storable = services.driver.storable
        self._on_change = on_change
        self._on_room = on_room
        self._loop = asyncio.get_running_loop()
        services.leases.holders.append(self)

    def finished(self) -> int:
        return len(self.buffer.succeeded) + len(self.buffer.failed)

    def stuck(self) -> int:
        """How many are in runs that are not expected to end."""
        return sum(map(len, self.runners.overdue(STUCK_AFTER)))

    def room(self, requested: int) -> int:
        """How many to fetch, besides those that are `requested` already."""
        if self.stopping or self._bytes >= _MAX_BYTES:
            return 0
        capacity, prefetch = self.registration.capacity, self.prefetch.size
        window = capacity + prefetch - self.buffer.unfilled()  # a small batch takes a slot too
        if self.max_leased:  # the database does not count a run that has lost its lease
            window = min(window, self.max_leased)
        in_hand = self.count - self.finished() + requested
        # A third of the prefetch to a call leaves the handlers work while the next is under way.
        return max(0, min(window - in_hand, capacity + prefetch // 3, _MAX_BATCH))

    def accept(
        self, messages: list[Message[Any]], lease: float, asked_at: float, keyed: bool
    ) -> None:
        self.prefetch.observe_bodies(self._remember(messages))
        self._leases.hold(messages, lease, asked_at, self)
        # An answer that a handler kept waiting past the lease may be another worker's by now. If
        # a call made after that is late too, the database is slow, and giving back runs nothing.
        late = monotonic() - asked_at > lease and asked_at < self._late_at
        self._late_at = monotonic() if late else inf
        if late:
            self.buffer.failed.extend(_released(messages))
            self._on_change()
            return
        free = self._keys.admit(messages) if keyed else messages
        if len(free) < len(messages):  # those ahead of the rest have lost their leases
            self._leases.check(self)
        self._start(free)

    def _start(self, messages: list[Message[Any]]) -> None:
        self.buffer.add(messages)
        if self.stopping:
            self.give_back()
            return
        self.runners.start_waiting()
        if wait := self.registration.batch_wait:
            self._loop.call_later(wait + 0.002, self.runners.start_waiting)  # timers can be early

    def give_back(self) -> None:
        """Release all that have not started."""
        self.buffer.give_back()
        self.buffer.failed.extend(_released(self._keys.give_up()))

    def collect(self) -> tuple[list[Message[Any]], list[Outcome], list[Message[Any]]]:
        """Take what has finished: those that succeeded, those that failed, and both together."""
        succeeded, failed = self.buffer.take_finished(_MAX_BATCH)
        if finished := succeeded + [outcome.message for outcome in failed]:
            self._forget(finished)
        return succeeded, failed, finished

    def put_back(self, succeeded: list[Message[Any]], failed: list[Outcome]) -> None:
        """Undo `collect`, after a call that failed."""
        if finished := self._requeue(succeeded, failed):
            self._remember(finished)

    def _requeue(self, succeeded: list[Message[Any]], failed: list[Outcome]) -> list[Message[Any]]:
        finished = succeeded + [outcome.message for outcome in failed]
        for message in finished:
            message._maybe_acked = True  # the call may have committed unheard
        self.buffer.succeeded.extend(succeeded)
        self.buffer.failed.extend(failed)
        return finished

    def _remember(self, messages: list[Message[Any]]) -> float:
        """Returns their average size."""
        self.count += len(messages)
        sizes = sizes_of(messages)
        if (total := sum(sizes)) > _SMALL * len(sizes):
            self._sizes.update(zip(messages, sizes, strict=True))
            self._weigh(total)
        return total / len(sizes)

    def _forget(self, finished: list[Message[Any]]) -> None:
        self.count -= len(finished)
        if self._sizes:
            self._weigh(-sum([self._sizes.pop(message, 0) for message in finished]))
        if self._keys.newest and (freed := self._keys.finish(finished)):
            self._start(freed)

    def _weigh(self, size: int) -> None:
        self._bytes += size
        self.buffer.heavy = self._bytes >= _MAX_BYTES

    # Other threads call the rest.

    def on_lost(self, messages: list[Message[Any]]) -> None:
        self._loop.call_soon_threadsafe(self.runners.interrupt, messages)

    def on_blocked(self, connections: Connections) -> None:
        """Give back what has not started, and settle what has finished."""

        def settle(succeeded: list[Message[Any]], failed: list[Outcome]) -> None:
            if (settling := exchange.settling(succeeded, failed, self._storable))["ids"]:
                connections.run(*exchange.call(self.queue, 0, settling))

        def release(rows: list[Any]) -> list[Any]:
            settle([], _released(exchange.messages_of(exchange.read(rows).deliveries, self.origin)))
            return []

        for call in self.under_way:
            with suppress(*FAILURES):
                call.take_over(release)
        if self.buffer.waited() >= self.buffer.may_wait():  # or a batch might never start
            self.buffer.give_back()
        succeeded, failed = self.buffer.take_finished(_MAX_BATCH)
        if finished := succeeded + [outcome.message for outcome in failed]:
            try:
                settle(succeeded, failed)
            except FAILURES:
                self._requeue(succeeded, failed)
                self._loop.call_soon_threadsafe(self._on_change)
            else:
                self._leases.drop(finished)
                self._loop.call_soon_threadsafe(self._after_block, finished)

    def _after_block(self, finished: list[Message[Any]]) -> None:
        self._forget(finished)
        self.prefetch.forget()
        self._on_room()

    def last_words(self) -> list[tuple[int, int, str, float | None, str | None]]:
        """How to settle each once this process is gone: id, receipt, outcome, delay and error."""
        held = [message for message in self._leases.held() if message._origin is self.origin]
        timeout = HandlerTimeout(self.registration.timeout or 0)
        outcomes = [
            *_released(held),
            *(Outcome(message, "ack") for message in self.buffer.succeeded.copy()),
            *self.buffer.failed.copy(),
            *(outcome_of(message, timeout) for run in self.runners.overdue(0) for message in run),
        ]
        return [
            (message.id, self._leases.receipt_of(message), kind, delay, self._storable(error))
            for message, kind, delay, error in {each.message: each for each in outcomes}.values()
        ]


def _released(messages: list[Message[Any]]) -> list[Outcome]:
    return [Outcome(message, "release") for message in messages]
