import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest

from tests.sql.clock import HOUR, SECOND, Clock
from tests.support import refused, wait_for
from trunkline import Queue, Worker

MINUTE = 60 * SECOND


@pytest.fixture
def clock(sql):
    """A clock that stands at midnight, UTC."""
    clock = Clock(sql)
    clock.advance(-clock.now % (24 * HOUR))
    return clock


def run(sql, batch=10_000):
    """Do a round of upkeep. Returns how many messages it sent, and whether more are due."""
    query = "select done, more from trunkline.upkeep(%s) where task = 'scheduled messages'"
    return tuple(sql.rows(query, batch)[0])


def sent(sql, queue="q"):
    """Do a round of upkeep, empty the queue, and return the time of day of each tick."""
    run(sql)
    return [message.headers["schedule"]["tick"][11:16] for message in sql.client.pop(queue, 10_000)]


def test_each_tick_is_sent_once_and_not_early(sql, clock):
    assert sql.client.schedule("s", "q", "@hourly", 1)
    clock.advance(HOUR - 1)
    assert sent(sql) == []
    clock.advance(1)
    assert (sent(sql), sent(sql)) == (["01:00"], [])
    clock.advance(HOUR)
    assert sent(sql) == ["02:00"]


def test_the_message_has_the_schedules_options(sql, clock):
    @dataclass
    class Report:
        kind: str

    client, reports = sql.client, Queue("q", Report)
    options = {"headers": {"a": 1}, "key": "k", "priority": 2, "ttl": 60}
    client.schedule("s", reports, "0 9 * * *", Report("sales"), time_zone="asia/tokyo", **options)
    clock.advance(24 * HOUR)
    run(sql)
    [listed], [waiting] = client.list_schedules(), client.peek("q")
    assert (listed.time_zone, listed.body) == ("Asia/Tokyo", {"kind": "sales"})
    assert listed.last_tick == datetime(2100, 2, 13, tzinfo=UTC)
    assert listed.next_tick == datetime(2100, 2, 14, tzinfo=UTC)
    assert waiting.expires_at - waiting.sent_at == listed.ttl == timedelta(seconds=60)
    [message] = client.receive(reports)
    assert (message.body, message.key, message.priority) == (Report("sales"), "k", 2)
    assert message.headers == {"a": 1, "schedule": {"name": "s", "tick": "2100-02-13T00:00:00Z"}}


@pytest.mark.parametrize(
    ("cast", "expected"), [("", '{"a":  1}'), ("::json", '{"a":  1}'), ("::jsonb", '{"a": 1}')]
)
def test_a_body_is_taken_as_send_takes_it(sql, clock, cast, expected):
    sql.run(f"""select trunkline.schedule('s', 'q', '@hourly', '{{"a":  1}}'{cast})""")
    clock.advance(HOUR)
    run(sql)
    assert sql.value("select body::text from trunkline.receive('q')") == expected


@pytest.mark.parametrize(
    ("missed", "late", "expected"),
    [
        ("latest", 30 * MINUTE, ["03:00"]),
        ("all", 30 * MINUTE, ["01:00", "02:00", "03:00"]),
        ("none", 2 * MINUTE + 1, []),
        ("none", 2 * MINUTE, ["03:00"]),
    ],
)
def test_missed_ticks(sql, clock, missed, late, expected):
    sql.client.schedule("s", "q", "@hourly", 1, missed=missed)
    clock.advance(3 * HOUR + late)
    assert sent(sql) == expected
    clock.advance(HOUR - late)
    assert sent(sql) == ["04:00"]


def test_the_latest_tick_is_found_after_any_gap(sql, clock):
    sql.client.schedule("often", "q", "* * * * *", 1)
    sql.client.schedule("uneven", "q", "1-7 3 * * *", 1)
    clock.advance(3650 * 24 * HOUR + 5 * HOUR + 59 * SECOND)
    assert sent(sql) == ["05:00", "03:07"]


def test_catching_up_is_bounded_and_lets_others_take_a_turn(sql, clock):
    sql.client.schedule("behind", "q", "*/10 * * * *", "behind", missed="all")
    sql.client.schedule("other", "q", "@hourly", "other")
    clock.advance(HOUR + SECOND)
    assert [run(sql, 3) for _ in range(4)] == [(3, True), (3, True), (1, False), (0, False)]
    bodies = [message.body for message in sql.client.pop("q", 9)]
    assert bodies == [*["behind"] * 3, "other", *["behind"] * 3]


def test_one_schedule_sends_at_most_a_thousand_in_a_round(sql, clock):
    sql.client.schedule("s", "q", "* * * * *", 1, missed="all")
    clock.advance(24 * HOUR)
    assert [run(sql), run(sql)] == [(1000, True), (440, False)]
    assert len(set(sent(sql))) == 1440


def test_declaring_it_again_neither_skips_nor_repeats(sql, clock):
    sql.client.schedule("s", "q", "@hourly", 1)
    clock.advance(HOUR + SECOND)
    for expected in (["01:00"], []):
        assert not sql.client.schedule("s", "q", "@hourly", 1)
        assert sent(sql) == expected


def test_an_open_deploy_holds_back_only_what_it_changes(sql, connect, clock):
    sql.client.schedule("same", "q", "@hourly", "same", ttl=86400, headers={"a": 1})
    sql.client.schedule("changed", "q", "@hourly", "old")
    clock.advance(HOUR + SECOND)
    deploy = connect().begin()
    deploy.client.schedule("same", "q", "@hourly", "same", ttl=86400, headers={"a": 1})
    deploy.client.schedule("changed", "q", "@hourly", "new")
    assert run(sql) == (1, False)
    deploy.commit()
    assert run(sql) == (1, False)
    assert [message.body for message in sql.client.pop("q", 9)] == ["same", "new"]


def test_a_new_expression_keeps_a_due_tick_and_invents_no_past_ones(sql, clock):
    sql.client.schedule("s", "q", "@hourly", 1, missed="all")
    clock.advance(HOUR + SECOND)
    sql.client.schedule("s", "q", "0,30 * * * *", 1, missed="all")
    assert sent(sql) == ["01:00"]
    clock.advance(25 * MINUTE)
    sql.client.schedule("s", "q", "*/10 * * * *", 1, missed="all")
    clock.advance(15 * MINUTE)
    assert sent(sql) == ["01:30", "01:40"]


@pytest.mark.parametrize("cron", ["@hourly", "0 */1 * * *"])
def test_a_clock_set_back_repeats_nothing(sql, clock, cron):
    sql.client.schedule("s", "q", "@hourly", 1, missed="all")
    clock.advance(2 * HOUR)
    assert run(sql) == (2, False)
    clock.advance(-2 * HOUR)
    sql.client.schedule("s", "q", cron, 1, missed="all")
    for expected in (0, 0, 1):
        clock.advance(HOUR)
        assert run(sql) == (expected, False)


def test_a_round_that_rolls_back_loses_no_tick(sql, clock):
    sql.client.schedule("s", "q", "@hourly", 1)
    clock.advance(HOUR)
    assert run(sql.begin()) == (1, False)
    sql.rollback()
    assert sent(sql) == ["01:00"]


def test_an_old_snapshot_cannot_send_a_tick_again(sql, connect, clock):
    sql.client.schedule("s", "q", "@hourly", 1)
    clock.advance(HOUR)
    old = connect().begin("repeatable read")
    old.client.peek("q")
    run(sql)
    with refused("40001"):
        run(old)


def test_many_upkeeps_and_deploys_at_once_send_each_tick_once(sql, connect, clock):
    start = Barrier(8, action=lambda: clock.advance(MINUTE), timeout=20)

    def deploy_and_keep_up(connection):
        created = 0
        for _ in range(30):
            start.wait()
            created += connection.client.schedule(
                "s", "q", "* * * * *", connection.pid, missed="all"
            )
            connection.client.upkeep()
        return created

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(deploy_and_keep_up, [connect() for _ in range(8)])) == 1
    assert sent(sql) == [f"00:{minute:02}" for minute in range(2, 31)]


def test_workers_send_and_handle_each_tick_once(dsn, sql, clock):
    sql.client.schedule("s", "q", "@hourly", 1, missed="all")
    clock.advance(5 * HOUR)
    handled = []

    async def handle(message):
        handled.append(message.headers["schedule"]["tick"][11:16])

    workers = [Worker(dsn) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for worker in workers:
            worker.handler("q")(handle)
        running = [pool.submit(asyncio.run, worker.run()) for worker in workers]
        try:
            wait_for(lambda: len(handled) >= 5 and all(future.running() for future in running))
        finally:
            for worker in workers:
                worker.stop()
    assert [future.exception() for future in running] == [None] * 3
    assert sorted(handled) == ["01:00", "02:00", "03:00", "04:00", "05:00"]
    assert sql.client.stats("q").sent == 5


def test_a_broken_schedule_stops_nothing_else_and_keeps_its_tick(sql, clock):
    client = sql.client
    client.schedule("broken", "q", "30 * * * *", 1)
    client.schedule("sound", "q", "@hourly", 1)
    client.send("q", 0, ttl=0)
    sql.run("update trunkline.schedule set time_zone = 'Gone/Away' where name = 'broken'")
    clock.advance(HOUR)
    done = {task.task: task.done for task in client.upkeep()}
    assert (done["scheduled messages"], done["expired messages"]) == (1, 1)
    broken, sound = client.list_schedules()
    assert "Gone/Away" in broken.error
    assert (sound.error, sent(sql), run(sql, 1)) == (None, ["01:00"], (0, False))

    sql.run("update trunkline.schedule set time_zone = 'UTC'")
    clock.advance(10 * SECOND)
    assert (sent(sql), client.list_schedules()[0].error) == (["00:30"], None)


def test_a_locked_queue_delays_only_its_own_schedule(sql, connect, clock):
    client = sql.client
    client.create_queue("locked", storage="dedicated")
    client.send("locked", 0)
    table = sql.value("select tableoid::regclass::text from trunkline.message")
    client.purge("locked")
    for queue in ("locked", "q"):
        client.schedule(queue, queue, "@hourly", 1)
    clock.advance(HOUR)
    indexer = connect().begin()
    indexer.run(f"lock table {table} in share mode")
    assert run(sql) == (1, False)
    indexer.commit()
    clock.advance(10 * SECOND)
    assert sent(sql, "locked") == sent(sql) == ["01:00"]


def test_unschedule_and_drop_queue_remove_schedules(sql, clock):
    client = sql.client
    client.create_queue("other")
    for name, queue in {"c": "q", "b": "other", "a": "q"}.items():
        client.schedule(name, queue, "@hourly", name)
    assert [schedule.name for schedule in client.list_schedules("q")] == ["a", "c"]
    assert (client.unschedule("a"), client.unschedule("a")) == (True, False)
    client.drop_queue("other")
    assert [schedule.name for schedule in client.list_schedules()] == ["c"]
    clock.advance(HOUR)
    assert sent(sql) == ["01:00"]


def test_drop_queue_waits_for_an_open_round_and_leaves_nothing(sql, connect, clock):
    sql.client.schedule("s", "q", "@hourly", 1)
    clock.advance(HOUR)
    runner, dropper = connect().begin(), connect()
    run(runner)
    with ThreadPoolExecutor() as pool:
        dropped = pool.submit(dropper.client.drop_queue, "q")
        sql.wait_until_blocked(dropper)
        runner.commit()
        assert dropped.result()
    assert sql.rows("select from trunkline.message") == sql.client.list_schedules() == []


def test_bad_arguments_are_refused_when_it_is_declared(sql):
    good = {"name": "'s'", "queue": "'q'", "cron": "'@daily'", "body": "'1'"}
    for sqlstate, argument, values in [
        ("TL001", "queue", ["'nowhere'"]),
        ("TL002", "name", ["null", "''", "repeat('x', 201)", "chr(10)"]),
        ("TL002", "cron", ["null", "'often'", "'0 0 30 2 *'"]),
        ("TL002", "time_zone", ["null", "'Mars/Olympus'"]),
        ("TL002", "missed", ["null", "'some'"]),
        ("TL002", "body", ["null"]),
        ("TL003", "body", ["'{'"]),
        ("TL002", "headers", ["'[]'"]),
        ("TL004", "headers", ["jsonb_build_object('a', repeat('x', 1048560))"]),
        ("TL002", "key", ["''"]),
        ("TL002", "priority", ["null", "3"]),
        ("TL002", "ttl", ["'-1s'"]),
    ]:
        for value in values:
            named = ", ".join(f"{name} => {v}" for name, v in (good | {argument: value}).items())
            with refused(sqlstate, argument):
                sql.run(f"select trunkline.schedule({named})")
    with refused("TL002", "name"):
        sql.run("select trunkline.unschedule(null)")
    assert sql.client.list_schedules() == []
