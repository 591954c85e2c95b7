"""Where messages are kept, and what they survive: a crash, replication, a dump and restore."""

import subprocess

import pytest

from tests.support import Sql, ids
from trunkline import schema
from trunkline.local import temporary_postgres

STORAGES = ["shared", "unlogged", "dedicated"]


def table_of(sql, queue):
    return sql.rows(
        """select distinct c.oid, c.relpersistence
           from trunkline.message m join pg_class c on c.oid = m.tableoid
           where m.queue_id = (select id from trunkline.queue where name = %s)""",
        queue,
    )[0]


def exercise(client, queue):
    """Write to every table, and leave a message in every state."""
    client.configure_queue(queue, retention=3600, dedupe_window=3600)
    client.bind(queue, f"{queue}.#")
    client.send_batch(queue, range(1500))
    client.receive(queue, lease=3600)
    while client.pop(queue, 450):
        pass
    client.configure_queue(queue, max_leased=100, rate_limit=1000)
    client.send_batch(queue, range(5), keys=list("abccc"), dedupes=list("vwxyz"))
    archived, dead, held = client.receive(queue, 9, lease=3600)
    client.ack(archived, archive=True)
    client.reject(dead, error="no")
    client.send(queue, "delayed", delay=3600)
    client.publish(queue, "ready")
    client.configure_queue(queue, max_leased=None, rate_limit=None)
    client.upkeep()
    return held


def contents(client, queue):
    looks = (client.describe_queue, client.peek, client.dead_letters, client.archived)
    return [look(queue) for look in (*looks, client.list_bindings)]


def test_each_storage_has_the_table_that_it_asked_for(sql):
    queues = {f"{storage} {n}": storage for storage in STORAGES for n in (1, 2)}
    for queue, storage in queues.items():
        sql.client.create_queue(queue, storage=storage)
        sql.client.send(queue, 1)
        assert sql.client.describe_queue(queue).storage == storage
    tables = {queue: table_of(sql, queue) for queue in queues}
    assert [table.relpersistence for table in tables.values()] == list("ppuupp")
    assert len(set(tables.values())) == 4


def test_queues_in_different_tables_never_touch_each_others_rows(sql):
    """Their rows have the same ids, and lie at the same addresses."""
    client = sql.client
    for storage in STORAGES:
        client.create_queue(storage, storage=storage)
    held = {storage: exercise(client, storage) for storage in STORAGES}
    for storage in STORAGES:
        others = [contents(client, other) for other in STORAGES if other != storage]
        client.ack(held[storage])
        assert ids(client.pop(storage, 9)) == [1504, 1507]
        assert client.purge(storage) == 3
        assert [contents(client, other) for other in STORAGES if other != storage] == others


def test_making_a_table_and_traffic_do_not_wait_for_each_other(sql, connect):
    user, creator = connect().begin(), connect().begin()
    user.client.send("q", 1)
    for storage in STORAGES:
        creator.client.create_queue(storage, storage=storage, retention=60)
    assert user.client.ack_batch(user.client.receive("q"), archive=True) == [1]
    assert sql.begin().client.send("q", 2) == 2


def test_a_dropped_queues_table_starts_empty_for_the_next(sql):
    sql.client.create_queue("old", storage="dedicated")
    sql.client.send("old", "old")
    sql.client.drop_queue("old")
    sql.client.create_queue("new", storage="dedicated")
    sql.client.send("new", "new")
    assert [message.body for message in sql.client.receive("new", 9)] == ["new"]


def test_a_crash_loses_only_unlogged_messages_and_reuses_no_id():
    with temporary_postgres({"fsync": "off"}) as server:
        schema.install(server.dsn)
        with Sql(server.dsn) as sql:
            for storage in STORAGES:
                sql.client.create_queue(storage, storage=storage, lease=7)
            held = {storage: exercise(sql.client, storage) for storage in STORAGES}
            before = {storage: contents(sql.client, storage) for storage in STORAGES}
            last = [sql.client.send("unlogged", 0) for _ in range(40)][-1]
            server.restart("immediate")

        with Sql(server.dsn) as sql:
            client = sql.client
            before["unlogged"][1] = []
            assert {storage: contents(client, storage) for storage in STORAGES} == before
            for storage in ("shared", "dedicated"):
                client.ack(held[storage])
                assert ids(client.receive(storage, 9)) == [1504, 1507]
            sent = client.send("unlogged", "after", key="c", dedupe="x")
            assert sent > last
            assert ids(client.receive("unlogged", 9)) == [sent]
            assert client.ack_batch([held["unlogged"]]) == []


@pytest.mark.parametrize(
    "send",
    [
        lambda client: client.send("q", 0),
        lambda client: client.send("q", 0, dedupe="d"),
        lambda client: client.send_batch("q", [0])[0],
        lambda client: client.send_batch("q", [0], delay=1)[0],
        lambda client: client.send_batch("q", [0], dedupes=["d"])[0],
        lambda client: client.publish("topic", 0)["q"],
    ],
)
def test_every_way_of_sending_notices_that_the_unlogged_table_was_emptied(connect, send):
    sql = connect()
    sql.client.create_queue("q", storage="unlogged")
    sql.client.bind("q", "topic")
    assert send(sql.client) == 1
    assert sql.client.purge("q") == 1
    assert send(sql.client) == 2
    sql.run("truncate trunkline.message_1, trunkline.canary")
    open_sender = connect().begin()
    assert open_sender.client.send("q", 0) > 1000
    sql.run("set lock_timeout = '2s'")
    first = send(sql.client)
    open_sender.commit()
    assert sql.client.purge("q") == 2
    assert send(sql.client) == first + 1


def test_an_unlogged_queue_reuses_no_id_when_its_sequence_never_reached_the_disk():
    with temporary_postgres({"wal_writer_delay": "10s", "autovacuum": "off"}) as server:
        schema.install(server.dsn)
        with Sql(server.dsn) as sql, Sql(server.dsn) as left_open:
            sql.client.create_queue("q", storage="unlogged")
            left_open.begin().client.send("q", 0)  # logs the next 32 ids
            last = [sql.client.send("q", 0) for _ in range(20)][-1]
            server.restart("immediate")
            left_open.connection.close()
        with Sql(server.dsn) as sql:
            assert sql.client.send("q", 0) > last


def test_every_table_can_be_published_for_logical_replication(sql, admin_dsn):
    sql.client.create_queue("dedicated", storage="dedicated")
    with Sql(admin_dsn) as admin:
        admin.run("create publication everything for all tables")
    for queue in ("q", "dedicated"):
        exercise(sql.client, queue)
    tables = sql.column("""
        select oid::regclass::text from pg_class
        where relnamespace = 'trunkline'::regnamespace and relkind = 'r' and relpersistence = 'p'
    """)
    assert sql.value("select count(*) from pg_publication_tables") == len(tables)
    for table in tables:
        sql.run(f"delete from {table} where false")  # refused without a replica identity


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same server", "new server"])
def test_a_dump_restores_to_a_queue_that_carries_on(server, sql, dsn, empty_dsn, elsewhere):
    for storage in STORAGES:
        sql.client.create_queue(storage, storage=storage)
    held = {storage: exercise(sql.client, storage) for storage in STORAGES}
    dump = subprocess.check_output([server.bin_dir / "pg_dump", "--format=custom", dsn])

    def restore_and_check(target):
        restore = [server.bin_dir / "pg_restore", "--exit-on-error", "--no-owner", "-d", target]
        subprocess.run(restore, input=dump, check=True)
        schema.install(target)
        with Sql(target) as restored:
            client = restored.client
            for storage in STORAGES:
                assert contents(client, storage) == contents(sql.client, storage)
                assert client.send(storage, 0, dedupe="v") == 1501
                assert client.publish(storage, 0) == {storage: 1508}
                client.ack(held[storage], archive=True)
                assert ids(client.receive(storage, 9)) == [1504, 1507, 1508]
            assert client.create_queue("new", storage="dedicated", retention=60)
            assert client.upkeep()
            assert client.drop_queue("shared")

    if elsewhere:
        with temporary_postgres({"fsync": "off"}) as other:
            restore_and_check(other.dsn)
    else:
        restore_and_check(empty_dsn)


@pytest.mark.parametrize("storage", ["shared", "unlogged"])
def test_serializable_senders_do_not_fail_each_other(connect, storage):
    sql = connect()
    sql.client.create_queue("q", storage=storage)
    senders = [connect().begin("serializable") for _ in range(2)]
    for sender in senders * 2:
        sender.client.send("q", 0)
    for sender in senders:
        sender.commit()
    assert len(sql.client.peek("q")) == 4
