from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support import Sql, ids, refused
from trunkline import schema


def test_queues_spread_over_the_nodes(sql, shards):
    for number in range(12):
        sql.client.create_queue(f"q{number}")
    assert len({shards.of(f"q{number}")[0].nodeport for number in range(12)}) > 1


def test_an_installation_keeps_all_that_it_holds(empty_dsn):
    schema.install(empty_dsn, pgmq=True, mq=True)
    with Sql(empty_dsn) as sql:
        sql.run("select trunkline.create_queue('q', archive => true, retention => '1 day')")
        sql.run("select trunkline.create_queue('own', storage => 'dedicated')")
        sql.run("select trunkline.create_queue('fast', storage => 'unlogged')")
        sql.run("select pgmq.create('p'), mq.enqueue('7')")
        sql.run("select pgmq.send('p', '8')")
        for queue in ("own", "fast"):
            sql.client.send(queue, queue)
        sql.client.send_batch("q", [1, 2, 3])
        done, dead, held = sql.client.receive("q", 3)
        sql.client.ack(done)
        sql.client.reject(dead)
        first = sql.client.send("q", 4, key="k", dedupe="d")
        second = sql.client.send("q", 5, key="k")

        schema.install(empty_dsn, citus=True)

        assert sql.value("select count(*) from pg_dist_shard") > 0
        assert sql.value("select sent from trunkline.stats('q')") == second
        assert sql.client.send("q", 6, dedupe="d") == first
        assert sql.client.send("q", 6) > second
        assert [message.body for message in sql.client.receive("q", 9)] == [4, 6]
        assert sql.value("select trunkline.ack('q', %s, %s)", held.id, held.receipt)
        assert sql.column("select id from trunkline.archived('q')") == [done.id, held.id]
        assert sql.column("select id from trunkline.dead_letters('q')") == [dead.id]
        for queue in ("own", "fast"):
            assert [message.body for message in sql.client.receive(queue)] == [queue]
        assert sql.column("select message from pgmq.q_p") == [8]
        assert sql.column("select message from mq.queue") == [7]


def test_an_unlogged_queue_that_a_crash_emptied_reuses_no_id_and_frees_its_keys(empty_dsn):
    schema.install(empty_dsn)
    with Sql(empty_dsn) as sql:
        sql.client.create_queue("fast", storage="unlogged")
        lost = sql.client.send("fast", 1, dedupe="d")
        sql.run("""truncate trunkline.message_1, trunkline.canary;
                   select setval(ids, 1, false) from trunkline.queue""")
        schema.install(empty_dsn, citus=True)
        assert sql.client.send("fast", 2, dedupe="d") > lost
        assert [message.body for message in sql.client.receive("fast")] == [2]


def test_installing_again_keeps_it_distributed_beside_an_open_sender(dsn, sql, connect):
    sender = connect().begin()
    sender.client.send("q", 1)
    schema.install(dsn)
    sender.client.send("q", 2)
    sender.commit()
    assert ids(sql.client.receive("q", 9)) == [1, 2]


def test_a_new_version_reaches_every_shard(sql, shards):
    far = shards.queue_away_from(sql, "q")
    for wording in ("up to 8 MiB", "no more than 8 MiB", "8 MiB at the most"):
        sql.run(schema.install_sql().replace("at most 8 MiB", wording))
        for queue in ("q", far):
            with refused("TL004", wording):
                sql.run("select trunkline.send(%s, to_json(repeat('x', 9000000)))", queue)


def test_a_transaction_can_install_and_send(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run("begin")
        schema.install(sql.connection, citus=True)
        sql.run("select trunkline.create_queue('q'), trunkline.send('q', '1')")
        sql.commit()
        assert ids(sql.client.receive("q")) == [1]


def test_moving_by_logical_replication_is_refused(sql):
    with refused("0A000", "drain the old ones"):
        sql.run("select trunkline.begin_move()")


@pytest.mark.parametrize("storage", ["dedicated", "unlogged"])
def test_every_storage_moves_with_its_shard(sql, shards, storage):
    sql.client.create_queue("stored", storage=storage)
    sql.client.send("stored", 1)
    shards.move_queue("stored", "auto")
    assert ids(sql.client.receive("stored")) == [1]


def test_a_call_that_waited_for_the_distribution_must_start_again(empty_dsn):
    schema.install(empty_dsn, mq=True)
    calls = [
        "trunkline.send_batch('q', '{1}')",
        "trunkline.publish('t', '1')",
        "trunkline.pop('q')",
        "trunkline.purge_dead_letters('q')",
        "mq.mark_completed('{1}')",
    ]
    with ThreadPoolExecutor(2 * len(calls)) as pool, ExitStack() as stack:
        *callers, watcher, sql = (
            stack.enter_context(Sql(empty_dsn)) for _ in range(2 * len(calls) + 2)
        )
        queries = [f"select * from {call}" for call in calls] * 2
        sql.run("select trunkline.create_queue('q'), trunkline.bind('q', 't')")
        # The others have yet to compile their function, and so wait at an earlier point.
        for caller, query in zip(callers[: len(calls)], queries, strict=False):
            caller.run(query)

        sql.run("begin")
        schema.install(sql.connection, citus=True)
        waiting = [pool.submit(c.run, query) for c, query in zip(callers, queries, strict=True)]
        for caller in callers:
            watcher.wait_until_blocked(caller)
        sql.commit()

        for call, caller, query in zip(waiting, callers, queries, strict=True):
            with refused("40001", "distributed"):
                call.result()
            caller.run(query)
