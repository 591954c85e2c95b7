import pytest

from tests.support import ids, wait_for

PRIORITIES = [0, -2, 2, 1, 0, -1, 2, -2, 1]
IN_ORDER = [3, 7, 4, 9, 1, 5, 6, 2, 8]


@pytest.mark.parametrize("take", ["receive", "pop"])
@pytest.mark.parametrize("size", [1, 4, 100])
def test_messages_come_by_priority_and_then_id(sql, take, size):
    for priority in PRIORITIES:
        sql.client.send("q", 0, priority=priority)
    batches = iter(lambda: ids(getattr(sql.client, take)("q", size)), [])
    assert [id for batch in batches for id in batch] == IN_ORDER


def test_an_urgent_message_passes_a_backlog_that_is_draining(sql):
    client = sql.client
    client.send("q", 0, priority=-1)
    client.send_batch("q", range(3000))
    for _ in range(4):
        assert 1 not in ids(client.pop("q", 500))
        assert [client.send("q", 0, priority=1)] == ids(client.pop("q"))


def test_a_priority_lasts_through_retry_lapse_and_redrive(sql):
    client = sql.client
    client.send("q", 1)
    client.send("q", 2, priority=1)
    client.retry_batch(client.receive("q"), delay=0)
    client.receive("q", lease=0)
    client.reject_batch(client.receive("q"))
    client.redrive("q")
    assert [(m.id, m.priority, m.attempt) for m in client.receive("q", 9)] == [(2, 1, 1), (1, 0, 1)]


def test_an_urgent_message_that_is_not_due_holds_up_nothing(sql):
    sql.client.send("q", 1, priority=2, delay=3600)
    sql.client.send("q", 2, priority=-2)
    assert ids(sql.client.receive("q", 9)) == [2]


@pytest.mark.parametrize("take", ["receive", "pop"])
def test_an_expired_message_becomes_a_dead_letter_that_says_why(sql, take):
    client = sql.client
    client.send_batch("q", range(50), ttl=0)
    client.send("q", "alive", ttl=3600)
    assert ids(getattr(client, take)("q")) == [51]
    letters = client.dead_letters("q")
    assert ids(letters) == list(range(1, 51))
    assert (letters[0].reason, letters[0].attempt) == ("expired", 0)
    assert "time to live" in letters[0].errors[-1]["error"]


def test_a_running_lease_outlasts_the_time_to_live(sql):
    client = sql.client
    client.send_batch("q", [1, 2], ttl=0.5)
    acked, retried = client.receive("q", 2)
    wait_for(lambda: sql.value("select max(expires_at) < now() from trunkline.peek('q')"))
    client.upkeep()
    client.ack(acked)
    client.retry(retried, delay=0, error="slow")
    assert client.receive("q") == []
    [letter] = client.dead_letters("q")
    assert (letter.id, letter.reason, letter.errors[0]["error"]) == (2, "expired", "slow")


def test_an_expired_message_frees_its_key_and_its_dedupe_key(sql):
    client = sql.client
    client.send("q", 1, key="k", dedupe="d", ttl=0)
    client.send("q", 2, key="k")
    assert ids(client.receive("q")) == [2]
    assert client.send("q", 3, dedupe="d") == 3


def test_an_expired_message_swallows_no_new_send(sql):
    sql.client.send("q", "expired", dedupe="d", ttl=0)
    sql.client.send("q", "new", dedupe="d", replace=True)
    assert [message.body for message in sql.client.receive("q")] == ["new"]


def test_a_message_that_expires_before_it_is_due_does_not_block_its_key(sql):
    sql.client.send("q", 1, key="k", delay=3600, ttl=0)
    sql.client.send("q", 2, key="k")
    assert ids(sql.client.receive("q")) == [2]


def test_a_run_never_holds_an_expired_message(sql):
    for ttl in (None, 0, None):
        sql.client.send("q", 0, key="k", ttl=ttl)
    assert 2 not in ids(sql.client.receive("q", 9, per_key=9))


def test_a_redriven_message_does_not_expire_again(sql):
    sql.client.send("q", 1, ttl=0)
    assert sql.client.receive("q") == []
    sql.client.redrive("q")
    assert ids(sql.client.receive("q")) == [1]
