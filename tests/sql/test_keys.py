from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ids, wait_for
from trunkline.errors import LeaseLost


def send(client, keys, queue="q"):
    """Send one message for each letter, each by itself, with that letter as its key."""
    for key in keys:
        client.send(queue, key, key=key)


@pytest.mark.parametrize("batched", [False, True])
def test_a_key_goes_one_at_a_time_and_keys_run_in_parallel(sql, batched):
    client = sql.client
    if batched:
        client.send_batch("q", range(6), keys=list("aabAab"))
    else:
        send(client, "aabAab")
    client.send_batch("q", [7, 8])
    for expected in ([1, 3, 4, 7, 8], [2, 6], [5]):
        messages = client.receive("q", 10)
        assert ids(messages) == expected
        assert client.receive("q", 10) == []
        client.ack_batch(messages)


def test_a_delayed_message_holds_up_those_behind_it(sql):
    client = sql.client
    for delay in (0, 0.2, 0):
        client.send("q", 0, key="k", delay=delay)
    assert [ids(wait_for(lambda: client.pop("q", 10))) for _ in range(3)] == [[1], [2], [3]]


def test_order_holds_across_retries_releases_and_lapses(sql):
    client = sql.client
    send(client, "aa")
    client.retry(client.receive("q", 9)[0], delay=0)
    client.release(client.receive("q", 9)[0])
    assert ids(client.receive("q", 9, lease=0)) == [1]
    [message] = client.receive("q", 9)
    assert (message.id, message.attempt) == (1, 3)
    client.retry(message, delay=3600)
    assert client.receive("q", 9) == []


def test_a_key_outranks_a_priority(sql):
    sql.client.send("q", 1, key="k", priority=-2)
    sql.client.send("q", 2, key="k", priority=2)
    assert [ids(sql.client.pop("q", 9)) for _ in range(2)] == [[1], [2]]


@pytest.mark.parametrize(
    "leave",
    [
        lambda client, message: client.ack(message, archive=True),
        lambda client, message: client.reject(message),
        lambda client, message: client.retry(message),
        lambda client, message: client.extend(message, lease=0),
        lambda client, message: client.cancel("q", message.id),
    ],
    ids=["archived", "rejected", "exhausted", "lapsed", "cancelled"],
)
def test_the_turn_passes_however_a_message_leaves(sql, leave):
    sql.client.configure_queue("q", max_attempts=1)
    send(sql.client, "aaa")
    [first] = sql.client.receive("q", 9)
    leave(sql.client, first)
    assert ids(sql.client.receive("q", 9)) == [2]


def test_a_run_stays_one_consumers_until_all_of_it_is_settled(sql):
    client = sql.client
    send(client, "aaa")
    first, second = client.receive("q", 9, per_key=2)
    client.release(first)
    assert client.receive("q", 9, per_key=9) == []
    client.ack(second)
    assert ids(client.receive("q", 9, per_key=9)) == [1, 3]


@pytest.mark.parametrize(("interleave", "expected"), [(False, [1, 3, 5]), (True, [1, 2, 3])])
def test_runs_fill_one_after_another_or_in_step(sql, interleave, expected):
    send(sql.client, "ababab")
    assert ids(sql.client.receive("q", 3, per_key=3, interleave=interleave)) == expected


def test_short_runs_still_fill_the_batch(sql):
    send(sql.client, "abbcdddd")
    assert ids(sql.client.receive("q", 6, per_key=2**31 - 1)) == [1, 2, 3, 4, 5, 6]


def test_a_run_ends_before_a_message_that_is_not_due(sql):
    for delay in (0, 0, 3600, 0):
        sql.client.send("q", 0, key="k", delay=delay)
    assert ids(sql.client.receive("q", 9, per_key=9)) == [1, 2]


def test_a_lapsed_run_cannot_be_renewed_once_its_key_has_gone_on(sql):
    client = sql.client
    send(client, "aaa")
    run = client.receive("q", 3, per_key=3, lease=0)
    assert ids(run) == [1, 2, 3]
    [again] = client.receive("q", 3)
    assert client.extend_batch(run) == []
    client.ack(again)
    assert [(m.id, m.attempt) for m in client.receive("q", 3, per_key=3)] == [(2, 2), (3, 2)]


@pytest.mark.parametrize("claim_is_open", [False, True])
def test_a_late_commit_waits_for_the_keys_holder(sql, connect, claim_is_open):
    sender, holder = connect().begin(), connect().begin()
    send(sender.client, "a")
    send(sql.client, "aa")
    [held] = holder.client.receive("q")
    if not claim_is_open:
        holder.commit()
    sender.commit()
    send(sql.client, "b")
    sql.run("set statement_timeout = '3s'")
    assert ids(sql.client.receive("q", 9)) == [4]
    holder.commit()
    assert sql.client.receive("q", 9) == []
    holder.client.ack(held)
    assert [ids(sql.client.pop("q", 9)) for _ in range(3)] == [[1], [3], []]


def test_a_lapsed_holder_loses_the_key_to_a_late_commit(sql, connect):
    sender = connect().begin()
    send(sender.client, "a")
    send(sql.client, "a")
    [lapsed] = sql.client.receive("q", lease=0)
    sender.commit()
    assert ids(sql.client.receive("q", 9)) == [1]
    with pytest.raises(LeaseLost):
        sql.client.extend(lapsed)


def test_an_open_claim_holds_only_its_own_key_in_its_own_queue(sql, connect):
    sql.client.create_queue("other")
    send(sql.client, "aabc")
    send(sql.client, "a", "other")
    holder, rival = connect().begin(), connect().begin()
    assert ids(holder.client.receive("q")) == [1]
    assert ids(rival.client.receive("q", 9)) == [3, 4]
    assert ids(rival.client.receive("other")) == [1]
    holder.rollback()
    assert ids(sql.client.receive("q", 9)) == [1]


@pytest.mark.parametrize("first_to_commit", [0, 1])
def test_a_message_set_aside_during_an_open_ack_is_not_stranded(sql, connect, first_to_commit):
    send(sql.client, "a")
    acker, receiver = rivals = connect().begin(), connect().begin()
    acker.client.ack_batch(sql.client.receive("q"))
    send(sql.client, "a")
    assert receiver.client.receive("q") == []
    rivals[first_to_commit].commit()
    assert len(sql.client.peek("q")) == 1 + first_to_commit
    rivals[1 - first_to_commit].commit()
    assert ids(sql.client.receive("q")) == [2]


def test_two_open_acks_of_one_run_strand_nothing(sql, connect):
    send(sql.client, "aaa")
    run = sql.client.receive("q", 9, per_key=2)
    assert sql.client.receive("q") == []
    ackers = [connect().begin() for _ in run]
    for acker, message in zip(ackers, run, strict=True):
        acker.client.ack(message)
    for acker in ackers:
        acker.commit()
    assert ids(sql.client.receive("q")) == [3]


def test_a_blocked_key_with_a_long_tail_hides_no_other(sql):
    sql.run("select trunkline.send('q', '0', key => 'hot') from generate_series(1, 5000)")
    send(sql.client, "b")
    assert [ids(sql.client.receive("q")) for _ in range(3)] == [[1], [5001], []]


def test_rival_consumers_keep_each_keys_order(sql, connect):
    sql.run("create table effects (serial serial, key text, id bigint)")
    send(sql.client, "abcde" * 30)

    def drain(consumer):
        while consumer.client.peek("q", max_messages=1):
            for message in consumer.client.receive("q", 2):
                consumer.run(
                    "insert into effects values (default, %s, %s)", message.key, message.id
                )
                consumer.client.ack(message)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(drain, [connect() for _ in range(3)]))
    orders = sql.column("select array_agg(id order by serial) from effects group by key order by 1")
    assert orders == [list(range(first, 151, 5)) for first in range(1, 6)]


@pytest.mark.parametrize(
    ("unblock", "next_id"),
    [
        (lambda client: client.redrive("q"), 1),
        (lambda client: client.purge_dead_letters("q"), 2),
        (lambda client: client.configure_queue("q", dead_letters_block_key=False), 2),
    ],
    ids=["redriven", "purged", "switched off"],
)
def test_a_dead_letter_may_block_its_key(sql, unblock, next_id):
    client = sql.client
    client.configure_queue("q", dead_letters_block_key=True)
    send(client, "aab")
    client.reject_batch(client.receive("q"))
    assert ids(client.receive("q", 9)) == [3]
    unblock(client)
    assert ids(client.receive("q", 9)) == [next_id]


def test_a_run_does_not_step_over_a_blocking_dead_letter(sql):
    client = sql.client
    client.configure_queue("q", dead_letters_block_key=True)
    send(client, "aaa")
    first, second = client.receive("q", 2, per_key=2)
    client.reject(second)
    client.release(first)
    assert ids(client.receive("q", 9, per_key=9)) == [1]


def test_a_redriven_message_waits_for_the_keys_holder_and_then_goes_first(sql):
    client = sql.client
    send(client, "aaa")
    client.reject_batch(client.receive("q"))
    [held] = client.receive("q")
    client.redrive("q")
    assert client.receive("q", 9) == []
    client.ack(held)
    assert ids(client.receive("q", 9)) == [1]


def test_a_key_that_is_blocked_while_the_option_is_being_lifted_moves_on(sql, connect):
    client = sql.client
    client.configure_queue("q", dead_letters_block_key=True)
    send(client, "aa")
    migration = connect().begin()
    migration.client.configure_queue("q", dead_letters_block_key=False)
    client.reject_batch(client.receive("q"))
    for _ in range(3):
        assert client.receive("q") == []
    migration.commit()
    assert ids(client.receive("q")) == [2]


def test_runs_in_step_fill_the_batch_from_the_one_key_that_is_long(sql):
    sql.client.send_batch("q", range(44), keys=list("abcd" + "a" * 40))
    assert ids(sql.client.receive("q", 30, per_key=30, interleave=True)) == list(range(1, 31))


def test_a_message_parked_behind_a_lease_is_back_once_a_receive_meets_the_lapse(sql, connect):
    late = connect().begin()
    late.client.send("q", "commits late", key="a")
    sql.client.send("q", "leased", key="a")
    [held] = sql.client.receive("q")
    late.commit()
    for _ in range(2):
        assert sql.client.receive("q") == []
    sql.client.extend(held, lease=0)
    assert [m.body for m in sql.client.receive("q", 9)] == ["commits late"]
