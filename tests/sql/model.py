"""The delivery contract, as plain data. It knows nothing of lanes, floors or handovers.

Where the contract leaves the engine a choice, the model is told the choice and checks it.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

ON_TIME = 120_000  # how many milliseconds late a tick may be, and not count as missed


@dataclass(frozen=True)
class Options:
    max_attempts: int
    max_leased: int | None = None
    dead_letters_block_key: bool = False
    dedupe_window: int = 0
    archive: bool = False


@dataclass(frozen=True)
class Message:
    id: int
    body: dict
    due: int
    key: str | None = None
    dedupe: str | None = None
    priority: int = 0
    expires_at: int | None = None
    place: str = "live"  # or dead, archived, gone
    attempt: int = 0
    receipt: int | None = None  # from a delivery until it is settled; the lease ends at `due`
    call: object = None  # the receive that delivered it
    waited: bool = False

    @property
    def rank(self):
        return -self.priority, self.id


@dataclass(frozen=True)
class Claim:
    """A dedupe key's message, and when the key is free again if that is known."""

    id: int
    until: int | None
    live: bool


def newest(*claims):
    """The claim of the last message to take a key, or the first given of that message's."""
    return max(filter(None, claims), key=lambda claim: claim.id, default=None)


@dataclass(frozen=True)
class Schedule:
    """Ticks at each multiple of `period`. Two are equal if they were defined alike."""

    period: int
    missed: str
    body: dict
    options: dict
    next_tick: int = field(default=0, compare=False)
    last_tick: int | None = field(default=None, compare=False)

    def tick_after(self, time):
        return (time // self.period + 1) * self.period


@dataclass
class Work:
    """What an open transaction has done to one queue."""

    messages: dict = field(default_factory=dict)
    claims: dict = field(default_factory=dict)
    dedupes_sent: set = field(default_factory=set)
    keys: set = field(default_factory=set)  # those whose messages it may have locked
    locked: set = field(default_factory=set)  # messages that it locked and left unchanged
    schedules: dict = field(default_factory=dict)  # None for one that it removed
    admitting: bool = False
    keeping_up: bool = False
    crossed: set = field(default_factory=set)  # keys on which a rival has committed meanwhile

    def copy(self):
        parts = (self.messages, self.claims, self.dedupes_sent, self.keys, self.locked)
        copies = (part.copy() for part in (*parts, self.schedules))
        return Work(*copies, self.admitting, self.keeping_up, self.crossed)


class Queue:
    def __init__(self, name, options, clock):
        self.name, self.options, self.clock = name, options, clock
        self.paused = False
        self.last_id = 0
        self.receipts = set()
        self.committed = Work()
        self.open = defaultdict(Work)

    def commit(self, session):
        work = self.open.pop(session, Work())
        merged = self.committed.messages | work.messages
        self.committed.messages = {id: m for id, m in merged.items() if m.place != "gone"}
        for dedupe, claim in work.claims.items():
            self.committed.claims[dedupe] = newest(claim, self.committed.claims.get(dedupe))
        self.committed.schedules |= work.schedules
        for rival in self.open.values():
            rival.crossed |= rival.keys & work.keys


class View:
    """A queue as one READ COMMITTED transaction sees it."""

    def __init__(self, queue, session):
        self.queue, self.options, self.now = queue, queue.options, queue.clock.now
        self.work = queue.open[session]
        self.rivals = [work for work in queue.open.values() if work is not self.work]

    def get(self, id):
        return self.work.messages.get(id) or self.queue.committed.messages.get(id)

    def all(self, place="live"):
        messages = self.queue.committed.messages | self.work.messages
        return [m for _, m in sorted(messages.items()) if m.place == place]

    def put(self, message, **changes):
        self.work.messages[message.id] = replace(message, **changes)
        if message.key:
            self.work.keys.add(message.key)

    # Who holds what

    def written(self, message):
        return any(message.id in rival.messages for rival in self.rivals)

    def contended(self, message):
        """A rival may have locked it, while changing it or passing its key on, or tidying that."""
        keyed = not self.leased(message) and any(
            message.key in r.keys or (message.key and r.keeping_up) for r in self.rivals
        )
        return keyed or self.written(message) or any(message.id in r.locked for r in self.rivals)

    def twin_is_open(self, dedupe):
        return any(dedupe in rival.dedupes_sent for rival in self.rivals)

    def claim_is_changing(self, dedupe):
        return any(dedupe in rival.claims for rival in self.rivals)

    # States

    def leased(self, message):
        return message.place == "live" and message.receipt is not None and message.due > self.now

    def expired(self, message):
        return message.expires_at is not None and message.expires_at <= self.now

    def due(self, delay, expires_at):
        """No delay outlasts the time to live."""
        due = self.now + delay
        return due if expires_at is None else max(self.now, min(due, expires_at))

    def doomed(self, message):
        spent = message.attempt >= self.options.max_attempts
        return message.due <= self.now and (self.expired(message) or spent)

    def lines(self):
        """For each key that no lease holds, its messages up to a dead letter that blocks it."""
        lines, ends = defaultdict(list), {}
        if self.options.dead_letters_block_key:
            ends = {m.key: m.id for m in reversed(self.all("dead"))}
        live = [m for m in self.all() if m.key]
        held = {m.key for m in live if self.leased(m)}
        for m in live:
            if m.key not in held and m.id <= ends.get(m.key, m.id):
                lines[m.key].append(m)
        return lines

    def ready(self):
        heads = {line[0].id for line in self.lines().values()}
        return [m for m in self.all() if m.due <= self.now and (not m.key or m.id in heads)]

    def states(self):
        ready = {m.id for m in self.ready()}

        def state(m):
            if m.due > self.now:
                return "leased" if self.leased(m) else "delayed"
            return "ready" if m.id in ready else "blocked"

        return [(m.id, state(m), m.attempt, m.body) for m in self.all()]

    def other_leases_on_key(self, message, call):
        uncommitted = [m for rival in self.rivals for m in rival.messages.values()]
        return [
            m
            for m in self.all() + uncommitted
            if m.key and m.key == message.key and self.leased(m) and m.call is not call
        ]

    # Sending

    def claim(self, dedupe):
        claim = newest(self.work.claims.get(dedupe), self.queue.committed.claims.get(dedupe))
        if not claim or (claim.until is not None and claim.until <= self.now):
            return None
        return claim if not claim.live or claim.id in {m.id for m in self.all()} else None

    def send_must_wait(self, dedupe, replacing=False):
        return self.twin_is_open(dedupe) and (replacing or not self.claim(dedupe))

    def send(self, id, body, *, dedupe=None, delay=0, ttl=None, replacing=False, **options):
        claim = self.claim(dedupe)
        if replacing:
            self.work.dedupes_sent.add(dedupe)
        if replacing and claim and claim.live:
            first = self.get(claim.id)
            if id == first.id:
                assert first.receipt is None and not self.written(first), (
                    "replaced under a consumer"
                )
                self.put(first, body=body)
                return
            assert first.receipt or self.contended(first) or self.expired(first), (
                "a waiting message was not replaced"
            )
        elif claim:
            assert id == claim.id, "a duplicate returns the first message's id"
            return

        assert id > self.queue.last_id, "ids only grow"
        self.queue.last_id = id
        expires_at = None if ttl is None else self.now + ttl
        self.work.messages[id] = Message(
            id,
            body,
            self.due(delay, expires_at),
            dedupe=dedupe,
            expires_at=expires_at,
            waited=delay > 0,
            **options,
        )
        if dedupe:
            until = None if ttl is None else expires_at + self.options.dedupe_window
            self.work.claims[dedupe] = Claim(id, until, live=True)
            self.work.dedupes_sent.add(dedupe)

    # Receiving

    def allowance(self, wanted):
        limit = self.options.max_leased
        if self.queue.paused or (limit and any(rival.admitting for rival in self.rivals)):
            return 0
        if limit:
            self.work.admitting = True
            return max(0, min(wanted, limit - sum(map(self.leased, self.all()))))
        return wanted

    def take(self, rows, died, wanted, per_key=1, matches=lambda m: True):
        """Check what a receive or pop returned, and what it buried. Returns the messages."""
        wanted = self.allowance(wanted)
        keys = {m.key for m in self.all() if m.key}
        for m in map(self.get, died):
            assert m.place == "live" and self.doomed(m) and not self.written(m), f"{m} died"
            self.leave(m, "dead")

        got = [self.get(row.id) for row in rows]
        assert len(got) <= wanted
        assert all(m and m.place == "live" for m in got), f"not all of {rows} are live"
        assert [m.rank for m in got] == sorted({m.rank for m in got}), "unsorted or repeated"
        for row, m in zip(rows, got, strict=True):
            assert (row.body, row.key, row.attempt) == (m.body, m.key, m.attempt + 1)
            assert m.due <= self.now and matches(m) and not self.doomed(m), f"{m} was delivered"
            assert not self.written(m), f"{m} belongs to another transaction"
        for key in {m.key for m in got if m.key}:
            run = [m for m in got if m.key == key]
            assert run == self.lines()[key][: min(len(run), per_key)], f"{run} is out of turn"
            assert not self.other_leases_on_key(run[0], None), f"key {key} has two holders"

        if wanted:
            self.check_nothing_was_passed_over(got, wanted, matches, died)
            self.work.keys |= keys
        return got

    def check_nothing_was_passed_over(self, got, wanted, matches, died):
        taken = {m.id for m in got}
        ready = self.ready()
        passed = [m for m in ready if m.id not in taken and matches(m) and not self.contended(m)]
        # A key that two transactions changed at once passes on when both have ended.
        passed = [m for m in passed if m.key not in self.work.crossed]
        if len(got) < wanted:
            assert not passed, f"{passed[0]} is available"
            return

        last = max(m.rank for m in ready if m.id in taken)
        freed_keys = {self.get(id).key for id in died} - {None}
        fallen_due = [m for m in self.all() if m.due <= self.now and (m.waited or m.key)]
        for m in passed:
            if m.rank < last and not self.doomed(m) and m.key not in freed_keys:
                # When more than a batch falls due at once, due order may decide among them.
                peers = [peer for peer in fallen_due if peer.priority == m.priority]
                assert m in peers and len(peers) > wanted and -m.priority == last[0], (
                    f"{m} goes first"
                )

    def lease(self, rows, lease):
        call = object()
        for row in rows:
            assert (row.id, row.receipt) not in self.queue.receipts, "a receipt was used before"
            self.queue.receipts.add((row.id, row.receipt))
            changes = {"attempt": row.attempt, "receipt": row.receipt, "due": self.now + lease}
            self.put(self.get(row.id), **changes, call=call, waited=True)

    # Settling

    def current(self, id, receipt, verb):
        """The message, if this receipt may settle it. A late ack also holds for one that died."""
        m = self.get(id)
        places = ("live", "dead") if verb == "ack" else ("live",)
        return m if m and m.receipt == receipt and m.place in places else None

    def leave(self, message, place, window=True):
        claim = self.claim(message.dedupe)
        self.put(message, place=place, dedupe=None)
        if claim and claim.id == message.id:
            until = self.now + (self.options.dedupe_window if window else 0)
            self.work.claims[message.dedupe] = Claim(message.id, until, live=False)

    def ack(self, message, _=None):
        self.leave(message, "archived" if self.options.archive else "gone")

    def retry(self, message, delay):
        if message.attempt >= self.options.max_attempts:
            self.reject(message)
        else:
            self.put(message, receipt=None, due=self.due(delay, message.expires_at))

    def release(self, message, delay):
        self.put(
            message,
            receipt=None,
            due=self.due(delay, message.expires_at),
            attempt=message.attempt - 1,
        )

    def reject(self, message, _=None):
        self.leave(replace(message, receipt=None), "dead")

    def extend(self, message, lease):
        assert not self.other_leases_on_key(message, message.call), "the key has two holders"
        self.put(message, due=self.now + lease)
        limit = self.options.max_leased
        assert not limit or sum(map(self.leased, self.all())) <= limit, "more leases than the limit"

    def redrive(self, message):
        fresh = {"attempt": 0, "receipt": None, "expires_at": None, "due": self.now}
        self.put(message, place="live", waited=True, **fresh)

    # Schedules and upkeep

    def schedules(self):
        schedules = self.queue.committed.schedules | self.work.schedules
        return {name: s for name, s in sorted(schedules.items()) if s}

    def schedule_is_changing(self, name):
        return any(name in rival.schedules for rival in self.rivals)

    def schedule(self, name, new):
        """A new period takes over from the first unsent tick, and repeats none that was sent."""
        old = self.schedules().get(name)
        if old is None:
            self.work.schedules[name] = replace(new, next_tick=new.tick_after(self.now))
        elif old != new:
            start = max(old.last_tick or 0, min(self.now, old.next_tick - 1))
            tick = old.next_tick if old.period == new.period else new.tick_after(start)
            self.work.schedules[name] = replace(new, next_tick=tick, last_tick=old.last_tick)

    def run_schedules(self):
        """Move each schedule past its due ticks. Returns (name, tick) for those to be sent."""
        sent = []
        for name, s in self.schedules().items():
            if s.next_tick > self.now or self.schedule_is_changing(name):
                continue
            ticks = list(range(s.next_tick, self.now + 1, s.period))
            if s.missed != "all":
                late = s.missed == "none" and ticks[-1] < self.now - ON_TIME
                ticks = [] if late else ticks[-1:]
            last = max(ticks, default=s.last_tick)
            self.work.schedules[name] = replace(s, next_tick=s.tick_after(self.now), last_tick=last)
            sent += [(name, tick) for tick in ticks]
        return sent

    def expire(self, died):
        """Check what upkeep buried."""
        overdue = [m for m in self.all() if self.expired(m) and not self.leased(m)]
        assert died <= {m.id for m in overdue if not self.written(m)}, "buried too soon"
        assert died >= {m.id for m in overdue if not self.contended(m)}, "not buried"
        for id in died:
            self.leave(self.get(id), "dead")
