"""Checks a history against the contract, in one pass and 26 bytes for each message.

It reports only what is certain. Where a sender never learned of its commit, or a lease may have
lapsed, it accepts every outcome that the contract allows.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from faults import history
from faults.history import Delivery
from faults.workload import STREAMS, Remains, plan

_NEVER_SENT, _UNKNOWN, _COMMITTED, _ROLLED_BACK = range(4)
_SEEN, _DONE, _TRANSACTIONAL, _DEAD, _LIVE, _EFFECT, _PASSED_UNDONE = (1 << n for n in range(7))
_TRANSACTIONAL_QUEUES = {stream.name for stream in STREAMS if stream.transactional}
_EXAMPLES = 5

Key = tuple[str, str]


class _Lease(NamedTuple):
    """It surely ran from `since` to `until`, unless it was settled or the clock was moved."""

    serial: int
    receipt: int
    key: Key | None
    asked_at: float
    since: float
    until: float


@dataclass
class Verdict:
    counts: Counter[str] = field(default_factory=Counter)
    violations: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)

    def violate(self, rule: str, detail: str) -> None:
        self.violations[rule] += 1
        if self.violations[rule] <= _EXAMPLES:
            self.examples.append(f"{rule}: {detail}")


class Checker:
    def __init__(self) -> None:
        self.verdict = Verdict()
        # These five are indexed by serial.
        self._fates = bytearray()
        self._marks = bytearray()
        self._ids = array("q")
        self._receipts = array("q")  # the newest
        self._passed_at = array("d")  # by when a later message of its key had been delivered
        self._unknown: dict[int, int] = {}  # each such transaction's first serial and count
        self._leases: dict[int | Key, _Lease] = {}  # by serial, and by key
        self._waiting: dict[Key, list[tuple[int, int, float]]] = defaultdict(list)  # heaps
        self._clock_moved_at = -inf

    def read(self, events: Iterable[history.Event]) -> None:
        for event in events:
            match event:
                case history.Sending(first, count):
                    self._make_room(first + count)
                    self._fates[first : first + count] = bytes([_UNKNOWN]) * count
                    self._unknown[first] = count
                case history.RolledBack(first, count):
                    self._fates[first : first + count] = bytes([_ROLLED_BACK]) * count
                    self._unknown.pop(first, None)
                case history.Committed():
                    self._commit(event)
                case history.Started():
                    self._start(event)
                case history.Ended():
                    self._end(event)
                case history.ClockMoving(moved_at):
                    self._clock_moved_at = inf if moved_at is None else moved_at

    def _make_room(self, size: int) -> None:
        if (missing := size - len(self._fates)) > 0:
            self._fates.extend(bytes(missing))
            self._marks.extend(bytes(missing))
            for column in (self._ids, self._receipts, self._passed_at):
                column.frombytes(bytes(8 * missing))

    def _identify(self, serial: int, id: int) -> None:
        if self._ids[serial] not in (0, id):
            self.verdict.violate("duplicated", f"{serial} has ids {self._ids[serial]} and {id}")
        self._ids[serial] = id

    def _commit(self, event: history.Committed) -> None:
        # The word of one part's commit holds for the whole transaction.
        count = self._unknown.pop(event.first, 0)
        self._fates[event.first : event.first + count] = bytes([_COMMITTED]) * count
        self.verdict.counts["committed"] += count
        self.verdict.counts[f"committed to {event.queue}"] += len(event.ids)
        for serial, (id, key) in enumerate(zip(event.ids, event.keys, strict=True), event.first):
            self._identify(serial, id)
            if key is not None:
                heappush(self._waiting[event.queue, key], (id, serial, event.at))

    def _start(self, event: history.Started) -> None:
        marks = _SEEN | _TRANSACTIONAL * (event.queue in _TRANSACTIONAL_QUEUES)
        self.verdict.counts["deliveries"] += len(event.deliveries)
        self._make_room(max(delivery.serial for delivery in event.deliveries) + 1)
        for delivery in event.deliveries:
            serial, receipt, asked_at = delivery.serial, delivery.receipt, delivery.asked_at
            key = None if delivery.key is None else (event.queue, delivery.key)
            self._marks[serial] |= marks
            self._identify(serial, delivery.id)
            if key:
                self._check_order(key, delivery, event.at)
            if event.lease is not None:
                if receipt == self._receipts[serial]:
                    self.verdict.violate("receipt reused", f"{serial} got {receipt} twice")
                self._receipts[serial] = max(receipt, self._receipts[serial])
                lease = _Lease(serial, receipt, key, asked_at, event.at, asked_at + event.lease)
                self._hold(serial, lease, "message leased twice")
                if key:
                    self._hold(key, lease, "key leased twice")

    def _hold(self, what: int | Key, lease: _Lease, rule: str) -> None:
        other = self._leases.setdefault(what, lease)
        if other is lease:
            return
        together = max(lease.since, other.since) < min(lease.until, other.until)
        if together and min(lease.asked_at, other.asked_at) > self._clock_moved_at:
            self.verdict.violate(rule, f"{other} and {lease}")
        if lease.until > other.until:
            self._leases[what] = lease

    def _end(self, event: history.Ended) -> None:
        for serial, receipt in zip(event.serials, event.receipts, strict=True):
            lease = self._leases.get(serial)
            if lease and lease.receipt == receipt:
                del self._leases[serial]
                if lease.key and self._leases.get(lease.key) is lease:
                    del self._leases[lease.key]
        for serial in event.done:
            self.verdict.counts["handled again"] += bool(self._marks[serial] & _DONE)
            self._marks[serial] |= _DONE

    def _check_order(self, key: Key, delivery: Delivery, at: float) -> None:
        """Each earlier message of the key that had committed before the receive must be gone."""
        if 0 < self._passed_at[delivery.serial] < delivery.asked_at:
            self.verdict.violate("key order", f"{delivery} came after a later one of {key}")
        waiting, too_new = self._waiting[key], []
        while waiting and waiting[0][0] < delivery.id:
            _, serial, committed_at = entry = heappop(waiting)
            if committed_at >= delivery.asked_at:
                too_new.append(entry)
                continue
            self._passed_at[serial] = at
            if not self._marks[serial] & _DONE:
                self._marks[serial] |= _PASSED_UNDONE  # right only if it had died
        for entry in too_new:
            heappush(waiting, entry)

    def finish(self, remains: Remains) -> Verdict:
        """To be called once, when every process has ended and every event is read."""
        verdict, marks = self.verdict, self._marks
        for serials, mark in ((remains.live, _LIVE), (remains.dead, _DEAD)):
            self._make_room(max(serials, default=0) + 1)
            for serial in serials:
                if marks[serial] & (_LIVE | _DEAD):
                    verdict.violate("duplicated", f"{serial} remains twice")
                marks[serial] |= mark
        for serial, receipt in remains.effects:
            if marks[serial] & _EFFECT:
                verdict.violate("effect repeated", f"serial {serial}")
            if receipt < self._receipts[serial]:
                verdict.violate("stale ack", f"{serial} was acked with {receipt}, not its newest")
            marks[serial] |= _EFFECT
        for first, count in self._unknown.items():
            self._resolve(first, count)
        rules = {pair: _broken_rule(*pair) for pair in set(zip(self._fates, marks, strict=True))}
        for serial, pair in enumerate(zip(self._fates, marks, strict=True)):
            if rule := rules[pair]:
                verdict.violate(rule, f"serial {serial}, id {self._ids[serial]}")
        verdict.counts["rolled back"] = self._fates.count(_ROLLED_BACK)
        verdict.counts["dead letters"] = len(remains.dead)
        verdict.counts["dead letters, unplanned"] = sum(
            plan(serial, 1) not in ("reject", "exhaust") for serial in remains.dead
        )
        verdict.counts["effects"] = len(remains.effects)
        return verdict

    def _resolve(self, first: int, count: int) -> None:
        """One message that turned up proves its transaction's commit, and so all the others."""
        committed = any(self._marks[first : first + count])
        self.verdict.counts["in doubt, committed" if committed else "in doubt, absent"] += count
        if committed:
            self._fates[first : first + count] = bytes([_COMMITTED]) * count


def _broken_rule(fate: int, marks: int) -> str | None:
    if fate != _COMMITTED:
        return None if not marks else "rolled back, but seen" if fate else "never sent, but seen"
    if marks & _EFFECT and marks & (_LIVE | _DEAD):
        return "effect without ack"
    if marks & _DEAD:
        return None
    if marks & _LIVE:
        return "stranded"
    if not marks & _DONE:
        return "lost"
    if marks & _TRANSACTIONAL and not marks & _EFFECT:
        return "ack without effect"
    return "key order" if marks & _PASSED_UNDONE else None
