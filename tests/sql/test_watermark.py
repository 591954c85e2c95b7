"""Whatever the watermark passes must still be delivered."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sql.clock import HOUR, SECOND, Clock
from tests.support import ids, wait_for

lanes = pytest.mark.parametrize(
    "options", [{}, {"priority": 1}, {"key": "k"}], ids=["express", "timed", "keyed"]
)


@pytest.fixture
def clock(sql):
    return Clock(sql)


def traffic(sql, clock, queue="q"):
    """Pass enough ids and time that the next receive raises the watermark."""
    sql.client.cancel_batch(queue, sql.client.send_batch(queue, [0] * 450))
    clock.advance(20)


def watermark(sql):
    return sql.value(
        "select from_id from trunkline.watermark where scan = 'claim' order by serial desc limit 1"
    )


def raise_watermark(sql, clock, queue="q", times=3):
    for _ in range(times):
        traffic(sql, clock, queue)
        assert sql.client.receive(queue) == []


def drain(sql, queue="q"):
    drained = []
    while batch := sql.client.pop(queue, 1000):
        drained += ids(batch)
    return drained


@lanes
@pytest.mark.parametrize("rises_before", [0, 1])
def test_a_late_commit_is_delivered_from_below_the_watermark(
    sql, connect, clock, options, rises_before
):
    raise_watermark(sql, clock, times=rises_before)
    sender = connect().begin()
    late = sender.client.send("q", 1, **options)
    raise_watermark(sql, clock)
    assert watermark(sql) > late
    sender.commit()
    assert ids(sql.client.receive("q")) == [late]


@lanes
def test_a_send_in_a_savepoint_is_delivered_from_below_the_watermark(sql, connect, clock, options):
    sender = connect().begin()
    sender.run("savepoint s")
    late = sender.client.send("q", 1, **options)
    sender.run("release s")
    raise_watermark(sql, clock)
    sender.commit()
    assert drain(sql) == [late]


@lanes
def test_a_sender_receives_its_own_message_from_below_the_watermark(sql, connect, clock, options):
    sender = connect().begin()
    own = sender.client.send("q", 1, **options)
    raise_watermark(sql, clock)
    assert ids(sender.client.receive("q")) == [own]


@pytest.mark.parametrize("own_rise", [False, True])
def test_a_transaction_receives_what_it_holds_in_a_savepoint(sql, connect, clock, own_rise):
    def rise(connection):
        clock.advance(20)
        connection.run("""
            select trunkline._raise_watermark(q, trunkline._watermark(q)) from trunkline.queue q""")

    sql.client.send("q", 1, priority=1)
    [message] = sql.client.receive("q", lease=0)
    rise(sql)
    connect().begin().run("select pg_current_xact_id()")  # or the watermark looks for no holders
    holder = connect().begin()
    holder.run("savepoint s")
    assert holder.value("select trunkline.hold('q', %s, %s)", message.id, message.receipt)
    for _ in range(3):
        rise(holder if own_rise else sql)
    assert ids(holder.client.receive("q")) == [message.id]


def test_late_commits_are_delivered_in_whatever_order_they_come(sql, connect, clock):
    senders = []
    for _ in range(4):
        sender = connect().begin()
        senders.append((sender, sender.client.send("q", 1)))
        raise_watermark(sql, clock, times=1)
    for sender, late in (senders[n] for n in (2, 0, 3, 1)):
        sender.commit()
        assert drain(sql) == [late]
        raise_watermark(sql, clock)


@lanes
@pytest.mark.parametrize("undo", ["rollback", "rollback to s"])
@pytest.mark.parametrize("take", ["receive", "pop"])
def test_what_an_open_receiver_lets_go_is_delivered(sql, connect, clock, options, undo, take):
    sent = sql.client.send("q", 1, **options)
    receiver = connect().begin()
    if undo != "rollback":
        receiver.run("savepoint s")
    assert ids(getattr(receiver.client, take)("q")) == [sent]
    raise_watermark(sql, clock)
    receiver.run(undo)
    [message] = sql.client.receive("q")
    assert (message.id, message.attempt) == (sent, 1)


@lanes
@pytest.mark.parametrize("commit_late", [False, True])
def test_a_lease_lapses_below_the_watermark(sql, connect, clock, options, commit_late):
    sent = sql.client.send("q", 1, **options)
    receiver = connect().begin()
    receiver.client.receive("q", lease=5)
    if commit_late:
        raise_watermark(sql, clock)
    receiver.commit()
    raise_watermark(sql, clock)
    assert watermark(sql) > sent
    clock.advance(5 * SECOND)
    [message] = sql.client.receive("q")
    assert (message.id, message.attempt) == (sent, 2)


def test_leases_below_the_watermark_lapse_each_at_its_own_time(sql, clock):
    leased = {}
    for seconds in (30, 10, 40, 20):
        sql.client.send_batch("q", [1, 2, 3])
        first, *rest = sql.client.receive("q", 3, lease=seconds)
        raise_watermark(sql, clock, times=1)
        sql.client.ack(first)
        leased[seconds] = ids(rest)
    for seconds in sorted(leased):
        raise_watermark(sql, clock)
        clock.advance(10 * SECOND)
        assert drain(sql) == leased[seconds]


@pytest.mark.parametrize("settle", ["ack", "retry", "extend", "reject"])
def test_a_lease_lapses_below_the_watermark_after_its_settling_rolls_back(
    sql, connect, clock, settle
):
    sent = sql.client.send("q", 1)
    [message] = sql.client.receive("q", lease=5)
    raise_watermark(sql, clock)
    holder = connect().begin()
    getattr(holder.client, settle)(message)
    clock.advance(20)
    holder.client.receive("q")
    clock.advance(5 * SECOND)
    raise_watermark(sql, clock)
    holder.rollback()
    assert drain(sql) == [sent]


@lanes
def test_a_watermark_that_commits_late_hides_nothing(sql, connect, clock, options):
    raise_watermark(sql, clock)
    sender, raiser = connect().begin(), connect().begin()
    late = sender.client.send("q", 1, **options)
    traffic(sql, clock)
    assert raiser.client.receive("q") == []
    sender.commit()
    later = sql.client.send("q", 2, **options)
    raiser.commit()
    assert drain(sql) == [late, later]


@lanes
@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_a_receiver_with_an_old_snapshot_hides_nothing(sql, connect, clock, options, isolation):
    raise_watermark(sql, clock)
    old = connect().begin(isolation)
    old.run("select 1")
    unseen = sql.client.send("q", 1, **options)
    traffic(sql, clock)
    assert old.client.receive("q") == []
    old.commit()
    assert drain(sql) == [unseen]


def test_a_rising_watermark_does_not_fail_a_receiver_with_an_old_snapshot(sql, connect, clock):
    raise_watermark(sql, clock)
    old = connect().begin("repeatable read")
    old.run("select 1")
    raise_watermark(sql, clock)
    assert old.client.receive("q") == []


@lanes
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_prepared_transaction_may_end_below_the_watermark(sql, connect, clock, options, role):
    other = connect().begin()
    other.run("set local trunkline.notify = off")
    sent = (other if role == "sender" else sql).client.send("q", 1, **options)
    if role == "receiver":
        assert ids(other.client.receive("q")) == [sent]
    other.run("prepare transaction 'below the watermark'")
    try:
        raise_watermark(sql, clock)
    finally:
        sql.run(f"{'commit' if role == 'sender' else 'rollback'} prepared 'below the watermark'")
    assert drain(sql) == [sent]


@lanes
@pytest.mark.parametrize(
    "change",
    [
        "delete from trunkline.watermark; delete from trunkline.lease_range",
        # After a restore, the transaction ids that a row lists mean nothing.
        "update trunkline.watermark set server_start = server_start - interval '1 day', "
        "open_xids = array(select '4000000000'::xid8 from unnest(open_xids))",
    ],
    ids=["deleted", "restored"],
)
def test_the_watermark_is_only_a_cache(sql, connect, clock, options, change):
    leased = sql.client.send("q", 1)
    sql.client.receive("q", lease=5)
    sender = connect().begin()
    late = sender.client.send("q", 2, **options)
    raise_watermark(sql, clock)
    sender.commit()
    sql.run(change)
    assert drain(sql) == [late]
    raise_watermark(sql, clock)
    clock.advance(5 * SECOND)
    assert drain(sql) == [leased]


@lanes
def test_a_send_after_the_clock_is_set_back_is_delivered(sql, clock, options):
    raise_watermark(sql, clock)
    clock.advance(-HOUR)
    sent = sql.client.send("q", 1, **options)
    assert drain(sql) == [sent]


@lanes
def test_a_send_from_while_the_clock_was_back_is_delivered(sql, clock, options):
    raise_watermark(sql, clock)
    clock.advance(-HOUR)
    sent = sql.client.send("q", 1, **options)
    clock.advance(HOUR + 11 * SECOND)
    assert drain(sql) + drain(sql) == [sent]


def test_a_key_passes_on_when_its_holder_acks_and_receives_in_one_transaction(sql, connect, clock):
    sql.client.send("q", 1, key="k")
    [first] = sql.client.receive("q")
    holder = connect().begin()
    holder.client.ack(first)
    assert holder.client.receive("q") == []
    second = sql.client.send("q", 2, key="k")
    raise_watermark(sql, clock)
    holder.commit()
    assert drain(sql) == [second]


class Stepper:
    """Stops a receive at its nth read of the messages, through a row security policy."""

    def __init__(self, sql, receiver):
        self.sql, self.receiver = sql, receiver
        sql.run("""
            create sequence public.reads;
            create function public.gate() returns boolean language plpgsql
            set lock_timeout = 0 as $$
            begin
                if current_setting('test.stop_at', true) <> '' then
                    if nextval('public.reads') = current_setting('test.stop_at')::integer then
                        perform pg_advisory_xact_lock_shared(1);
                    end if;
                end if;
                return true;
            end $$;
            create policy gate on trunkline.message using ((select public.gate()));
            alter table trunkline.message enable row level security, force row level security""")

    def receive(self, queue, stop_at, meanwhile):
        """Returns what was received, and whether the call had that many reads."""
        self.sql.run("select setval('public.reads', 1, false), pg_advisory_lock(1)")
        self.receiver.run("select set_config('test.stop_at', %s, false)", str(stop_at))
        blocked = "select pg_blocking_pids(%s) <> '{}'"
        with ThreadPoolExecutor() as pool:
            call = pool.submit(self.receiver.client.receive, queue, 10, lease=0)
            try:
                wait_for(lambda: call.done() or self.sql.value(blocked, self.receiver.pid))
                stopped = not call.done()
                meanwhile()
            finally:
                self.sql.run("select pg_advisory_unlock(1)")
            return call.result(), stopped


@lanes
@pytest.mark.parametrize("rises_before", [1, 2])
@pytest.mark.parametrize("ending", ["send commits", "lease commits", "lease rolls back", "retaken"])
def test_a_transaction_may_end_at_any_point_of_a_rise(
    sql, connect, clock, options, ending, rises_before
):
    stepper, rival, successor = Stepper(sql, connect()), connect(), connect()

    def end():
        rival.run("commit" if ending.endswith("commits") else "rollback")
        if ending == "retaken":
            successor.client.receive(queue)

    for stop_at in itertools.count(1):
        queue = f"q{stop_at}"
        sql.client.create_queue(queue)
        raise_watermark(sql, clock, queue, times=1)
        rival.begin()
        successor.begin()
        if ending == "send commits":
            sent = rival.client.send(queue, 1, **options)
        else:
            sent = sql.client.send(queue, 1, **options)
            assert ids(rival.client.receive(queue, lease=5)) == [sent]
        raise_watermark(sql, clock, queue, times=rises_before)
        traffic(sql, clock, queue)

        _, stopped = stepper.receive(queue, stop_at, end)
        successor.rollback()
        clock.advance(5 * SECOND)
        assert drain(sql, queue) == [sent], f"lost when stopped at read {stop_at}"
        if not stopped:
            break
    assert stop_at > 1


@pytest.mark.parametrize("options", [{}, {"priority": 1}], ids=["express", "timed"])
def test_among_many_writers_few_claims_raise_it_until_it_is_far_behind(
    sql, connect, clock, options
):
    def claim_raises_it():
        newest = "select max(serial) from trunkline.watermark"
        before = sql.value(newest)
        sql.client.send("q", 0, **options)
        assert sql.client.pop("q")
        return sql.value(newest) != before

    for _ in range(8):
        connect().begin().run("select pg_current_xact_id()")
    assert claim_raises_it()
    sql.run("select setseed(0)")
    raised = 0
    for _ in range(20):
        traffic(sql, clock)
        raised += claim_raises_it()
    assert raised < 10
    clock.advance(3 * SECOND)
    assert claim_raises_it()
