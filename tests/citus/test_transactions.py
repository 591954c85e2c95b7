import psycopg
import pytest

from tests.support import Sql, ids, wait_for

TABLES = {
    "plain": "select",
    "distributed": "select create_distributed_table('orders', 'id')",
    "reference": "select create_reference_table('orders')",
}


def phases(sql, *statements):
    """Runs the statements, and returns in how many phases the nodes committed them."""
    said = []
    sql.connection.add_notice_handler(lambda notice: said.append(notice.message_primary))
    sql.run("set citus.log_remote_commands = on")
    for statement in statements:
        sql.run(statement)
    sql.run("reset citus.log_remote_commands")
    assert any("COMMIT" in line for line in said)
    return 2 if any("PREPARE TRANSACTION" in line for line in said) else 1


@pytest.fixture(params=TABLES)
def orders(request, sql):
    sql.run("create table orders (id integer primary key)")
    sql.run(TABLES[request.param])


def test_a_send_commits_or_rolls_back_with_business_rows(sql, orders):
    for end in ("rollback", "commit"):
        sql.begin()
        sql.client.send("q", end)
        sql.run("insert into orders select generate_series(1, 20)")
        sql.run(end)
    assert sql.value("select count(*) from orders") == 20
    assert [message.body for message in sql.client.receive("q", 9)] == ["commit"]


def test_a_commit_that_fails_on_any_node_sends_nothing(sql, orders):
    sql.run("alter table orders drop constraint orders_pkey")
    sql.run("alter table orders add unique (id) deferrable initially deferred")
    for id in range(8):
        sql.begin()
        sql.client.send("q", id)
        sql.run("insert into orders values (%s), (%s)", id, id)
        with pytest.raises(psycopg.Error, match=r"duplicate key|could not commit"):
            sql.commit()
    assert sql.client.receive("q") == []


def test_a_write_on_the_coordinator_brings_a_second_phase(sql):
    sql.run("create table orders (id integer)")
    send, write = "select trunkline.send('q', '1')", "insert into orders values (1)"
    sql.run(send)  # The first reserves ids, which is a write.
    assert phases(sql, send) == 1
    assert phases(sql, "begin", send, "commit") == 1
    assert phases(sql, "begin", send, write, "commit") == 2
    assert phases(sql, "begin", write, send, "commit") == 2
    assert phases(sql, f"{send}; {write}") == 2
    assert phases(sql, f"with w as ({write}) {send}") == 2
    undone = ["savepoint s", send, "rollback to s"]
    assert phases(sql, "begin", send, *undone, write, "commit") == 2
    assert phases(sql, "begin", *undone, send, write, "commit") == 2


def test_each_hot_call_is_one_statement_on_one_shard(sql):
    sql.client.send("q", 0)
    said = []
    sql.connection.add_notice_handler(lambda notice: said.append(notice.message_primary))
    sql.run("set citus.log_remote_commands = on")
    sql.client.send_batch("q", [1, 2])
    first, *rest = sql.client.receive("q", 3)
    sql.client.ack(first)
    sql.run(
        "select trunkline.exchange('q', %s::bigint[], %s::bigint[])",
        ids(rest),
        [message.receipt for message in rest],
    )
    statements = [line for line in said if not line.startswith(("issuing BEGIN", "issuing COMMIT"))]
    assert len(statements) == 4
    assert all(line.startswith("issuing INSERT INTO trunkline.call_") for line in statements)


def test_another_role_writes_business_rows_beside_its_send(sql, admin_dsn):
    with Sql(admin_dsn) as admin:
        admin.run("create table orders (id integer primary key)")
        admin.run("select create_distributed_table('orders', 'id')")
        admin.begin()
        for id in range(8):
            admin.run("insert into orders values (%s)", id)
            admin.client.send("q", id)
        assert admin.value("select count(*) from orders") == 8
        admin.commit()
    assert len(sql.client.receive("q", 9)) == 8


@pytest.fixture
def in_doubt(cluster, shards, sql):
    """Runs a statement on the queue's node as a forwarded call would, and leaves it prepared."""
    [(shard, *node)] = shards.of("q")
    database = sql.connection.info.dbname
    code = f"trunkline_{shard}_{sql.value('select trunkline._stamp()')}"
    with Sql(cluster.admin_dsn(node, database)) as there:

        def prepare(call):
            there.run("begin")
            there.run("set local citus.enable_manual_changes_to_shards = on")
            there.run(f"select {code}._enter(null, '{{test,UTC,0}}')")
            there.run(f"select {code}.{call}")
            there.run(f"prepare transaction '{database}'")
            return lambda: there.run(f"commit prepared '{database}'")

        yield prepare


def churn(sql):
    """Enough traffic to raise the watermark more than once."""
    for _ in range(4):
        sql.client.send_batch("q", [0] * 450)
        while messages := sql.client.receive("q", 100):
            assert {message.body for message in messages} == {0}
            sql.client.ack_batch(messages)


def test_the_watermark_passes_a_send_that_commits_later_on_its_node(sql, in_doubt):
    commit = in_doubt("send_batch('q', '{1}')")
    churn(sql)
    assert sql.value("select max(from_id) from trunkline.watermark where scan = 'claim'") > 1
    commit()
    assert ids(sql.client.receive("q")) == [1]


def test_a_key_stays_held_until_its_ack_commits_on_the_node(sql, in_doubt):
    sql.client.send_batch("q", [1, 2], key="k")
    [first] = sql.client.receive("q", lease=0)
    commit = in_doubt(f"ack('q', {first.id}, {first.receipt})")
    churn(sql)
    commit()
    assert ids(sql.client.receive("q", 9)) == [2]


def test_a_poll_finds_a_send_that_was_in_doubt_when_it_notified(sql, in_doubt):
    commit = in_doubt("send_batch('q', '{1}')")
    assert sql.rows("select * from trunkline.prepare_wait('{q}')") == []
    commit()
    assert sql.column("select queue from trunkline.prepare_wait('{q}')") == ["q"]


def test_a_commit_in_two_phases_wakes_a_consumer_on_the_coordinator(dsn, sql, shards):
    far = shards.queue_away_from(sql, "q")
    with psycopg.connect(dsn, autocommit=True) as listener:
        listener.execute("listen trunkline")
        listener.execute("select trunkline.prepare_wait(%s, '1 minute')", [["q", far]])
        sends = [f"select trunkline.send('{queue}', '1')" for queue in ("q", far)]
        assert phases(sql, "begin", *sends, "commit") == 2
        heard = listener.notifies(timeout=20, stop_after=2)
        assert {notice.payload for notice in heard} == {"q", far}


def test_dead_letters_reach_a_queue_on_another_node(sql, shards):
    far = shards.queue_away_from(sql, "q")
    sql.client.configure_queue("q", dead_letter_queue=far)
    sql.client.send("q", "rejected", key="k")
    [message] = sql.client.receive("q")
    sql.begin().client.reject(message)
    sql.rollback()
    assert sql.client.receive(far) == []
    sql.client.reject(message)
    sql.client.send("q", "expired", ttl=0)
    wait_for(lambda: sql.rows("select from trunkline.upkeep()"))
    arrived = sql.client.receive(far, 9)
    assert [(m.body, m.key, m.headers["dead_letter"]["reason"]) for m in arrived] == [
        ("rejected", "k", "rejected"),
        ("expired", None, "expired"),
    ]
    assert sql.value("select count(*) from trunkline.message") == 2


def test_a_write_to_a_node_that_was_read_first_is_atomic_with_a_send(sql, shards):
    sql.run("create table orders (id integer unique deferrable initially deferred)")
    sql.run("select create_distributed_table('orders', 'id', shard_count => 16)")
    [part] = shards.of("q")
    one, another = shards.admin.column(
        """select min(n) from generate_series(1, 500) n, pg_dist_shard_placement p
           where p.shardid = get_shard_id_for_distribution_column('orders', n)
             and (p.nodename, p.nodeport) <> (%s, %s)
           group by p.nodename, p.nodeport, p.shardid order by p.nodename, p.nodeport limit 2""",
        part.nodename,
        part.nodeport,
    )
    first = sql.client.send("q", 0)  # It reserves ids, which is a write on the coordinator.
    read, send = f"select from orders where id = {one}", "select trunkline.send('q', '1')"
    write = f"insert into orders values ({another})"
    for statements in ([read, send, write, write], [send, read, write, write]):
        sql.begin()
        for statement in statements:
            sql.run(statement)
        with pytest.raises(psycopg.Error, match=r"duplicate key|could not commit"):
            sql.commit()
    assert ids(sql.client.peek("q")) == [first]
