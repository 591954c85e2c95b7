from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support import ids, refused, wait_for


@pytest.fixture
def limited(sql):
    sql.client.configure_queue("q", max_leased=2)
    sql.client.send_batch("q", range(6))
    return sql.client


@pytest.mark.parametrize(
    "end",
    [
        lambda client, message: client.ack(message),
        lambda client, message: client.retry(message, delay=3600),
        lambda client, message: client.release(message),
        lambda client, message: client.reject(message),
        lambda client, message: client.extend(message, lease=0),
        lambda client, message: client.cancel("q", message.id),
    ],
    ids=["acked", "retried", "released", "rejected", "lapsed", "cancelled"],
)
def test_each_lease_that_ends_makes_room_for_one(limited, end):
    first, _ = limited.receive("q", 9)
    assert limited.receive("q", 9) == []
    end(limited, first)
    assert len(limited.receive("q", 9)) == 1


def test_a_renewed_lease_still_counts(limited):
    limited.extend_batch(limited.receive("q", 9))
    assert limited.receive("q") == []


def test_renewing_a_lapsed_lease_cannot_exceed_the_limit(limited):
    lapsed = limited.receive("q", 2, lease=0)
    limited.send_batch("q", [7, 8], priority=1)
    assert ids(limited.receive("q", 9)) == [7, 8]
    limited.extend_batch(lapsed)
    assert limited.stats("q").leased == 2


@pytest.mark.parametrize("limit", ["max_leased", "rate_limit"])
def test_open_claims_cannot_together_exceed_a_limit(sql, connect, limit):
    sql.client.configure_queue("q", rate_period=3600, **{limit: 3})
    sql.client.send_batch("q", range(9))
    rivals = [connect().begin() for _ in range(3)]
    taken = sum(len(rival.client.receive("q", 2)) for rival in rivals)
    for rival in rivals:
        rival.commit()
    assert taken + len(sql.client.receive("q", 9)) == 3


@pytest.mark.parametrize("limit", ["max_leased", "rate_limit"])
def test_a_claim_that_rolls_back_uses_none_of_a_limit(sql, limit):
    sql.client.configure_queue("q", rate_period=3600, **{limit: 2})
    sql.client.send_batch("q", range(9))
    sql.begin().client.receive("q", 9)
    sql.rollback()
    assert ids(sql.client.receive("q", 9)) == [1, 2]


@pytest.mark.parametrize("earlier_claims", [0, 1])
def test_an_old_snapshot_cannot_exceed_a_limit(sql, connect, earlier_claims):
    sql.client.configure_queue("q", max_leased=1)
    sql.client.send_batch("q", range(3))
    sql.client.pop("q", earlier_claims)
    old = connect().begin("repeatable read")
    old.client.peek("q")
    sql.client.send("q", 0, priority=1)
    assert ids(sql.client.receive("q")) == [4]
    with refused("40001"):
        old.run("select trunkline.receive('q')")


def test_a_new_limit_counts_the_leases_that_are_out(sql):
    client = sql.client
    client.send_batch("q", range(9))
    held = client.receive("q", 3)
    client.configure_queue("q", max_leased=2)
    assert client.receive("q", 9) == []
    client.ack_batch(held[:2])
    assert ids(client.receive("q", 9)) == [4]
    client.configure_queue("q", max_leased=None)
    assert ids(client.receive("q", 2)) == [5, 6]
    client.configure_queue("q", max_leased=5)
    assert ids(client.receive("q", 9)) == [7]


def test_purge_makes_room(limited):
    limited.receive("q", 9)
    limited.purge("q")
    assert limited.send_batch("q", [7, 8]) == ids(limited.receive("q", 9))


def test_a_run_of_one_key_counts_each_message(sql):
    sql.client.configure_queue("q", max_leased=2)
    sql.client.send_batch("q", range(5), key="k")
    assert ids(sql.client.receive("q", 9, per_key=9)) == [1, 2]


def test_an_open_claim_stops_no_sender_settler_or_other_queue(sql, connect, limited):
    limited.create_queue("other", max_leased=1)
    [held] = limited.receive("q")
    connect().begin().client.receive("q")
    sql.begin()
    limited.ack(held)
    for queue in ("q", "other"):
        limited.send(queue, 0)
    assert ids(limited.receive("other")) == [1]


def test_the_rate_counts_every_delivery_settled_or_not(sql):
    client = sql.client
    client.configure_queue("q", rate_limit=4, rate_period=3600)
    assert client.receive("q", 9) == []
    client.send_batch("q", range(9))
    client.ack_batch(client.receive("q"))
    client.retry_batch(client.receive("q"), delay=0)
    client.pop("q")
    assert ids(client.receive("q", 9)) == [3]
    assert client.receive("q") == client.pop("q") == []
    client.configure_queue("q", rate_limit=5)
    assert ids(client.receive("q", 9)) == [4]


def test_rivals_never_exceed_the_rate_in_any_window(sql, connect):
    period = timedelta(seconds=0.1)
    sql.client.configure_queue("q", rate_limit=5, rate_period=period)
    sql.client.send_batch("q", range(20))
    deadlines = []

    def drain(consumer):
        def done():
            deadlines.extend(consumer.column("select leased_until from trunkline.receive('q', 2)"))
            return len(deadlines) == 20

        wait_for(done)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(drain, [connect() for _ in range(3)]))
    deadlines.sort()
    assert all(deadlines[n + 5] - deadlines[n] >= period for n in range(15))


def test_a_waiting_consumer_is_told_when_the_rate_allows_more(sql):
    sql.client.configure_queue("q", rate_limit=1, rate_period=50)
    sql.client.send_batch("q", [1, 2])
    sql.client.pop("q")
    ready_in = sql.value("select ready_in from trunkline.prepare_wait('{q}', '1 minute')")
    assert timedelta(seconds=40) < ready_in <= timedelta(seconds=50)
