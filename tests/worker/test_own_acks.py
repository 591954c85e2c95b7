"""A handler that acks through a client, in a transaction that the worker knows nothing of."""

import psycopg
import pytest

from tests.worker.waiting import LEASE, live, until
from trunkline import Client


@pytest.fixture(params=["ack", "ack_batch"])
def write(request, dsn, sql):
    """Writes a row and acks in one transaction, then commits or rolls back."""
    sql.run("create table done (id int, attempt int)")
    sql.client.configure_queue("q", backoff=0)
    sql.client.send("q", 1)

    def write(message, commit):
        with psycopg.connect(dsn) as connection:
            connection.execute("insert into done values (%s, %s)", [message.id, message.attempt])
            if request.param == "ack":
                Client(connection).ack(message)
            else:
                Client(connection).ack_batch([message])
            if not commit:
                connection.rollback()

    return write


@pytest.mark.parametrize(
    ("commits", "raises", "rows"),
    [(True, False, [(1, 1)]), (True, True, [(1, 1)]), (False, True, [(1, 2)]), (False, False, [])],
)
def test_each_ending(app, write, sql, drain, caplog, commits, raises, rows):
    @app.handler("q")
    def handle(message):
        write(message, commit=commits or message.attempt > 1)
        if raises and message.attempt == 1:
            raise RuntimeError("the first try")

    drain()
    assert sql.rows("select * from done") == rows
    assert live(sql.client) == sql.client.dead_letters("q") == []
    assert "lost its lease" not in caplog.text
    assert bool(caplog.text) == raises


def test_renewals_after_the_commit_cancel_nothing(app, write, client, drain, caplog):
    client.send("q", "renewed with the first")
    deadlines, finished = set(), []

    def renewed_twice():
        deadlines.update(message.available_at for message in client.peek("q"))
        return len(deadlines) > 2

    @app.handler("q", concurrency=2, lease=LEASE)
    async def handle(message):
        if message.id == 1:
            write(message, commit=True)
        await until(renewed_twice)
        finished.append((message.id, message.lease_lost))

    drain()
    assert (sorted(finished), caplog.text) == ([(1, False), (2, False)], "")
