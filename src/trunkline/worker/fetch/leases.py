"""Renewing leases, in a thread so that it goes on while a handler blocks the event loop."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import repeat
from time import monotonic
from typing import Any, Protocol

from trunkline._sync.client.client import Client
from trunkline._sync.worker.connections import Connections
from trunkline.client import calls
from trunkline.codec import MAX_BATCH_MESSAGES
from trunkline.errors import QueueNotFound
from trunkline.models import Message
from trunkline.worker.deadlines import Deadlines
from trunkline.worker.fetch.ledger import BEAT_EVERY, Entry, Ledger
from trunkline.worker.recovery import TRANSIENT
from trunkline.worker.registration import Registration
from trunkline.worker.run.outcomes import logger

ALL_IDS = range(1 << 63)

_SHORTEST_PAUSE = 0.01
_BLOCKED_AFTER = 1.0  # seconds in which the event loop has run nothing of ours
_UNREAD_EVERY = 0.3  # seconds between checks for cancels that the event loop cannot read
_VOID_RECEIPT = -1


class Holder(Protocol):
    """Its methods are called in the renewing thread."""

    queue: str
    registration: Registration

    def on_lost(self, messages: list[Message[Any]]) -> None: ...

    def on_blocked(self, connections: Connections) -> None:
        """The event loop is blocked, so the holder cannot use its own connections."""


@dataclass(eq=False)
class _Batch:
    """Messages that were leased together, and so are renewed together."""

    holder: Holder
    seconds: float
    renewed_at: float
    renew_at: float
    entry: bytes = b""  # as in the ledger


class Leases:
    """Renews each held lease once a third of it has passed, which leaves time to try again."""

    def __init__(
        self,
        dsn: str,
        deadlines: Deadlines,
        timeout: float,
        ledger: Ledger | None,
        has_unread: Callable[[], bool],
        on_crash: Callable[[BaseException], None],
    ) -> None:
        """`has_unread` says whether a notification waits for the event loop."""
        self.holders: list[Holder] = []
        self._timeout = timeout
        self._ledger = ledger
        self._has_unread = has_unread
        self._unread_at = 0.0
        self._on_crash = on_crash
        self._client = Client(dsn)
        self._client._driver = self._connections = Connections(dsn, deadlines, timeout)
        self._held: dict[Message[Any], _Batch] = {}
        self._taken: dict[Message[Any], int] = {}  # the receipts that handlers have lost
        self._doubts: deque[tuple[Holder, range]] = deque()
        # Each side writes its own set before it reads the other's, so one of them gives way.
        self.paused: set[Message[Any]] = set()  # by handlers, who must have no renewal under way
        self.renewing: set[Message[Any]] = set()
        self._loop = asyncio.get_running_loop()
        self._pinged_at: float | None = None  # if the event loop has yet to answer
        self._wake_at = 0.0
        self._sooner = False  # a new lease is due before then
        self._changed = threading.Event()
        self._stopped = False
        self._away = False
        threading.Thread(target=self._run, name="trunkline-leases", daemon=True).start()

    def hold(
        self, messages: list[Message[Any]], seconds: float, asked_at: float, holder: Holder
    ) -> None:
        """Renew these until they are dropped."""
        batch = _Batch(holder, seconds, asked_at, asked_at + seconds / 3)
        self._held.update(zip(messages, repeat(batch)))
        if self._ledger:
            ids, receipts = [m.id for m in messages], [m.receipt for m in messages]
            timeout = holder.registration.timeout
            batch.entry = Entry(holder.queue, seconds, timeout, ids, receipts).encoded()
            self._ledger.add(batch.entry, lambda: [b.entry for b in set(self._held.values())])
        if batch.renew_at < self._wake_at:
            self._sooner = True
            if seconds / 3 < 2 * BEAT_EVERY:  # or else its next beat is soon enough
                self._changed.set()

    def drop(self, messages: Iterable[Message[Any]]) -> None:
        forget = self._held.pop
        for message in messages:
            forget(message, None)

    def held(self) -> list[Message[Any]]:
        return list(self._held.copy())

    def check(self, holder: Holder, ids: range = ALL_IDS) -> None:
        """Renew now those of a holder's messages that may be gone, which finds out if they are."""
        self._doubts.append((holder, ids))
        self._changed.set()

    def take_receipts(self, messages: Iterable[Message[Any]]) -> None:
        """Tell a handler that it must end, and refuse its acks. The leases are still renewed."""
        for message in messages:
            self._taken[message] = message.receipt
            message.receipt, message.lease_lost = _VOID_RECEIPT, True

    def return_receipts(self, messages: Iterable[Message[Any]]) -> None:
        for message in messages:
            message.receipt = self._taken[message]
            del self._taken[message]

    def receipt_of(self, message: Message[Any]) -> int:
        return self._taken.get(message, message.receipt)

    def stop(self) -> None:
        """What is still held will lapse, so a handler that outlives its worker is told."""
        self._stopped = True
        self._mark_lost(self.held())
        self._changed.set()

    def _run(self) -> None:
        try:
            with self._client:
                while not self._stopped:
                    self._changed.clear()
                    if self._ledger:
                        self._ledger.beat("leases")
                    if self._sooner or self._doubts or monotonic() >= self._wake_at:
                        self._renew_due()
                    self._watch_loop()
                    pause = min(self._wake_at - monotonic(), BEAT_EVERY)
                    self._changed.wait(max(pause, _SHORTEST_PAUSE))
        except BaseException as error:
            self._on_crash(error)

    def _watch_loop(self) -> None:
        if (pinged_at := self._pinged_at) is None:
            self._pinged_at = monotonic()
            self._loop.call_soon_threadsafe(setattr, self, "_pinged_at", None)
            return
        if monotonic() - max(pinged_at, self._unread_at) >= _UNREAD_EVERY and self._has_unread():
            self._unread_at = monotonic()
            for holder in self.holders.copy():  # it may be a cancel
                self.check(holder)
        if monotonic() - pinged_at >= _BLOCKED_AFTER:
            self._be_brief(min((b.seconds for b in self._held.copy().values()), default=0))
            for holder in self.holders.copy():
                holder.on_blocked(self._connections)

    def _be_brief(self, lease: float) -> None:
        """No call may wait so long that a lease of this length ends meanwhile."""
        self._connections.timeout = min(self._timeout, max(lease / 3, 1))

    def _renew_due(self) -> None:
        self._wake_at = float("inf")  # a lease that is added during this round must be seen
        self._sooner = False
        doubts: dict[Holder, list[range]] = defaultdict(list)
        while self._doubts:
            holder, ids = self._doubts.popleft()
            doubts[holder].append(ids)
        now = monotonic()
        held = self._held.copy()
        due: dict[tuple[Holder, float], list[Message[Any]]] = defaultdict(list)
        for message, batch in held.items():
            if batch.renew_at <= now or (
                doubts and any(message.id in ids for ids in doubts[batch.holder])
            ):
                due[batch.holder, batch.seconds].append(message)
        self._away = False
        for (holder, seconds), messages in due.items():
            stale = self._renew(holder.queue, messages, seconds)
            for batch in {held[message] for message in messages}:
                if stale is None:
                    batch.renew_at = now + seconds / 20
                elif batch.renew_at <= now:
                    batch.renewed_at, batch.renew_at = now, now + seconds / 3
            if stale is None:  # past its end, a lease may be anyone's
                ended = monotonic() - seconds
                stale = [m for m in messages if held[m].renewed_at <= ended]
            lost = self._mark_lost(stale)
            self.drop(stale)
            if lost and not self._stopped:
                holder.on_lost(lost)
        self._wake_at = min((batch.renew_at for batch in set(held.values())), default=now + 1)

    def _renew(
        self, queue: str, messages: list[Message[Any]], seconds: float
    ) -> list[Message[Any]] | None:
        """Returns those that the database refused to renew, or None if it did not answer."""
        if self._away:  # each queue would wait out the same silence
            return None
        self._be_brief(seconds)
        self.renewing = set(messages)
        paused = self.renewing & self.paused.copy()
        renewed = {message.id for message in paused}  # as for a row that is locked already
        wanted = [(m.id, self.receipt_of(m)) for m in messages if m not in paused]
        try:
            renewed |= extend(self._client, queue, wanted, seconds)
        except Exception as error:
            self._away = isinstance(error, TRANSIENT)
            if not self._stopped:
                logger.warning("Could not renew leases: %r", error)
            return None
        finally:
            self.renewing = set()
        newest = {message.id: message for message in messages}  # it may have been received twice
        return [m for m in messages if m.id not in renewed or newest[m.id] is not m]

    def _mark_lost(self, stale: list[Message[Any]]) -> list[Message[Any]]:
        # A message that was settled meanwhile has a stale receipt too, but nothing is lost.
        lost = [m for m in stale if m in self._held and not (m._acked or m._maybe_acked)]
        for message in lost:
            message.lease_lost = True
        return lost


def extend(client: Client, queue: str, leases: list[tuple[int, int]], seconds: float) -> set[int]:
    """Renew leases, each an id and a receipt, and return the ids of those that are still held."""
    renewed: set[int] = set()
    for start in range(0, len(leases), MAX_BATCH_MESSAGES):
        ids, receipts = zip(*leases[start : start + MAX_BATCH_MESSAGES], strict=True)
        arguments = {"queue": queue, "ids": ids, "receipts": receipts, "lease": seconds}
        try:
            renewed.update(client._value("extend_batch", calls.IDS, skip_locked=True, **arguments))
        except QueueNotFound:
            break
    return renewed
