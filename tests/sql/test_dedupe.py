import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.sql.clock import HOUR, Clock
from tests.support import ids, wait_for


def bodies(client):
    return [message.body for message in client.peek("q")]


def test_a_duplicate_returns_the_first_id_while_that_is_live(sql):
    client = sql.client
    client.create_queue("other")
    assert client.send("q", "first", dedupe="d") == client.send("q", "ready", dedupe="d") == 1
    [message] = client.receive("q")
    assert client.send("q", "leased", dedupe="d") == 1
    client.retry(message, delay=60)
    assert client.send("q", "delayed", dedupe="d") == 1
    client.send("q", "another key", dedupe="D")
    client.send("other", "another queue", dedupe="d")
    assert bodies(client) == ["first", "another key"]
    assert len(client.peek("other")) == 1


@pytest.mark.parametrize(
    "leave",
    [
        lambda client: client.ack_batch(client.receive("q")),
        lambda client: client.reject_batch(client.receive("q")),
        lambda client: client.pop("q"),
        lambda client: client.cancel("q", 1),
        lambda client: client.purge("q"),
    ],
    ids=["acked", "rejected", "popped", "cancelled", "purged"],
)
def test_the_key_is_free_once_its_message_has_left(sql, leave):
    sql.client.send("q", "first", dedupe="d")
    leave(sql.client)
    assert sql.client.send("q", "second", dedupe="d") == 2
    assert bodies(sql.client) == ["second"]


def test_a_window_keeps_the_key_after_the_ack(sql):
    client = sql.client
    client.configure_queue("q", dedupe_window=3600)
    client.send("q", 1, dedupe="d")
    client.ack_batch(client.receive("q"))
    client.upkeep()
    assert client.send("q", 2, dedupe="d") == client.send("q", 3, dedupe="d", replace=True) == 1
    assert bodies(client) == []


def test_a_window_ends_without_upkeep(sql):
    client = sql.client
    client.configure_queue("q", dedupe_window=0.05)
    client.send("q", "first", dedupe="d")
    client.pop("q")
    wait_for(lambda: client.send("q", "second", dedupe="d") != 1)
    client.send("q", "third", dedupe="d")
    assert bodies(client) == ["second"]


def test_a_batch_is_deduplicated_against_the_queue_and_itself(sql):
    sql.client.send("q", "old", dedupe="a")
    sent = sql.client.send_batch("q", list("uvwxyz"), dedupes=["c", "a", None, "c", "b", None])
    assert sent == [2, 1, 3, 2, 4, 5]
    assert bodies(sql.client) == ["old", "u", "w", "y", "z"]


def test_a_duplicate_at_the_head_of_a_keys_batch_strands_nothing(sql):
    sql.client.send("q", "old", dedupe="a")
    sql.client.send_batch("q", ["twin", "new"], key="k", dedupes=["a", "b"])
    assert [message.body for message in sql.client.receive("q", 9)] == ["old", "new"]


@pytest.mark.parametrize("storage", ["shared", "unlogged"])
@pytest.mark.parametrize(("ending", "winner"), [("commit", "first"), ("rollback", "second")])
def test_two_open_twins_make_one_message(sql, connect, ending, winner, storage):
    sql.client.create_queue("twins", storage=storage)
    first, second = connect().begin(), connect().begin()
    first.client.send("twins", "first", dedupe="d")
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(second.client.send, "twins", "second", dedupe="d")
        sql.wait_until_blocked(second)
        first.run(ending)
        sent.result()
    second.commit()
    assert [(m.id, m.body) for m in sql.client.peek("twins")] == [(sent.result(), winner)]


def test_a_twin_that_lost_holds_up_no_consumer(sql, connect):
    first, second = connect().begin(), connect().begin()
    first.client.send("q", "first", dedupe="d")
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(second.client.send, "q", "second", dedupe="d")
        sql.wait_until_blocked(second)
        first.commit()
        assert sent.result() == 1
    assert ids(sql.begin().client.pop("q")) == [1]


def test_batches_in_opposite_orders_do_not_deadlock(sql, connect):
    gate, *senders = (connect().begin() for _ in range(3))
    gate.client.send("q", 0, dedupe="b")

    def send(sender, dedupes):
        sent = sender.client.send_batch("q", dedupes, dedupes=dedupes)
        sender.commit()
        return sent

    with ThreadPoolExecutor() as pool:
        results = pool.map(send, senders, [list("abc"), list("cba")])
        for sender in senders:
            sql.wait_until_blocked(sender)
        gate.rollback()
        forwards, backwards = results
    assert forwards == backwards[::-1]
    assert sorted(bodies(sql.client)) == ["a", "b", "c"]


def test_a_duplicate_and_a_consumer_do_not_wait_for_each_other(sql, connect):
    sql.client.send("q", 1, dedupe="d")
    assert connect().begin().client.send("q", 2, dedupe="d") == 1
    consumer = connect().begin().client
    consumer.ack_batch(consumer.receive("q"))
    assert connect().begin().client.send("q", 3, dedupe="d") == 1


def test_retry_and_redrive_never_fail_on_a_dedupe_key(sql):
    client = sql.client
    client.send("q", "first", dedupe="d")
    client.reject_batch(client.receive("q"))
    second = client.send("q", "second", dedupe="d")
    assert client.redrive("q") == 1
    assert client.retry_batch(client.receive("q", 9), delay=0) == [1, second]
    client.pop("q")
    assert client.send("q", "third", dedupe="d") == second


def test_the_newest_body_replaces_a_waiting_one(sql):
    client = sql.client
    for number in range(3):
        assert client.send("q", number, headers={"n": number}, dedupe="d", replace=True) == 1
    assert [(m.body, m.headers) for m in client.receive("q", 9)] == [(2, {"n": 2})]


def test_a_replacement_for_a_leased_message_becomes_a_new_one(sql):
    client = sql.client
    client.send("q", "old", dedupe="d")
    [held] = client.receive("q")
    new = client.send("q", "new", dedupe="d", replace=True)
    assert bodies(client) == ["old", "new"]
    client.ack(held)
    assert client.send("q", "newest", dedupe="d", replace=True) == new
    assert bodies(client) == ["newest"]


@pytest.mark.parametrize("take", ["receive", "pop"])
def test_a_replacement_neither_waits_for_an_open_consumer_nor_is_lost(sql, connect, take):
    sql.client.send("q", "old", dedupe="d")
    consumer = connect().begin()
    getattr(consumer.client, take)("q")
    sql.begin().client.send("q", "new", dedupe="d", replace=True)
    sql.commit()
    consumer.commit()
    assert [message.body for message in sql.client.receive("q", 9)] == ["new"]


@pytest.mark.parametrize("first_replaces", [True, False])
def test_a_replacement_that_waited_for_its_twin_still_replaces(sql, connect, first_replaces):
    first, second = connect().begin(), connect().begin()
    first.client.send("q", "old", dedupe="d", replace=first_replaces)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(second.client.send, "q", "new", dedupe="d", replace=True)
        sql.wait_until_blocked(second)
        first.commit()
        assert sent.result() == 1
    second.commit()
    assert bodies(sql.client) == ["new"]


def test_an_open_replacement_holds_up_no_ack(sql, connect):
    sql.client.send("q", "old", dedupe="d")
    held = sql.client.receive("q")
    connect().begin().client.send("q", "new", dedupe="d", replace=True)
    assert sql.begin().client.ack_batch(held) == [1]


def test_a_sender_does_not_wait_for_the_receiver_who_buries_its_expired_twin(sql, connect):
    sql.client.send("q", "expired", dedupe="d", ttl=0)
    assert connect().begin().client.receive("q") == []
    assert sql.begin().client.send("q", "new", dedupe="d") == 2


def test_a_receiver_does_not_wait_for_the_sender_who_follows_an_expired_twin(sql, connect):
    sql.client.send("q", "expired", dedupe="d", ttl=0)
    sql.client.send("q", "unrelated")
    connect().begin().client.send("q", "new", dedupe="d")
    assert ids(sql.begin().client.receive("q")) == [2]


def test_replacing_many_keys_does_not_use_up_the_servers_locks(sql):
    replace = """select trunkline.send('q', '1', dedupe => n::text, replace => true)
                 from generate_series(1, 300) n"""
    sql.begin()
    assert sql.column(replace) == sql.column(replace) == list(range(1, 301))
    assert sql.value("select count(*) from pg_locks where pid = pg_backend_pid()") < 100


def test_two_open_replacements_of_a_waiting_message_leave_one(sql, connect):
    sql.client.send("q", "old", dedupe="d")
    first, second = connect().begin(), connect().begin()
    first.client.send("q", "newer", dedupe="d", replace=True)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(second.client.send, "q", "newest", dedupe="d", replace=True)
        sql.wait_until_blocked(second)
        first.commit()
        assert sent.result() == 1
    second.commit()
    assert bodies(sql.client) == ["newest"]


def use(sql, clock, times):
    """Take and free the key, and let upkeep delete all but its last row."""
    sql.client.configure_queue("q", dedupe_window=1)
    for _ in range(times):
        sql.client.send("q", "spent", dedupe="d")
        assert sql.client.pop("q")
        clock.advance(HOUR)
    if times > 1:
        sql.client.upkeep()


@pytest.mark.parametrize("upkeep_ends", ["commit", "rollback"])
@pytest.mark.parametrize("uses", [1, 2, 3])
def test_twins_on_either_side_of_upkeep_make_one_message(sql, connect, uses, upkeep_ends):
    use(sql, Clock(sql), uses)
    keeper, second = connect().begin(), connect()
    keeper.client.upkeep()
    assert keeper.value("select count(*) from trunkline.dedupe") == 0
    first = connect().begin()
    sent = first.client.send("q", "first", dedupe="d")
    keeper.run(upkeep_ends)
    with ThreadPoolExecutor() as pool:
        twin = pool.submit(second.client.send, "q", "second", dedupe="d")
        sql.wait_until_blocked(second)
        first.commit()
        assert twin.result() == sent
    assert bodies(sql.client) == ["first"]


@pytest.mark.parametrize("uses_since", [0, 1, 3])
@pytest.mark.parametrize("uses_before", [0, 1, 3])
def test_an_old_snapshot_cannot_take_a_key_that_is_taken(sql, connect, uses_before, uses_since):
    clock = Clock(sql)
    use(sql, clock, uses_before)
    stale = connect().begin("repeatable read")
    stale.run("select 1")
    use(sql, clock, uses_since)
    sql.client.send("q", "first", dedupe="d")
    with pytest.raises(psycopg.errors.SerializationFailure):
        stale.run("select trunkline.send('q', '0', dedupe => 'd')")


def test_racing_senders_consumers_and_upkeep_never_leave_two_twins_live(sql, connect):
    twins = "select count(*) - count(distinct dedupe) from trunkline.message"
    forget = """select trunkline._forget_dedupes(100, clock_timestamp(), coalesce(max(xid_age), -1))
                from trunkline._holders()"""

    def work(seed):
        rng, rival, most = random.Random(seed), connect(), 0
        for _ in range(250):
            rival.begin(rng.choice(["read committed"] * 3 + ["repeatable read"]))
            rival.run("set local lock_timeout = '20s'")
            with suppress(psycopg.errors.SerializationFailure):
                dedupes = rng.sample("abcdef", 2)
                if seed == 0:
                    rival.run(forget)
                elif rng.random() < 0.6:
                    rival.run("select trunkline.pop('q', 6)")
                else:
                    rival.run("select trunkline.send_batch('q', '{0,0}', dedupes => %s)", dedupes)
                rival.run("select pg_sleep(%s)", rng.choice([0, 0, 0.002]))
            rival.run(rng.choice(["commit"] * 5 + ["rollback"]))
            most = max(most, rival.value(twins))
        return most

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0] * 4
    assert sql.client.send("q", 0) > 100


def test_an_old_snapshot_cannot_follow_a_row_that_upkeep_has_deleted_meanwhile(sql, connect):
    use(sql, Clock(sql), 1)
    # Stops the stale sender between its look at the key's last row and its insert.
    sql.run("""
        create function public.gate() returns trigger language plpgsql as $$
        begin
            perform pg_advisory_xact_lock(1) where current_setting('test.gated', true) = 'on';
            return new;
        end $$;
        create trigger gate before insert on trunkline.dedupe
        for each row execute function public.gate()""")
    sql.run("select pg_advisory_lock(1)")
    keeper = connect().begin()
    keeper.client.upkeep()
    stale = connect().begin("repeatable read")
    stale.run("set local test.gated = 'on'; set local lock_timeout = '20s'")
    with ThreadPoolExecutor() as pool:
        twin = pool.submit(stale.run, "select trunkline.send('q', '0', dedupe => 'd')")
        sql.wait_until_blocked(stale)
        keeper.commit()
        sql.client.send("q", "first", dedupe="d")
        sql.run("select pg_advisory_unlock(1)")
        with pytest.raises(psycopg.errors.SerializationFailure):
            twin.result()


def test_upkeep_forgets_the_keys_of_messages_that_a_crash_took(sql):
    clock = Clock(sql)
    sql.client.create_queue("u", storage="unlogged")
    sql.client.send_batch("u", [0] * 3, dedupes=list("abc"))
    sql.run("truncate trunkline.message_1, trunkline.canary")
    live = sql.client.send("u", 0, dedupe="d")
    for _ in range(2):
        while any(sql.column("select more from trunkline.upkeep(2)")):
            pass
        clock.advance(HOUR)
    assert sql.column("select id from trunkline.dedupe") == [live]
