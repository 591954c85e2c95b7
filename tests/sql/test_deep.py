"""The deepest JSON that a queue takes stops none of its other messages."""

import psycopg
import pytest

from trunkline import schema


def deepest(sql, call):
    low, high = 1, 1_000_000
    while low < high:
        middle = (low + high + 1) // 2
        try:
            with sql.connection.transaction(force_rollback=True):
                sql.run(call, "[" * middle + "]" * middle)
            low = middle
        except psycopg.errors.StatementTooComplex:
            high = middle - 1
    return "[" * (low - 5) + "]" * (low - 5)


@pytest.mark.parametrize(
    "send",
    [
        "select pgmq.send('q', %s::jsonb)",
        """select pgmq.send('q', '0', ('{"a": ' || %s || '}')::jsonb)""",
        "select trunkline.send('q', %s::json)",
    ],
    ids=["jsonb body", "headers", "json body"],
)
@pytest.mark.parametrize("forwarding", [False, True])
def test_it_is_received_shown_and_buried_like_any_other(sql, dsn, send, forwarding):
    schema.install(dsn, pgmq=True)
    sql.run("select pgmq.create('q'), trunkline.create_queue('dead')")
    sql.client.configure_queue("q", dead_letter_queue="dead" if forwarding else None)
    deep = deepest(sql, send)
    sql.run(send, deep)
    kept = "select strpos(concat(body, headers), %s) > 0 from trunkline.{}"
    assert sql.column(kept.format("peek('q')"), deep) == [True]
    assert sql.rows("select msg_id from pgmq.read('q', 0, 9)")
    assert sql.value("select trunkline.reject('q', id, receipt) from trunkline.receive('q')")
    where = "peek('dead')" if forwarding else "dead_letters('q')"
    assert sql.column(kept.format(where), deep) == [True]
