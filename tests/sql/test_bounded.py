"""No call does more because a pile is larger: its worst costs the same at a million as at a tenth.

A pile is a generator. It yields the name of each state that it puts the queue in, so that several
share the cost of building it. With the name comes a query for the housekeeping that is left,
if there is any.
"""

from collections import Counter
from datetime import timedelta

import pytest

from tests.sql.clock import HOUR, SECOND
from tests.sql.piles import DAY, SIZES, Rig, assert_flat
from trunkline import schema

RECEIVE = "select body::text from trunkline.receive('q', 10, lease => '1 year')"
WAIT = "select ready_in from trunkline.prepare_wait('{q}')"
UPKEEP = "select done, more from trunkline.upkeep(2000) where task = 'expired messages'"
TTL = DAY / SECOND

IN_A_LANE = "select count(*) from trunkline.message where lane is not null and attempt = 0"
DOOMED = "select count(*) from trunkline.message where expires_at is not null"
LAPSED = "select count(*) from trunkline.message where leased_until < public.test_clock()"
RANGES = "select count(*) from trunkline.lease_range where due < public.test_clock()"
RECHECKS = "select coalesce(sum(cardinality(keys)), 0) from trunkline.recheck"
LETTERS = """select count(*) from trunkline.dead_letter
             where id > (select min(letters_after) from trunkline.recheck)"""
OUT_OF_REACH = """select greatest(0, trunkline._next_id(q) - w.from_id - trunkline._reach() - 10)
                  from trunkline.queue q, trunkline._watermark(q) w"""
LANE_OUT_OF_REACH = """
    select greatest(0, count(*) - trunkline._reach() - 10)
    from trunkline.queue q, trunkline._watermark(q) w, trunkline.message m
    where (m.due, m.id) >= (trunkline._lane_time(w, m.lane), trunkline._lane_id(w, m.lane))"""


@pytest.fixture
def rig(sql, connect):
    return Rig(sql, connect)


def one_key(rig, size):
    rig.client.send("q", "held", key="busy")
    rig.client.receive("q", lease=100 * TTL)
    rig.sends(size, key="busy", ttl=TTL)
    yield "sends on a held key", IN_A_LANE + " and key = 'busy'"
    rig.clock.advance(2 * DAY)
    yield "expired on one key", DOOMED


def one_batch(rig, size):
    rig.batch(size, key="busy", ttl=TTL)
    rig.clock.advance(2 * DAY)
    yield "expired and parked", DOOMED


def many_keys(rig, size):
    rig.sends(size, apart=0, many_keys=True, ttl=TTL)
    rig.clock.advance(2 * DAY)
    yield "expired on many keys", DOOMED
    rig.client.purge("q")
    yield "rechecks after a purge", RECHECKS


def blocking_letters(rig, size):
    rig.configure("dead_letters_block_key => true")
    rig.letters(size)
    rig.configure("dead_letters_block_key => false")
    yield "letters that no longer block", LETTERS


def late_commit(rig, size):
    late = rig.connect().begin()
    late.client.send("q", "late")
    rig.leases(size, apart=0)
    rig.raise_watermark()
    late.commit()
    yield "leases after a late commit", OUT_OF_REACH


def leases(rig, size):
    rig.leases(size)
    rig.raise_watermark()
    rig.clock.advance(2 * DAY)
    yield "lapsed", None
    rig.configure("max_attempts => 1")
    yield "exhausted", LAPSED
    rig.sql.run("delete from trunkline.message where body::text = '0'")  # as late acks would
    yield "spent lease ranges", RANGES


def locked(rig, size, left=OUT_OF_REACH, **options):
    rig.sends(size, **options)
    holder = rig.connect().begin()
    holder.run("select count(*) from (select from trunkline.message for update) m")
    yield "locked rows", left
    holder.rollback()


def locked_in_a_lane(rig, size):
    yield from locked(rig, size, LANE_OUT_OF_REACH, apart=0, priority=1)


def worst_receive(rig, calls=3):
    """Returns the worst cost of a few receives, each of which is filled."""
    results = [rig.meter(RECEIVE) for _ in range(calls)]
    assert [len(rows) for _, rows in results] == [10] * calls
    assert not rig.cut_short()
    return max(cost for cost, _ in results)


def meet(rig, left, calls=3):
    """Returns the worst costs of the first few calls."""
    if left is None:
        return {"receive": worst_receive(rig), "prepare_wait": rig.meter(WAIT)[0]}
    worst, remaining = Counter(), [rig.sql.value(left)]
    for _ in range(calls):
        worst |= {"receive": rig.meter(RECEIVE)[0]}
        cost, [(ready_in,)] = rig.meter(WAIT)
        worst |= {"prepare_wait": cost}
        remaining.append(rig.sql.value(left))
        if remaining[-1] == 0:
            break
        assert rig.cut_short()
        assert ready_in == timedelta(0)
    assert remaining == sorted(remaining, reverse=True)
    assert remaining[-1] < remaining[0]
    if left == DOOMED:
        cost, [(done, more)] = rig.meter(UPKEEP)
        assert (done, more) == (2000, True)
        assert rig.sql.value(left) == remaining[-1] - done
        worst |= {"upkeep": cost}
    return worst


PILES = [one_key, one_batch, many_keys, blocking_letters, late_commit, locked, locked_in_a_lane]


@pytest.mark.parametrize("pile", [*PILES, leases])
@pytest.mark.timeout(600)
def test_the_worst_call_does_not_follow_the_pile(rig, pile):
    def scene(size):
        return {
            (state, call): cost
            for state, left in pile(rig, size)
            for call, cost in meet(rig, left).items()
        }

    assert_flat(*rig.at_each(SIZES, scene))


def get_through(rig, left):
    """Receives for as long as it is told to ask again, and returns the worst cost."""
    rig.client.send("q", "unrelated", priority=-1)
    worst, bodies = 0, []
    for _ in range(500):
        cost, rows = rig.meter(RECEIVE)
        worst = max(worst, cost)
        bodies += [row.body for row in rows]
        if not rig.cut_short():
            break
        assert rig.sql.column(WAIT) == [timedelta(0)]
    assert not rig.cut_short()
    assert rig.sql.value(left) == 0
    assert bodies.count('"unrelated"') == 1
    return worst


@pytest.mark.parametrize(
    ("pile", "skipped"),
    [(pile, 0) for pile in PILES] + [(one_key, 1), (many_keys, 1), (leases, 1), (leases, 2)],
)
def test_calls_get_through_a_pile_and_the_last_costs_as_the_first(rig, pile, skipped):
    """The budgets are scaled down, so that a small pile takes many calls."""
    rig.scale(row_budget=200, reach=400)

    def scene(size):
        states = pile(rig, size)
        for _ in range(skipped + 1):
            state, left = next(states)
        assert rig.sql.value(left) > 0
        worst = get_through(rig, left)
        list(states)
        return {state: worst}

    assert_flat(*rig.at_each((1_500, 6_000), scene))


def test_a_due_time_that_all_share_is_not_read_from_its_start(rig):
    def scene(size):
        rig.batch(size, delay=1)
        rig.clock.advance(2 * SECOND)
        costs = {"first": worst_receive(rig)}
        pin = rig.connect().begin("repeatable read")
        pin.run("select 1")
        rig.sql.run("delete from trunkline.message where id < %s", size - 100)  # as pops would
        rig.raise_watermark()
        costs["last"] = worst_receive(rig)
        pin.rollback()
        return costs

    assert_flat(*rig.at_each(SIZES, scene))


def test_the_admissions_from_before_an_idle_spell_go_a_budget_at_a_time(rig):
    def scene(size):
        rig.admissions(size)
        rig.clock.advance(2 * HOUR)
        rig.sends(30)
        worst = worst_receive(rig)
        pruned = size + 1 + 3 - rig.sql.value("select count(*) from trunkline.admission")
        assert pruned == 3 * rig.sql.value("select trunkline._row_budget()")
        return {"receive": worst}

    assert_flat(*rig.at_each(SIZES, scene))


def cycle(rig, **options):
    """Returns the worst cost of a message's pop and the wait after it, over some minutes."""
    worst = 0
    for _ in range(12):
        rig.clock.advance(25 * SECOND)
        sent = rig.client.send("q", 0, **options)
        cost, rows = rig.meter("select id from trunkline.pop('q')")
        assert rows == [(sent,)]
        worst = max(worst, cost, rig.meter(WAIT)[0])
    return worst


def pass_through(rig, size):
    """Leaves the dead rows of that many messages, in the express lane and both of priority 0."""
    first = rig.sql.value("select trunkline._next_id(q) from trunkline.queue q")
    rig.sends(size // 3)
    rig.sends(size // 3, key="gone")
    rig.sends(size // 3, delay=0.001)
    rig.clock.advance(SECOND)
    rig.sql.run("delete from trunkline.message where id >= %s", first)  # as pops would
    rig.raise_watermark()


def test_no_call_sweeps_the_dead_rows_that_open_transactions_pin(rig):
    """Both keyed messages have a set of transactions for their xmax, and not one."""

    def scene(size):
        reader, popper, holder, sender = (rig.connect() for _ in range(4))
        reader.begin("repeatable read").run("select 1")
        rig.client.send("q", 0, key="held")
        [held] = rig.client.receive("q", lease=1)
        assert holder.begin().value("select trunkline.hold('q', %s, %s)", held.id, held.receipt)
        holder.run("savepoint s")
        assert holder.value("select trunkline.ack('q', %s, %s)", held.id, held.receipt)
        rig.client.send("q", 0, key="popped")
        assert popper.begin().client.pop("q")
        late = sender.begin().client.send("q", "late")
        rig.clock.advance(2 * SECOND)
        pass_through(rig, size)
        costs = {"express": cycle(rig), "timed": cycle(rig, priority=1), "key": cycle(rig, key="k")}

        # The calls after a late commit pass over the dead rows, but only once.
        sender.commit()
        assert [message.id for message in rig.client.pop("q", 10)] == [late]
        rig.client.pop("q")
        assert not rig.cut_short()
        costs["after a late commit"] = cycle(rig)
        for session in (reader, popper, holder):
            session.rollback()
        return costs

    assert_flat(*rig.at_each(SIZES, scene))


def test_pgmq_reads_are_bounded(sql, connect, dsn):
    reads = ["read('q', 30, 10)", "pop('q', 10)"]
    grouped = [f"read_grouped{kind}('q', 30, 10)" for kind in ("", "_rr", "_head")]

    def scene(size):
        rig.sends(size, key="_default_fifo_group", ttl=TTL)
        rig.clock.advance(2 * DAY)
        costs, left = {}, size
        for is_grouped, calls in ((False, reads), (True, reads + grouped)):
            # As its first grouped read would have, when it was empty.
            rig.sql.run("update trunkline.queue set grouped = %s", is_grouped)
            for call in calls:
                rig.raise_watermark()
                assert not rig.cut_short()
                costs[is_grouped, call], rows = rig.meter(f"select * from pgmq.{call}")
                assert rows == []
                assert left > (left := rig.sql.value(DOOMED))
                assert rig.cut_short()
        return costs

    schema.install(dsn, pgmq=True)
    rig = Rig(sql, connect)
    assert_flat(*rig.at_each(SIZES, scene))


@pytest.mark.parametrize(
    ("read", "grouped"),
    [("read", False), ("read", True), ("read_grouped", False), ("read_grouped_rr", True)],
)
def test_a_pgmq_poll_asks_again_at_once_until_it_is_through(sql, dsn, read, grouped):
    """One pause would outlast the statement's timeout."""
    schema.install(dsn, pgmq=True)
    if grouped:
        sql.run("select pgmq.create_fifo_index('q')")
    for _ in range(2):
        sql.client.send_batch("q", [0] * 7000, ttl=0)
    sql.run("""select pgmq.send('q', '"unrelated"')""")
    sql.run("set statement_timeout = '20s'")
    poll = f"select message from pgmq.{read}_with_poll('q', 30, 1, 600, 600000)"
    assert sql.column(poll) == ["unrelated"]
    assert not sql.value("select trunkline.cut_short('q')")


def test_a_grouped_poll_asks_again_at_once_while_it_gives_messages_their_groups(sql, dsn):
    schema.install(dsn, pgmq=True)
    sql.run("select pgmq.create_fifo_index('q'), pgmq.send('q', '0')")
    assert len(sql.rows("select pgmq.read_grouped('q', 600, 1)")) == 1
    for _ in range(2):
        sql.client.send_batch("q", [0] * 5500, priority=1)
    sql.run("""select pgmq.send('q', '"unrelated"', '{"x-pgmq-group": "other"}'::jsonb)""")
    sql.run("set statement_timeout = '20s'")
    poll = "select message from pgmq.read_grouped_with_poll('q', 30, 1, 600, 600000)"
    assert sql.column(poll) == ["unrelated"]


def send_one(**options):
    return lambda client, n: client.send("q", 0, **options)


def lease_one(client, n):
    client.send("q", 0)
    client.receive("q", lease=TTL)


def reject_one(client, n):
    client.send("q", 0, key=f"{n:07}")
    client.reject(*client.receive("q"))


def send_all(client, n):
    if n == 0:
        client.send_batch("q", [0] * 5, key="k", ttl=9)


@pytest.mark.parametrize(
    ("table", "copied", "call", "apart"),
    [
        ("message", lambda rig: rig.sends(5), send_one(), 1),
        ("message", lambda rig: rig.sends(5, key="k", ttl=9), send_one(key="k", ttl=9), 1),
        ("message", lambda rig: rig.batch(5, key="k", ttl=9), send_all, 0),
        ("message", lambda rig: rig.leases(5), lease_one, 1),
        ("dead_letter", lambda rig: rig.letters(5), reject_one, 0),
    ],
    ids=["express", "keyed", "batch", "leased", "letters"],
)
def test_a_copied_pile_is_what_the_calls_make(rig, table, copied, call, apart):
    def rows(build):
        rig.reset()
        rig.clock.advance(1000 * HOUR - rig.clock.now)
        build(rig)
        row = "to_jsonb(t) - 'queue_id'"
        return rig.sql.column(f"select {row} from trunkline.{table} t order by id")

    def called(rig):
        for n in range(5):
            call(rig.client, n)
            rig.clock.advance(apart)

    expected = rows(called)
    assert len(expected) == 5
    assert rows(copied) == expected
