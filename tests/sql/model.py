"""The delivery contract, over plain data. It knows nothing of lanes, watermarks or rechecks.

Where the contract leaves the engine a choice, the model is told the choice and checks it.

A receive may pass over a message only while an open transaction holds it or its key. Each addition
to `may_hold` and `may_hold_keys` is an edge that docs/guarantees.md states.
"""

from collections import defaultdict
from dataclasses import replace

from tests.sql.model_state import Claim, Message, newest

ON_TIME = 120_000  # how many milliseconds late a tick may be, and not count as missed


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

    # Who holds what

    def held(self, message):
        """Another transaction certainly holds it."""
        return any(message.id in r.messages or message.id in r.holds for r in self.rivals)

    def may_be_held(self, message):
        return self.held(message) or any(message.id in r.may_hold for r in self.rivals)

    def key_may_be_held(self, key):
        """Whoever holds a message that was delivered and is not settled holds its key too."""
        return key is not None and (
            any(key in rival.may_hold_keys for rival in self.rivals)
            or any(m.key == key and m.receipt and self.may_be_held(m) for m in self.all())
        )

    def contended(self, message):
        return self.may_be_held(message) or self.key_may_be_held(message.key)

    def may_be_parked(self, message):
        """Since its last delivery, it was found waiting behind its key."""
        parked = (self.work.parked, self.queue.committed.parked)
        return any((message.id, message.deliveries) in each for each in parked)

    def pass_turn(self, key):
        """Settling, removing or redriving a message holds its key, and the key's next message."""
        if key:
            self.work.may_hold_keys.add(key)
            self.work.may_hold |= {m.id for m in self.lines()[key][:1] if self.may_be_parked(m)}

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
        spent = message.spent >= self.options.max_attempts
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
                assert first.receipt is None and not self.held(first), "replaced under a consumer"
                self.put(first, body=body)
                return
            assert first.receipt or self.may_be_held(first) or self.expired(first), (
                "a waiting message was not replaced"
            )
        elif claim:
            assert id == claim.id, "a duplicate returns the first message's id"
            return

        assert id > self.queue.last_id, "ids only grow"
        self.queue.last_id = id
        self.queue.keys.add(options.get("key"))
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

    def park_followers(self, ids):
        """Of the messages that one call sent to a key, all but the first wait for their turn."""
        keys = set()
        for m in filter(None, map(self.get, ids)):
            if m.key and m.key in keys:
                self.work.parked.add((m.id, 0))
            keys.add(m.key)

    # Receiving

    def allowance(self, wanted):
        """The fewest and the most messages that the limits may leave room for."""
        options = self.options
        if not wanted or self.queue.paused or any(rival.admitting for rival in self.rivals):
            return 0, 0
        self.work.admitting = bool(options.max_leased or options.rate_limit)
        if options.rate_limit:
            times = self.queue.committed.deliveries + self.work.deliveries
            recent = sum(time > self.now - options.rate_period for time in times)
            wanted = min(wanted, options.rate_limit - recent)
        if not options.max_leased:
            return wanted, wanted

        # A lapsed lease keeps its share while its message is held. Counting the shares holds those.
        lapsed = [m for m in self.all() if m.receipt and not self.leased(m)]
        self.work.may_hold |= {m.id for m in lapsed if not self.held(m)}
        room = options.max_leased - sum(map(self.leased, self.all()))
        return tuple(
            max(0, min(wanted, room - sum(map(held, lapsed))))
            for held in (self.may_be_held, self.held)
        )

    def sort_out_keys(self, matches, taken_keys):
        """Note the messages that a receive may hold without taking or burying them."""
        turns = {line[0].id for line in self.lines().values()}
        for m in self.all():
            if m.id in turns:
                # It may bring this one back, or set out to take it and find the key held.
                wanted = m.due <= self.now and matches(m) and not self.held(m)
                if self.may_be_parked(m) or (wanted and self.key_may_be_held(m.key)):
                    self.work.may_hold.add(m.id)
                continue
            # Whoever takes a key takes it from its lapsed leases, whatever the filter.
            met = matches(m) or (m.receipt and m.key in taken_keys)
            if met and m.key and m.due <= self.now and not self.held(m):
                self.work.may_hold.add(m.id)
                self.work.parked.add((m.id, m.deliveries))

    def take(self, rows, died, wanted, per_key=1, matches=lambda m: True):
        """Check what a receive or pop returned, and what it buried. Returns the messages."""
        fewest, most = self.allowance(wanted)
        if most:
            self.sort_out_keys(matches, {row.key for row in rows})
        for m in map(self.get, sorted(died)):
            assert m.place == "live" and self.doomed(m) and not self.held(m), f"{m} died"
            self.bury(m)

        got = [self.get(row.id) for row in rows]
        assert len(got) <= most, "more than was asked for, or than the limits allow"
        assert all(m and m.place == "live" for m in got), f"not all of {rows} are live"
        assert [m.rank for m in got] == sorted({m.rank for m in got}), "unsorted or repeated"
        for row, m in zip(rows, got, strict=True):
            assert (row.body, row.key, row.attempt) == (m.body, m.key, m.spent + 1)
            assert row.lapses == m.lapses + bool(m.receipt)
            assert m.due <= self.now and matches(m) and not self.doomed(m), f"{m} was delivered"
            assert not self.held(m), f"{m} belongs to another transaction"
        for key in {m.key for m in got if m.key}:
            run = [m for m in got if m.key == key]
            assert run == self.lines()[key][: min(len(run), per_key)], f"{run} is out of turn"
            assert not self.other_leases_on_key(run[0], None), f"key {key} has two holders"
            assert not any(key in rival.holds_keys for rival in self.rivals), f"key {key} is held"

        if fewest or got:
            self.check_nothing_was_passed_over(got, max(fewest, len(got)), matches, died)
        self.work.deliveries += [self.now] * len(got)
        return got

    def waits_for_lapse(self, message, reached):
        """One that was parked behind a younger message's lease is not back until, after the lapse,
        a receive has reached that message."""
        return self.may_be_parked(message) and any(
            m.key == message.key and m.id > message.id and m.receipt and not reached(m)
            for m in self.all()
        )

    def check_nothing_was_passed_over(self, got, wanted, matches, died):
        taken = {m.id for m in got}
        ready = self.ready()
        passed = [m for m in ready if m.id not in taken and matches(m) and not self.contended(m)]
        passed = [m for m in passed if not self.waits_for_lapse(m, matches)]
        if len(got) < wanted:
            assert not passed, f"{passed[0]} is available"
            return

        last = max(m.rank for m in ready if m.id in taken)
        freed_keys = {self.get(id).key for id in died} - {None}
        fallen_due = [m for m in self.all() if m.due <= self.now and (m.waited or m.key)]
        for m in passed:
            if self.waits_for_lapse(m, lambda lapsed: lapsed.priority > -last[0]):
                continue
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
            m = self.get(row.id)
            counts = {"attempt": row.attempt, "lapses": row.lapses, "deliveries": m.deliveries + 1}
            terms = {"receipt": row.receipt, "due": self.now + lease, "call": call}
            self.put(m, **counts, **terms, waited=True, excused=False)
            if m.key:
                self.work.may_hold_keys.add(m.key)

    def guard(self, message, alone):
        """Apply the rule for crashing messages to one that was just leased. Returns its status."""
        last = message.attempt >= self.options.max_attempts
        if message.lapses >= (1 if last else 2):
            if alone:
                return "suspect"
            self.release(message, 0)
            return "spared"
        if last and self.options.max_attempts > 1:
            self.excuse(message)
        return None

    # Settling

    def current(self, id, receipt, verb):
        """The message, if this receipt may settle it. A late ack also holds for one that died."""
        m = self.get(id)
        places = ("live", "dead") if verb == "ack" else ("live",)
        return m if m and m.receipt == receipt and m.place in places else None

    def leave(self, message, place, window=True):
        claim = self.claim(message.dedupe)
        self.put(message, place=place, dedupe=None)
        self.pass_turn(message.key)
        if claim and claim.id == message.id:
            until = self.now + (self.options.dedupe_window if window else 0)
            self.work.claims[message.dedupe] = Claim(message.id, until, live=False)

    def bury(self, message):
        self.leave(replace(message, lapses=message.lapses + bool(message.receipt)), "dead")

    def ack(self, message, _=None):
        self.leave(message, "archived" if self.options.archive else "gone")

    def give_back(self, message, delay, attempt):
        due = self.due(delay, message.expires_at)
        self.put(message, receipt=None, due=due, attempt=attempt, excused=False)
        self.pass_turn(message.key)

    def retry(self, message, delay):
        if message.attempt >= self.options.max_attempts:
            self.reject(message)
        else:
            self.give_back(message, delay, message.attempt)

    def release(self, message, delay):
        self.give_back(message, delay, message.attempt - 1)

    def reject(self, message, _=None):
        self.bury(replace(message, receipt=None))

    def may_have_lost_key(self, message):
        return not self.leased(message) and self.may_be_parked(message)

    def extend(self, message, lease, done):
        """A lapsed lease has lost its share of max_leased, and may have lost its key."""
        if self.options.max_leased:
            assert done == self.leased(message), f"{message} and its share"
        assert done or self.options.max_leased or self.may_have_lost_key(message), "refused"
        if done:
            assert not self.other_leases_on_key(message, message.call), "the key has two holders"
            self.put(message, due=self.now + lease)
        else:
            self.work.may_hold.add(message.id)

    def hold(self, message):
        self.work.holds.add(message.id)
        if message.key and not self.may_have_lost_key(message):
            self.work.holds_keys.add(message.key)

    def excuse(self, message):
        self.put(message, excused=True)

    def redrive(self, message):
        fresh = {"attempt": 0, "receipt": None, "expires_at": None, "due": self.now}
        self.put(message, place="live", waited=True, excused=False, **fresh)
        self.pass_turn(message.key)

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

    def keep_up(self, died):
        """Check what upkeep buried. It also holds the keys that it finds empty."""
        overdue = [m for m in self.all() if self.expired(m) and not self.leased(m)]
        assert died <= {m.id for m in overdue if not self.held(m)}, "buried too soon"
        assert died >= {m.id for m in overdue if not self.may_be_held(m)}, "not buried"
        for id in sorted(died):
            self.bury(self.get(id))
        self.work.keeping_up = True
        self.work.may_hold_keys |= self.queue.keys - {m.key for m in self.all()}
