"""What the model remembers of each queue and each transaction. model.py has the rules."""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Options:
    max_attempts: int
    max_leased: int | None = None
    rate_limit: int | None = None
    rate_period: int = 1000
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
    excused: bool = False
    lapses: int = 0
    deliveries: int = 0  # unlike `attempt`, it never goes down

    @property
    def spent(self):
        """The attempts that count if its lease lapses."""
        return self.attempt - self.excused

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
    schedules: dict = field(default_factory=dict)  # None for one that it removed
    deliveries: list = field(default_factory=list)  # the time of each
    parked: set = field(default_factory=set)  # (id, deliveries) of those that it may have parked
    may_hold: set = field(default_factory=set)  # ids, besides those that it changed
    may_hold_keys: set = field(default_factory=set)
    holds: set = field(default_factory=set)  # the ids that `hold` promised it,
    holds_keys: set = field(default_factory=set)  # and the keys
    admitting: bool = False
    keeping_up: bool = False

    def copy(self):
        return Work(**{name: copy(part) for name, part in vars(self).items()})


class Queue:
    def __init__(self, name, options, clock):
        self.name, self.options, self.clock = name, options, clock
        self.paused = False
        self.last_id = 0
        self.receipts = set()
        self.keys = set()  # every one that was ever sent
        self.committed = Work()
        self.open = defaultdict(Work)

    def commit(self, session):
        work = self.open.pop(session, Work())
        merged = self.committed.messages | work.messages
        self.committed.messages = {id: m for id, m in merged.items() if m.place != "gone"}
        for dedupe, claim in work.claims.items():
            self.committed.claims[dedupe] = newest(claim, self.committed.claims.get(dedupe))
        self.committed.schedules |= work.schedules
        self.committed.deliveries += work.deliveries
        self.committed.parked |= work.parked
