"""A key's watermark hides nothing, and its row lasts no longer than it is of use."""

import pytest

from tests.sql.clock import SECOND, Clock
from tests.support import ids
from trunkline import schema

KEY_WATERMARK = "select max(from_id) from trunkline.watermark where scan = 'key'"


@pytest.fixture
def clock(sql):
    return Clock(sql)


def churn(sql, clock, count=60):
    """Put enough of the key through for its watermark to rise."""
    for _ in range(count):
        clock.advance(20)
        sent = sql.client.send("q", 0, key="a")
        assert sql.client.ack_batch(sql.client.receive("q", 9)) == [sent]
    assert sql.value(KEY_WATERMARK) > sent - count / 2


def rows(sql):
    return sql.value("""
        select (select count(*) from trunkline.key_lock)
             + (select count(*) from trunkline.rewind where scan = 'key')""")


def drain(sql):
    return [ids(sql.client.pop("q", 9)) for _ in range(3)]


@pytest.mark.parametrize("how", ["plain", "savepoint", "prepared"])
def test_a_late_commit_below_the_watermark_goes_first(sql, connect, clock, how):
    sender = connect()
    sender.run("begin")
    if how == "savepoint":
        sender.run("savepoint s")
    sender.run("select trunkline.send_batch('q', '{0,0}', key => 'a')")
    if how == "prepared":
        sender.run("prepare transaction 'late'")
    churn(sql, clock)
    last = sql.client.send("q", 0, key="a")
    sender.run("commit prepared 'late'" if how == "prepared" else "commit")
    assert drain(sql) == [[1], [2], [last]]


def test_a_sender_receives_its_own_message_from_below_the_watermark(sql, connect, clock):
    sender = connect().begin()
    sender.client.send("q", 0, key="a")
    churn(sql, clock)
    assert ids(sender.client.receive("q")) == [1]


@pytest.mark.parametrize("open_meanwhile", [False, True])
def test_a_redriven_message_below_the_watermark_goes_first(sql, connect, clock, open_meanwhile):
    sql.client.send_batch("q", [0, 0], key="a")
    sql.client.reject_batch(sql.client.receive("q", 2, per_key=2))
    churn(sql, clock)
    redriver = connect().begin()
    assert redriver.client.redrive("q") == 2
    if open_meanwhile:
        churn(sql, clock)
    last = sql.client.send("q", 0, key="a")
    redriver.commit()
    assert drain(sql) == [[1], [2], [last]]
    churn(sql, clock)
    assert sql.value("select count(*) from trunkline.rewind where scan = 'key'") == 0


def test_a_message_that_joins_a_group_below_its_watermark_goes_first(sql, dsn):
    schema.install(dsn, pgmq=True)
    sql.run("select pgmq.create('g')")
    sql.client.send("g", 0, headers={"x-pgmq-group": "a"}, priority=-1)
    for _ in range(60):
        sql.client.send("g", 0, key="a")
        # So that the next receive writes a new one.
        sql.run("delete from trunkline.watermark where scan = 'claim'")
        sql.client.ack_batch(sql.client.receive("g"))
    assert sql.value(KEY_WATERMARK) > 30
    sql.client.send("g", 0, key="a")
    assert sql.column("select msg_id from pgmq.read_grouped_head('g', 30, 9)") == [1]


@pytest.mark.parametrize("used_before", [False, True])
def test_an_old_snapshot_cannot_take_a_key_that_is_held(sql, connect, clock, used_before):
    if used_before:
        churn(sql, clock)
    sender = connect().begin()
    sender.client.send_batch("q", [0] * 60, key="a")
    sql.client.send("q", 0, key="a")
    stale = connect().begin("repeatable read")
    stale.run("select 1")
    sender.commit()
    for _ in range(50):
        sql.client.ack_batch(sql.client.receive("q"))
    assert sql.client.receive("q")
    assert stale.client.receive("q") == []


def test_upkeep_forgets_idle_keys_but_not_held_ones_nor_beside_a_snapshot(sql, connect, clock):
    client = sql.client
    client.send_batch("q", [0] * 320, keys=map(str, range(320)))
    client.ack_batch(client.receive("q", 320))
    assert 0 < rows(sql) < 80
    client.send("q", 0, key="held")
    [held] = client.receive("q", lease=3600)
    clock.advance(70 * SECOND)
    before = rows(sql)

    reader = connect().begin("repeatable read")
    reader.run("select 1")
    client.upkeep()
    assert rows(sql) == before
    reader.commit()

    client.upkeep()
    assert sql.column("select key from trunkline.key_lock") == ["held"]
    assert sql.value(KEY_WATERMARK) is None
    client.extend(held)
    client.send("q", 0, key="held")
    assert client.receive("q") == []


def test_upkeep_keeps_a_rewind_until_its_key_is_empty(sql, clock):
    sql.client.send("q", 0, key="a")
    sql.client.reject_batch(sql.client.receive("q"))
    sql.client.redrive("q")
    clock.advance(70 * SECOND)
    sql.client.upkeep()
    assert rows(sql) == 1
    assert ids(sql.client.pop("q")) == [1]
    clock.advance(700 * SECOND)
    sql.client.upkeep()
    assert rows(sql) == 0


@pytest.mark.parametrize("before", ["released", "acked at repeatable read"])
def test_an_open_cancel_of_a_follower_does_not_hold_up_its_key(sql, connect, before):
    sent = sql.client.send_batch("q", [0] * 40, key="a")
    held = sql.client.receive("q")
    if before == "released":
        sql.client.release_batch(held)
    else:
        sent.remove(*sql.begin("repeatable read").client.ack_batch(held))
        sql.commit()
    canceller = connect().begin()
    for follower in sent[1:]:
        assert canceller.client.cancel("q", follower)
    assert ids(sql.client.receive("q")) == sent[:1]
