"""The engine runs in its caller's transaction, under its caller's settings."""

import re
from pathlib import Path

import pytest

import trunkline
from tests.support import Sql, ids, refused


def use_everything(sql):
    client = sql.client
    client.create_queue("jobs", storage="dedicated", archive=True, retention=60, max_leased=9)
    client.bind("jobs", "a.#")
    client.publish_batch("a.b", [1, 2, 3], keys=["k", "k", None], dedupes=["x", "y", "z"])
    client.send("jobs", 4, dedupe="z", replace=True)
    first, other = client.receive("jobs", 9)
    client.extend(first)
    client.reject(other, error="no")
    client.retry(first, delay=0)
    assert client.redrive("jobs") == 1
    assert sql.value("select behind from trunkline.explain('jobs', 2)") == 1
    assert sql.value("select ready from trunkline.stats('jobs')") == 2
    assert client.ack_batch(client.receive("jobs", 9, per_key=9)) == [1, 2, 3]
    assert client.replay("jobs", "q") == 3
    assert [message.body for message in client.pop("q", 9)] == [1, 4]
    assert sql.rows("select from trunkline.prepare_wait('{q}')")
    assert client.upkeep()
    assert client.purge("q") == 1
    assert client.drop_queue("jobs")


@pytest.mark.parametrize(
    "setting",
    [
        "set search_path = ''",
        "set search_path = trunkline, pg_catalog",
        "create temporary table message (); create temporary table queue (); "
        "create table watermark (); create table archive ()",
        "set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard; set extra_float_digits = -9",
        "set standard_conforming_strings = off; set array_nulls = off",
        "set quote_all_identifiers = on; set transform_null_equals = on",
        "set plpgsql.extra_errors = 'all'",
        "set enable_hashagg = off; set work_mem = '64kB'",
        "set time zone 'Asia/Kathmandu'",
        "set default_transaction_isolation = 'serializable'",
        "set enable_indexscan = off; set enable_nestloop = off; set enable_tidscan = off",
    ],
)
def test_a_callers_settings_change_nothing(dsn, sql, setting):
    with Sql(dsn) as caller:
        caller.run(setting)
        use_everything(caller)


def test_the_callers_settings_are_left_as_they_were(sql):
    before = sql.begin().rows("select name, setting from pg_settings")
    use_everything(sql)
    assert set(before) <= set(sql.rows("select name, setting from pg_settings"))


def test_no_lock_outlives_a_transaction(sql):
    use_everything(sql)
    assert not sql.rows("select from pg_locks where locktype = 'advisory'")


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_one_snapshot_can_do_everything(sql, isolation):
    use_everything(sql.begin(isolation))
    sql.commit()
    assert sql.client.stats("q").sent == 3


@pytest.mark.parametrize("options", [{}, {"priority": 1}])
def test_an_old_snapshot_hides_nothing_from_others(sql, connect, options):
    sql.client.send_batch("q", range(1000))
    old = connect().begin("repeatable read")
    old.client.peek("q")
    unseen = sql.client.send_batch("q", range(1000), **options)
    assert [len(old.client.pop("q", 500)) for _ in range(4)] == [500, 500, 0, 0]
    old.commit()
    assert ids(sql.client.receive("q", 2000)) == unseen


def test_an_old_snapshot_cannot_take_a_message_twice(sql, connect):
    sql.client.send("q", 1)
    old = connect().begin("repeatable read")
    old.client.peek("q")
    sql.client.receive("q")
    with refused("40001"):
        old.run("select trunkline.receive('q')")


def test_an_old_snapshot_cannot_take_a_key_that_is_held(sql, connect):
    sender, old = connect().begin(), connect().begin("repeatable read")
    sender.client.send("q", 1, key="k")
    sql.client.send("q", 2, key="k")
    old.client.peek("q")
    sender.commit()
    assert ids(sql.client.receive("q")) == [1]
    assert old.client.receive("q") == []


def test_an_old_snapshot_cannot_send_a_second_twin(sql, connect):
    old = connect().begin("repeatable read")
    old.client.peek("q")
    sql.client.send("q", 1, dedupe="d")
    with refused("40001"):
        old.run("select trunkline.send('q', '2', dedupe => 'd')")


def test_an_old_snapshot_sends_and_acks_whatever_others_did_meanwhile(sql, connect):
    client = sql.client
    client.send_batch("q", [1, 2, 3], keys=[None, "k", "k"])
    held = client.receive("q", 9)
    old = connect().begin("repeatable read")
    old.client.peek("q")
    for _ in range(3):
        client.send_batch("q", range(500))
        client.pop("q", 500)
    sent = old.client.send("q", 0)
    assert old.client.ack_batch(held) == [1, 2]
    old.commit()
    assert ids(client.receive("q", 9)) == [3, sent]


def test_an_old_snapshot_acks_although_its_keys_next_message_was_set_aside(sql, connect):
    for body in (1, 2):
        sql.client.send("q", body, key="k")
    [held] = sql.client.receive("q")
    old = connect().begin("repeatable read")
    old.client.peek("q")
    assert sql.client.receive("q") == []
    old.client.ack(held)
    old.commit()
    assert ids(sql.client.receive("q")) == [2]


def test_an_old_snapshot_receives_although_another_polled_meanwhile(sql, connect):
    sql.client.send("q", 0, priority=1)
    sql.client.pop("q")
    old = connect().begin("repeatable read")
    sent = old.client.send("q", 1, priority=1)
    for _ in range(3):
        sql.client.send_batch("q", range(500))
        sql.client.pop("q", 500)
    sql.run("select pg_sleep(0.02)")
    assert ids(old.client.receive("q")) == [sent]


def test_serializable_senders_do_not_conflict(connect, sql):
    senders = [connect().begin("serializable") for _ in range(2)]
    for sender in senders:
        sender.client.send("q", 1, key="k")
    for sender in senders:
        sender.commit()
    assert ids(sql.client.peek("q")) == [1, 2]


def test_no_string_in_the_sql_depends_on_standard_conforming_strings():
    for file in Path(trunkline.__file__).parent.rglob("*.sql"):
        code = re.sub(r"(?m)^\s*--.*|  -- .*", "", file.read_text("utf-8"))
        strings = re.findall(r"(\b[eE])?'((?:[^']|'')*)'", code)
        assert [text for prefix, text in strings if "\\" in text and not prefix] == [], file
