from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ids, refused, wait_for


@pytest.mark.parametrize("mode", ["block_writes", "auto"])
def test_a_moved_queue_keeps_its_messages_and_reuses_no_id(sql, shards, mode):
    drawn = []
    for _ in range(3):
        drawn += sql.client.send_batch("q", [0] * 600)
        sql.client.ack_batch(sql.client.receive("q", 600))
        drawn.append(sql.begin().client.send("q", "undone"))
        sql.rollback()
        drawn += sql.client.send_batch("q", ["first", "second"], key="k")
        [held] = sql.client.receive("q", 9)

        before = shards.of("q")
        shards.move_queue("q", mode)
        assert shards.of("q") != before

        assert sql.client.receive("q") == []
        assert sql.value("select trunkline.ack('q', %s, %s)", held.id, held.receipt)
        assert [message.body for message in sql.client.pop("q", 9)] == ["second"]
    assert drawn == sorted(set(drawn))


@pytest.mark.parametrize("moves", [1, 2])
def test_a_watermarks_transaction_ids_count_on_no_other_node_nor_on_a_return(sql, shards, moves):
    sql.client.receive("q")
    sql.client.send("q", 1)
    sql.run(
        """update trunkline.watermark set from_id = 1e9, claimed_to = 1e9,
               open_xids = '{4000000000}', open_ids = '{1}', open_times = '{-infinity}'"""
    )
    assert sql.client.receive("q") == []
    for _ in range(moves):
        shards.move_queue("q")
    assert ids(sql.client.receive("q")) == [1]


def test_a_watermarks_times_do_not_count_on_a_node_whose_clock_is_behind(sql, shards):
    sql.client.receive("q")
    sql.client.send("q", 1, priority=1)
    sql.run("update trunkline.watermark set taken_at = '2999-01-01', from_time = '2999-01-01'")
    assert sql.client.receive("q") == []
    shards.move_queue("q")
    assert ids(sql.client.receive("q")) == [1]


def test_a_move_waits_for_an_open_sender(sql, connect, shards):
    sender = connect().begin()
    sender.client.send("q", 1)
    with ThreadPoolExecutor() as pool:
        [part] = shards.of("q")
        moving = pool.submit(shards.move, part.shardid)
        wait_for(lambda: sql.value("select pg_blocking_pids(%s)", shards.admin.pid))
        sender.commit()
        moving.result()
    assert ids(sql.client.receive("q")) == [1]


def test_nobody_waits_for_the_first_transaction_after_a_move(sql, connect, shards):
    shards.move_queue("q")
    first = connect().begin()
    first.client.send("q", 1)
    sql.begin().client.send("q", 2)
    sql.commit()
    first.commit()
    assert [message.body for message in sql.client.receive("q", 9)] == [1, 2]


def test_a_read_only_transaction_can_look_after_a_move(sql, shards):
    sql.client.send("q", 1)
    shards.move_queue("q")
    sql.run("begin isolation level repeatable read read only")
    assert sql.column("select ready from trunkline.stats('q')") == [1]


def test_a_split_shard_and_the_coordinator_can_hold_a_queue(sql, cluster, shards):
    sent = [sql.client.send("q", 1)]
    shards.admin.run(
        """select isolate_tenant_to_new_shard('trunkline.call', id, 'CASCADE', 'block_writes')
           from trunkline.queue"""
    )
    sent.append(sql.client.send("q", 2))
    shards.admin.run(
        "select citus_set_node_property(%s, %s, 'shouldhaveshards', true)", *cluster.nodes[0]
    )
    shards.admin.run(
        "select citus_move_shard_placement(%s, %s, %s, %s, %s, 'block_writes')",
        *shards.of("q")[0],
        *cluster.nodes[0],
    )
    sent.append(sql.client.send("q", 3))
    assert ids(sql.client.receive("q", 9)) == sent


@pytest.mark.parametrize("used_since", [False, True])
def test_a_snapshot_from_before_a_shard_came_must_start_again(sql, connect, shards, used_since):
    far = shards.queue_away_from(sql, "q")
    sql.client.send("q", 1, dedupe="d")
    old = connect().begin("repeatable read")
    old.client.peek(far)
    shards.move_queue("q")
    if used_since:
        sql.client.peek("q")
    with refused("40001", "moved"):
        old.run("select trunkline.send('q', '2', dedupe => 'd')")
    old.rollback()
    sql.client.peek("q")  # A snapshot must also be later than the first call on the new node.
    assert old.begin("repeatable read").client.send("q", 2, dedupe="d") == 1


def test_a_transaction_that_has_used_the_shard_can_use_another_of_its_queues(sql, shards):
    for number in range(8):
        sql.client.create_queue(f"q{number}")
    for shard in {shards.of(f"q{number}")[0].shardid for number in range(8)}:
        shards.move(shard)
    sql.begin()
    assert all(sql.client.send(f"q{number}", 1) for number in range(8))


def test_a_send_that_waited_for_a_split_is_not_left_in_the_old_shard(sql, connect, shards):
    sender, late = connect().begin(), connect()
    sent = [sender.client.send("q", 1)]
    with ThreadPoolExecutor() as pool:
        splitting = pool.submit(
            shards.admin.run,
            """select isolate_tenant_to_new_shard('trunkline.call', id, 'CASCADE', 'block_writes')
               from trunkline.queue""",
        )
        sql.wait_until_blocked(shards.admin)
        sending = pool.submit(late.value, "select trunkline.send('q', '2')")
        sql.wait_until_blocked(late)
        sender.commit()
        splitting.result()
        with refused("40001", "split"):
            sending.result()
    sent.append(late.client.send("q", 2))
    assert ids(sql.client.receive("q", 9)) == sent


def test_an_old_snapshot_sets_nothing_up_on_the_node_that_a_shard_has_left(sql, connect, shards):
    """A sequence's lock outlasts a savepoint, so the setting up would wait for its own caller."""
    old = connect().begin("repeatable read")
    old.run("savepoint undone")
    old.client.send("q", 1)
    old.run("rollback to undone")
    shards.move_queue("q")
    shards.admin.run("call citus_cleanup_orphaned_resources()")
    with refused("40001"):
        old.run("select trunkline.send('q', '2')")
    old.rollback()
    sent = old.client.send("q", 3)
    assert ids(sql.client.receive("q", 9)) == [sent]
