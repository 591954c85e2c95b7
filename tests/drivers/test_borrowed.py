"""A caller's connection or pool stays the caller's."""

import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

from tests.support import ids
from trunkline import SchemaMissing

pytest_plugins = ["tests.drivers.sources"]


def test_calls_join_the_transaction_and_never_end_it(api, dsn, sql):
    sql.run("create table orders (id int)")
    connection = api.connection(dsn)
    client = api.client(connection)

    def committed():
        return sql.column("select id from orders"), [m.body for m in sql.client.peek("q")]

    for order, end in [(1, connection.rollback), (2, connection.commit)]:
        client.send("q", order)  # the transaction's first statement
        connection.execute("insert into orders values (%s)", [order])
        connection.execute("savepoint s")
        client.send_batch("q", ["undone"])
        connection.execute("rollback to s")
        client.close()
        assert connection.info.transaction_status == TransactionStatus.INTRANS
        assert committed() == ([], [])
        end()
    assert committed() == ([2], [2])

    [message] = sql.client.receive("q")
    for end, left in [(connection.rollback, ([2], [2])), (connection.commit, ([], []))]:
        connection.execute("delete from orders")
        client.ack(message)
        end()
        assert committed() == left


def test_a_missing_schema_leaves_the_transaction_usable(api, empty_dsn):
    connection = api.connection(empty_dsn)
    with pytest.raises(SchemaMissing):
        api.client(connection).send("q", 1)
    assert connection.info.transaction_status == TransactionStatus.INTRANS


def test_a_serialization_failure_is_the_callers_to_retry(api, dsn, sql):
    sql.client.send("q", 1)
    [message] = sql.client.receive("q")
    connection = api.connection(dsn)
    connection.set_isolation_level(psycopg.IsolationLevel.REPEATABLE_READ)
    connection.execute("select 1")
    sql.client.extend(message)
    with pytest.raises(psycopg.errors.SerializationFailure):
        api.client(connection).ack(message)
    assert connection.info.transaction_status == TransactionStatus.INERROR


def test_the_connections_own_settings_do_not_matter(api, dsn, sql):
    cursors = psycopg.AsyncClientCursor if api.is_async else psycopg.ClientCursor
    options = {
        "autocommit": True,
        "row_factory": dict_row,
        "cursor_factory": cursors,
        "client_encoding": "latin1",
        "options": "-c search_path= -c intervalstyle=iso_8601 -c datestyle=german",
    }
    connection = api.connection(dsn, **options)
    for source in (connection, api.pool(dsn, **options)):
        client = api.client(source)
        sent = [client.send("q", "é", headers={"ü": 1}), *client.send_batch("q", ["ß"])]
        assert [(m.body, m.headers) for m in client.peek("q")] == [("é", {"ü": 1}), ("ß", {})]
        messages = client.receive("q", 2, lease=90.5)
        assert (ids(messages), [m.body for m in messages]) == (sent, ["é", "ß"])
        assert client.describe_queue("q").lease.total_seconds() == 30
        assert sorted(client.ack_batch(messages)) == sent
    assert connection.row_factory is dict_row


def test_a_pools_connection_goes_back_as_it_came(api, dsn, sql):
    pool = api.pool(dsn, size=1)
    client = api.client(pool)
    assert client.receive("q", wait=0.02) == []
    client.send("q", 1)
    client.close()
    assert ids(sql.client.peek("q")) == [1]
    connection = pool.getconn()
    assert not connection.autocommit
    assert connection.pgconn.exec_(b"select pg_listening_channels()").ntuples == 0
    pool.putconn(connection)
