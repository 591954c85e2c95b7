"""The engine against the model, with interleaved transactions on several connections.

TRUNKLINE_EXAMPLES=2000 makes a longer search, from a new seed.
"""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test
from psycopg.types.json import Json, Jsonb

from tests.sql.clock import HOUR, SECOND, Clock
from tests.sql.machine import AUTOCOMMIT, STEP, Machine, one_of
from tests.sql.model import View
from tests.sql.model_state import Options, Schedule

MINUTE = 60 * SECOND
CRONS = {5 * MINUTE: "*/5 * * * *", 12 * MINUTE: "*/12 * * * *", HOUR: "@hourly"}

sessions = one_of(0, 0, 1, 2, 3)
queues = one_of(0, 0, 0, 0, 0, 1)
durations = one_of(0, 20 * SECOND, HOUR)
keys = one_of(None, "a", "a", "b")
dedupes = one_of(None, "x", "y")
outcomes = one_of("ack", "retry", "release", "reject")
picks = st.lists(st.integers(0, 7), min_size=1, max_size=3)
send_options = st.just({}) | st.fixed_dictionaries(
    {}, optional={"delay": durations, "priority": one_of(1, -2, 2), "ttl": durations}
)
schedules = st.builds(
    Schedule,
    period=one_of(*CRONS),
    missed=one_of("all", "latest", "none"),
    body=one_of({"third": 0}, {"third": 1}),
    options=one_of({}, {"key": "a"}, {"priority": 1, "ttl": 20 * SECOND}),
)


def pick(items, positions):
    """Items counted from the newest."""
    return list({n % len(items): items[-1 - n % len(items)] for n in positions if items}.values())


def milliseconds(time):
    """What the test's clock reads at this time."""
    return time and (time - datetime(2100, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


class Engine(Machine):
    """Each rule makes calls, and checks what they return against the model."""

    # Sending

    @rule(session=sessions, queue=queues, key=keys, options=send_options)
    def send(self, session, queue, key, options):
        self.send_once(session, queue, key, options, None, False)

    @rule(
        session=sessions,
        queue=queues,
        key=keys,
        options=send_options,
        dedupe=one_of("x", "y"),
        replace=st.booleans(),
    )
    def send_once(self, session, queue, key, options, dedupe, replace):
        with self.step(session, queue) as (view, name):
            if not view.send_must_wait(dedupe, replace):
                body, options = next(self.bodies), {"key": key, "dedupe": dedupe, **options}
                [id] = self.values(session, "send", name, Json(body), replace=replace, **options)
                view.send(id, body, replacing=replace, **options)

    @rule(
        session=sessions,
        queue=queues,
        parts=st.lists(st.tuples(keys, dedupes), min_size=1, max_size=5),
        given=one_of((), ("keys",), ("keys",), ("keys", "dedupes")),
        options=send_options,
    )
    def send_batch(self, session, queue, parts, given, options):
        with self.step(session, queue) as (view, name):
            columns = {column: [part[n] for part in parts] for n, column in enumerate(given)}
            if any(map(view.send_must_wait, columns.get("dedupes", []))):
                return
            bodies = [next(self.bodies) for _ in parts]
            sent = self.values(
                session, "send_batch", name, list(map(Json, bodies)), **columns, **options
            )
            firsts = {}
            for id, body, part in zip(sent, bodies, parts, strict=True):
                own = dict(zip(("key", "dedupe"), part[: len(given)], strict=False))
                if own.get("dedupe") and own["dedupe"] in firsts:
                    assert id == firsts[own["dedupe"]]
                else:
                    firsts[own.get("dedupe")] = id
                    view.send(id, body, **own, **options)
            if "dedupes" not in given:
                view.park_followers(sent)

    @rule(session=sessions, words=one_of("", ".x", ".x.y"), key=keys, options=send_options)
    def publish(self, session, words, key, options):
        with self.step(session, 0):
            body = next(self.bodies)
            copies = self.call(
                session, "publish", self.topic + words, Json(body), key=key, **options
            )
            matching = self.queues if words == ".x" else self.queues[:1]
            assert [copy.queue for copy in copies] == [queue.name for queue in matching]
            for copy, queue in zip(copies, matching, strict=True):
                View(queue, session).send(copy.id, body, key=key, **options)

    @rule(session=sessions, receiver=sessions, lease=durations, kept=one_of(0, 0, 2))
    def traffic(self, session, receiver, lease, kept):
        """Enough ids go by for the watermark to rise."""
        with self.step(session, 0) as (view, name):
            body = next(self.bodies)
            sent = self.values(session, "send_batch", name, [Json(body)] * 410)
            assert len(self.values(session, "cancel_batch", name, sent[kept:])) == 410 - kept
            for id in sent[:kept]:
                view.send(id, body)
        self.receive(receiver, 0, 3, lease, 0)

    @rule(session=sessions, lease=durations, kept=one_of(0, 2))
    def burst(self, session, lease, kept):
        with self.step(AUTOCOMMIT, 0) as (view, name):
            limited = view.options.max_leased or view.options.rate_limit
            if view.queue.paused or limited or len(view.all()) > 100:
                return
            body = next(self.bodies)
            for id in self.values(AUTOCOMMIT, "send_batch", name, [Json(body)] * 410):
                view.send(id, body)
        rows = self.take(session, 0, 1000, lease=lease)
        self.apply(session, 0, "ack", [(r.id, r.receipt) for r in rows if r.body == body][kept:], 0)

    @rule(session=sessions, queue=queues, to=queues, skipped=one_of(0, 1), wanted=one_of(1, 5))
    def replay(self, session, queue, to, skipped, wanted):
        with self.step(session, queue) as (view, name):
            archive, receiver = view.all("archived"), View(self.queues[to], session)
            after = max((m.id for m in archive[:skipped]), default=0)
            page = archive[skipped:][:wanted]
            [done] = self.call(session, "replay", name, receiver.queue.name, after, wanted)
            assert (done.replayed, done.last_id) == (len(page), page[-1].id if page else after)
            copies = self.arrivals(session, receiver)
            for row, m in zip(copies, page, strict=True):
                assert (row.body, row.key, row.priority) == (m.body, m.key, m.priority)
                receiver.send(row.id, m.body, key=m.key, priority=m.priority)
            receiver.park_followers(row.id for row in copies)

    # Schedules

    @rule(session=sessions, queue=queues, suffix=one_of("s", "s", "t"), new=schedules)
    def schedule(self, session, queue, suffix, new):
        with self.step(session, queue) as (view, queue_name):
            name = queue_name + suffix
            old = view.schedules().get(name)
            if old == new or not view.schedule_is_changing(name):  # a repeat never waits
                what = (name, queue_name, CRONS[new.period], Json(new.body))
                created = self.values(session, "schedule", *what, missed=new.missed, **new.options)
                assert created == [old is None]
                view.schedule(name, new)

    @rule(session=sessions, queue=queues, suffix=one_of("s", "t"))
    def unschedule(self, session, queue, suffix):
        with self.step(session, queue) as (view, queue_name):
            name = queue_name + suffix
            exists = name in view.schedules()
            if not (exists and view.schedule_is_changing(name)):
                assert self.values(session, "unschedule", name) == [exists]
                if exists:
                    view.work.schedules[name] = None

    @rule(callers=st.lists(sessions, min_size=1, max_size=2), after=one_of(0, 5 * MINUTE, HOUR))
    def upkeep(self, callers, after):
        self.clock.advance(after)
        for session in callers:
            with self.step(session, 0) as (first, _):
                done = dict(self.call(session, "upkeep", select="task, done"))
                assert bool(done) != any(rival.keeping_up for rival in first.rivals)
                if done:
                    sent = [self.check_upkeep(session, View(q, session)) for q in self.queues]
                    assert done["scheduled messages"] == sum(sent)

    def check_upkeep(self, session, view):
        """Each due tick was sent once, and in order. Returns how many."""
        ticks = []
        for row in self.arrivals(session, view):
            name, tick = row.headers["schedule"]["name"], row.headers["schedule"]["tick"]
            ticks.append((name, milliseconds(datetime.fromisoformat(tick))))
            schedule = view.schedules()[name]
            view.send(row.id, schedule.body, **schedule.options)
        assert sorted(ticks, key=lambda sent: sent[0]) == view.run_schedules()
        view.keep_up(self.deaths(session, view))
        return len(ticks)

    # Receiving

    def check_taken(self, session, view, rows, wanted, *how):
        if len(rows) < wanted:
            assert self.values(session, "cut_short", view.queue.name) == [False]
        return view.take(rows, self.deaths(session, view), wanted, *how)

    def take(self, session, queue, wanted, function="receive", third=None, **options):
        with self.step(session, queue) as (view, name):
            if third is not None:
                options["body_contains"] = Jsonb({"third": third})
            rows = self.call(session, function, name, wanted, **options)
            how = options.get("per_key", 1), lambda m: third in (None, m.body["third"])
            got = self.check_taken(session, view, rows, wanted, *how)
            if function == "pop":
                for message in got:
                    view.ack(message)
            else:
                view.lease(rows, options["lease"])
                self.deliveries[queue] += [(row.id, row.receipt) for row in rows[:6]]
            return rows

    @rule(
        session=sessions,
        queue=queues,
        wanted=one_of(1, 2, 10),
        lease=durations,
        after=one_of(0, 0, 11 * SECOND),
    )
    def receive(self, session, queue, wanted, lease, after):
        self.clock.advance(after)
        self.take(session, queue, wanted, lease=lease)

    @rule(
        session=sessions,
        wanted=one_of(2, 3, 10),
        lease=durations,
        per_key=one_of(1, 2, 5),
        interleave=st.booleans(),
        third=one_of(None, None, 0, 1),
    )
    def receive_runs_and_matches(self, session, wanted, **options):
        self.take(session, 0, wanted, **options)

    @rule(session=sessions, queue=queues, wanted=one_of(1, 10))
    def pop(self, session, queue, wanted):
        self.take(session, queue, wanted, "pop")

    @rule(
        session=sessions,
        queue=queues,
        chosen=picks,
        outcomes=st.none() | st.lists(outcomes, min_size=3, max_size=3),
        delay=durations,
        wanted=one_of(1, 2, 10, 0),
        lease=durations,
        alone=one_of(None, False, True),
    )
    def exchange(self, session, queue, chosen, outcomes, delay, wanted, lease, alone):
        """With `alone` given, it is exchange_guarded."""
        with self.step(session, queue) as (view, name):
            given = list(
                zip(pick(self.deliveries[queue], chosen), outcomes or ["ack"] * 3, strict=False)
            )
            current = [(m, verb) for d, verb in given if (m := view.current(*d, verb))]
            if any(view.may_be_held(m) for m, _ in current):
                given = current = []
            ids, receipts = ([d[n] for d, _ in given] for n in (0, 1))
            options = {} if alone is None else {"alone": alone}
            if outcomes:
                options["outcomes"] = [verb for _, verb in given]
                options["delays"] = [timedelta(milliseconds=delay)] * len(given)
            function = "exchange" if alone is None else "exchange_guarded"
            rows = self.call(session, function, name, ids, receipts, wanted, lease=lease, **options)

            stale = set(ids) - {m.id for m, _ in current}
            reports, rows = rows[: len(stale)], rows[len(stale) :]
            assert {(row.id, row.receipt) for row in reports} == {(id, None) for id in stale}
            for message, verb in current:
                getattr(view, verb)(message, delay)
            self.check_taken(session, view, rows, wanted)
            view.lease(rows, lease)
            self.deliveries[queue] += [(row.id, row.receipt) for row in rows[:6]]
            if alone is not None:
                statuses = [view.guard(view.get(row.id), alone) for row in rows]
                assert [row.status for row in reports + rows] == ["stale"] * len(stale) + statuses

    @rule(session=sessions, queue=queues, crashes=one_of(1, 2), alone=st.booleans())
    def crash(self, session, queue, crashes, alone):
        """Leases lapse at once, as if each consumer died."""
        for _ in range(crashes + 1):
            self.exchange(session, queue, [], None, 0, 2, 0, alone)

    # Settling and removing

    def apply(self, session, queue, verb, deliveries, duration):
        with self.step(session, queue) as (view, name):
            current = [m for d in deliveries if (m := view.current(*d, verb))]
            if not deliveries or any(map(view.may_be_held, current)):
                return
            option = {"extend": "lease", "retry": "delay", "release": "delay"}.get(verb)
            options = {option: duration} if option else {}
            if len(deliveries) == 1:
                [done] = self.values(session, verb, name, *deliveries[0], **options)
                changed = [deliveries[0][0]] * done
            else:
                columns = map(list, zip(*deliveries, strict=True))
                changed = self.values(session, f"{verb}_batch", name, *columns, **options)
            if verb == "extend":
                for message in current:
                    view.extend(message, duration, message.id in changed)
                assert sorted(changed) == sorted(m.id for m in current if m.id in changed)
                return
            assert sorted(changed) == sorted(m.id for m in current)
            for message in current:
                getattr(view, verb)(message, duration)

    @rule(session=sessions, queue=queues, chosen=picks)
    def ack(self, session, queue, chosen):
        self.apply(session, queue, "ack", pick(self.deliveries[queue], chosen), 0)

    @rule(
        session=sessions,
        queue=queues,
        verb=one_of("retry", "release", "extend", "reject"),
        chosen=picks,
        duration=durations,
    )
    def settle(self, session, queue, verb, chosen, duration):
        self.apply(session, queue, verb, pick(self.deliveries[queue], chosen), duration)

    @rule(
        session=sessions,
        queue=queues,
        verb=one_of("hold", "excuse"),
        position=one_of(0, 0, 1, 2),
        then=one_of(None, 0, 21 * SECOND),
    )
    def hold_or_excuse(self, session, queue, verb, position, then):
        with self.step(session, queue) as (view, name):
            for delivery in pick(self.deliveries[queue], [position]):
                message = view.current(*delivery, verb)
                if not (message and view.may_be_held(message)):
                    assert self.values(session, verb, name, *delivery) == [bool(message)]
                    if message:
                        getattr(view, verb)(message)
        if then is not None:
            self.receive(AUTOCOMMIT, queue, 10, 20 * SECOND, then)

    @rule(session=sessions, chosen=picks, lease=durations, verb=one_of("ack", "retry"))
    def settle_and_receive(self, session, chosen, lease, verb):
        self.apply(session, 0, verb, pick(self.deliveries[0], chosen), 0)
        self.take(session, 0, 1, lease=lease)

    @rule(session=sessions, queue=queues, chosen=picks, how=one_of("cancel", "archive", "purge"))
    def remove(self, session, queue, chosen, how):
        with self.step(session, queue) as (view, name):
            messages = view.all() if how == "purge" else pick(view.all(), chosen)
            if not messages or any(map(view.may_be_held, messages)):
                return
            if how == "purge":
                forgotten = {m.dedupe for m in messages if m.dedupe}
                if any(view.claim_is_changing(d) or view.twin_is_open(d) for d in forgotten):
                    return
                view.work.dedupes_sent |= forgotten
                assert self.values(session, "purge", name) == [len(messages)]
            else:
                ids = [m.id for m in messages]
                gone = self.values(session, "cancel_batch", name, ids, archive=how == "archive")
                assert sorted(gone) == sorted(ids)
            for m in messages:
                view.leave(m, "archived" if how == "archive" else "gone", window=how != "purge")

    @rule(session=sessions, chosen=picks, verb=one_of("redrive", "redrive", "purge_dead_letters"))
    def clear_dead_letters(self, session, chosen, verb):
        with self.step(session, 0) as (view, name):
            letters = pick([m for m in view.all("dead") if not view.held(m)], chosen)
            assert self.values(session, verb, name, [m.id for m in letters]) == [len(letters)]
            for letter in letters:
                if verb == "redrive":
                    view.redrive(letter)
                else:
                    view.leave(letter, "gone")

    @rule(queue=queues, pausing=one_of(False, False, False, True))
    def pause(self, queue, pausing):
        with self.step(AUTOCOMMIT, queue) as (view, name):
            changed = self.values(AUTOCOMMIT, "pause" if pausing else "resume", name)
            assert changed == [view.queue.paused != pausing]
            view.queue.paused = pausing

    # Looking

    @rule(session=sessions, queue=queues)
    def look(self, session, queue):
        with self.step(session, queue) as (view, name):
            states = view.states()
            page = (name, 0, 10000)
            assert self.call(session, "peek", *page, select="id, state, attempt, body") == states
            for function, place in (("dead_letters", "dead"), ("archived", "archived")):
                stored = self.call(session, function, *page, select="id, body")
                assert stored == [(m.id, m.body) for m in view.all(place)]
            [stats] = self.call(session, "stats", name, select="ready, delayed, leased, blocked")
            assert Counter(stats._asdict()) == Counter(state for _, state, *_ in states)
            assert [
                (s.name, milliseconds(s.next_tick), milliseconds(s.last_tick), s.error)
                for s in self.call(session, "list_schedules", name)
            ] == [(n, s.next_tick, s.last_tick, None) for n, s in view.schedules().items()]

    def teardown(self):
        try:
            if self.sound:
                self.drain()
        finally:
            for session in self.savepoints:
                self.connections[session].rollback()
            for queue in self.queues:  # or upkeep would work on them in every later example
                self.call(AUTOCOMMIT, "drop_queue", queue.name)

    def drain(self):
        """With no transaction open, each message comes out or waits behind a dead letter."""
        for session in list(self.savepoints):
            self.end(session, "commit")
        self.upkeep([AUTOCOMMIT], 0)
        for queue in range(len(self.queues)):
            self.pause(queue, False)
            self.look(AUTOCOMMIT, queue)
        for time in (0, 21 * SECOND, 2 * HOUR):
            self.clock.advance(time)
            for n, queue in enumerate(self.queues):
                while True:
                    if queue.options.rate_limit:
                        self.clock.advance(queue.options.rate_period)
                    if not self.take(AUTOCOMMIT, n, 1000, "pop"):
                        break
        for queue in self.queues:
            assert View(queue, AUTOCOMMIT).ready() == []


@pytest.mark.timeout(600)
def test_the_engine_keeps_the_contract(connect):
    connections = [connect() for _ in range(4)]
    clock = Clock(connections[AUTOCOMMIT])
    # These histories are short, so let every other message give its key a watermark.
    connections[AUTOCOMMIT].run("""
        create or replace function trunkline._is_milestone(id bigint) returns boolean
        language sql immutable as 'select id % 2 = 0'""")
    for connection in connections:
        connection.run("set lock_timeout = '2s'")
    examples = os.environ.get("TRUNKLINE_EXAMPLES")
    run_state_machine_as_test(
        lambda: Engine(connections, clock),
        settings=settings(
            max_examples=int(examples or 170),
            stateful_step_count=60,
            derandomize=not examples,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_the_edges_of_the_limits(connect):
    """The search seldom meets the end of a rate window, or a held lease on a full queue."""
    connections = [connect() for _ in range(2)]
    engine = Engine(connections, Clock(connections[AUTOCOMMIT]))
    engine.create((Options(5, rate_limit=1, rate_period=4 * STEP), Options(5, max_leased=1)))
    for queue in (0, 0, 1, 1):
        engine.send(AUTOCOMMIT, queue, None, {})
    assert [len(engine.take(AUTOCOMMIT, 0, 2, lease=HOUR)) for _ in range(5)] == [1, 0, 0, 0, 1]
    engine.take(AUTOCOMMIT, 1, 2, lease=0)
    engine.hold_or_excuse(1, 1, "hold", 0, None)
    assert engine.take(AUTOCOMMIT, 1, 2, lease=HOUR) == []
    engine.teardown()
