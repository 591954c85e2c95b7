from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support import ids, wait_for
from trunkline.errors import InvalidBody

KINDS = [{}, {"ttl": 3600}]


def test_a_delivery_has_its_columns_and_is_leased(sql):
    sql.client.send("q", {"a": 1}, headers={"h": 1})
    before = sql.value("select clock_timestamp()")
    [row] = sql.rows("select * from trunkline.receive('q')")
    assert row._fields[:6] == ("id", "receipt", "attempt", "body", "headers", "key")
    assert (row.id, row.attempt, row.body, row.headers, row.key) == (1, 1, {"a": 1}, {"h": 1}, None)
    assert before <= row.leased_until - timedelta(seconds=30) <= sql.value("select now()")
    assert sql.client.receive("q") == []


def test_zero_means_zero(sql):
    sql.client.send("q", 1)
    assert sql.client.receive("q", 0) == sql.client.pop("q", 0) == []
    assert [sql.client.receive("q", lease=0)[0].attempt for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("options", KINDS)
def test_a_claim_takes_as_many_as_it_asked_for_whatever_the_statistics(sql, options):
    sql.run("analyze trunkline.message")
    sql.client.send_batch("q", range(50), **options)
    assert ids(sql.client.receive("q")) == [1]
    sql.run("analyze trunkline.message; set enable_indexscan = off; set enable_hashjoin = off")
    assert ids(sql.client.receive("q")) == [2]
    assert ids(sql.client.receive("q", 3)) == [3, 4, 5]
    assert sql.client.stats("q").leased == 5


def test_a_batch_is_sorted_wherever_its_rows_lie(sql):
    client = sql.client
    client.send_batch("q", range(6))
    for message in reversed(client.receive("q", 6)):
        client.release(message)
    client.send("q", 0)
    client.send("q", 0, key="k")
    client.send("q", 0)
    assert ids(client.receive("q", 20)) == list(range(1, 10))


def test_one_that_returns_goes_ahead_of_younger_ones(sql):
    client = sql.client
    client.send_batch("q", range(6))
    released, retried, extended = client.receive("q", 3)
    client.release(released)
    client.retry(retried, delay=0)
    client.extend(extended, lease=0)
    assert [client.receive("q")[0].id for _ in range(4)] == [1, 2, 3, 4]
    assert ids(client.receive("q", lease=0)) == ids(client.receive("q")) == [5]


@pytest.mark.parametrize("options", KINDS)
def test_each_delivery_counts_an_attempt_and_has_a_new_receipt(sql, options):
    sql.client.send("q", 1, **options)
    deliveries = [message for _ in range(5) for message in sql.client.receive("q", 9, lease=0)]
    assert [message.attempt for message in deliveries] == [1, 2, 3, 4, 5]
    assert len({message.receipt for message in deliveries}) == 5


def test_a_lease_that_lapses_far_behind_the_head_comes_back(sql):
    client = sql.client
    client.send_batch("q", range(3000))
    client.receive("q", lease=3600)
    [first] = client.receive("q", lease=0.3)
    again = []

    def drain():
        again.extend(message for message in client.pop("q", 500) if message.id <= first.id)
        return again

    assert [(message.id, message.attempt) for message in wait_for(drain)] == [(first.id, 2)]
    assert client.peek("q")[0].id == 1


@pytest.mark.parametrize("options", KINDS)
def test_receivers_skip_an_open_claim_and_get_it_if_it_rolls_back(sql, connect, options):
    sql.client.send_batch("q", range(2000), **options)
    holder = connect().begin()
    [undone] = holder.client.receive("q")
    sql.run("set lock_timeout = '3s'")
    drained = [message.id for _ in range(6) for message in sql.client.pop("q", 450)]
    assert drained == list(range(2, 2001))
    holder.rollback()
    [message] = sql.client.receive("q")
    assert (message.id, message.attempt) == (1, 1)
    assert sql.client.ack_batch([undone]) == []


def test_an_open_claim_on_a_lapsed_lease_holds_only_what_it_took(sql, connect):
    sql.client.send_batch("q", range(4))
    sql.client.receive("q", 2, lease=0)
    assert [ids(connect().begin().client.receive("q")) for _ in range(4)] == [[1], [2], [3], [4]]


def test_rival_receivers_get_each_message_once(sql, connect):
    sql.client.send_batch("q", range(600))
    sql.client.send_batch("q", range(200), priority=1)

    def drain(connection):
        batches = iter(lambda: connection.client.receive("q", 7), [])
        return [message.id for batch in batches for message in batch]

    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(drain, [connect() for _ in range(4)])
    assert sorted(id for share in shares for id in share) == list(range(1, 801))


def test_a_transaction_receives_its_own_send(sql, connect):
    sql.begin().client.send("q", 1)
    rival = connect().client
    for _ in range(3):
        rival.send_batch("q", range(500))
        rival.pop("q", 500)
    assert ids(sql.client.receive("q")) == [1]


def test_a_body_that_cannot_be_decoded_fails_alone(sql):
    sql.run("select trunkline.send_batch('q', %s::text[]::json[])", ["1", r'"\ud800"', "3"])
    first, bad, last = sql.client.receive("q", 3)
    with pytest.raises(InvalidBody):
        _ = bad.body
    assert (first.body, last.body) == (1, 3)


@pytest.mark.parametrize("options", KINDS)
def test_pop_removes_only_available_messages(sql, options):
    client = sql.client
    client.send_batch("q", [1, 2, 3, 4], **options)
    client.send("q", 5, delay=60)
    client.receive("q")
    assert [(message.body, message.attempt) for message in client.pop("q", 2)] == [(2, 1), (3, 1)]
    sql.begin().client.pop("q")
    sql.rollback()
    assert ids(client.pop("q", 9)) == [4]
    assert ids(client.peek("q")) == [1, 5]


def test_exchange_settles_one_batch_and_claims_the_next(sql):
    sql.client.send_batch("q", range(6))
    receipts = [message.receipt for message in sql.client.receive("q", 3)]
    receipts[1] -= 1
    rows = sql.rows(
        """select * from trunkline.exchange('q', '{1,2,3}', %s, max_messages => 2,
                                            outcomes => '{ack,ack,release}')""",
        receipts,
    )
    assert [(row.id, row.attempt) for row in rows] == [(2, None), (3, 1), (4, 1)]
    assert ids(sql.client.peek("q")) == [2, 3, 4, 5, 6]
    assert sql.column("select id from trunkline.exchange('q', '{}', '{}', 9)") == [5, 6]


def within(sql, max_bytes):
    return sql.column("select id from trunkline.receive('q', 100, max_bytes => %s)", max_bytes)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1000, 100_000], ids=["plain", "compressed"])
def test_max_bytes_ends_a_batch_and_spends_nothing_on_the_rest(sql, kind, size):
    sql.client.send_batch("q", ["x" * size] * 3 + ["x" * 9 * size] + [0] * 2, **kind)
    sql.client.send_batch("q", [0] * 3, headers={"h": "x" * size}, **kind)
    batches = [within(sql, int(2.5 * size)) for _ in range(6)]
    assert batches == [[1, 2], [3], [4], [5, 6, 7, 8], [9], []]
    assert {message.attempt for message in sql.client.peek("q")} == {1}


def test_max_bytes_takes_the_urgent_first_and_strands_no_key(sql):
    sql.client.send_batch("q", ["x" * 1000] * 3, keys=list("aab"))
    sql.client.send("q", "x" * 1000, priority=1)
    assert [within(sql, 0), within(sql, 1500), within(sql, 9000)] == [[4], [1], [3]]
    sql.client.cancel("q", 1)
    assert within(sql, 0) == [2]


@pytest.mark.parametrize("kind", KINDS)
def test_what_max_bytes_cut_is_delivered_after_others_have_passed_it(sql, connect, kind):
    sql.client.send_batch("q", range(3000), **kind)
    receiver = connect().begin()
    assert within(receiver, 0) == [1]
    while sql.client.pop("q", 450):
        pass
    receiver.commit()
    assert ids(sql.client.receive("q", 200)) == list(range(2, 101))
