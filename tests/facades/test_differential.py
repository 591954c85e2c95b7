"""Random sequences of calls give the same results on PGMQ and on the facade.

TRUNKLINE_TEST_SEEDS=100 runs more of them.
"""

import os
from datetime import UTC, datetime

import psycopg
import pytest
from psycopg.rows import tuple_row

from tests.facades.calls import QUEUES, Calls, Statement, view

SEEDS = range(int(os.environ.get("TRUNKLINE_TEST_SEEDS", "4")))
MOVES = 500


def comparable(column, value):
    """A time becomes whole hours from now, and a vt that has passed is now."""
    if isinstance(value, datetime):
        hours = round((value - datetime.now(UTC)).total_seconds() / 3600)
        return max(hours, 0) if column == "vt" else hours
    if column.endswith("_age_sec") and value is not None:
        return round(value / 3600)
    return value


def outcome(sql, statement):
    try:
        cursor = sql.connection.cursor(row_factory=tuple_row).execute(statement.text)
    except psycopg.Error as error:
        return error.sqlstate
    columns = [column.name for column in cursor.description or []]
    rows = [repr(list(map(comparable, columns, row))) for row in cursor] if columns else []
    return cursor.statusmessage, columns, rows if statement.ordered else sorted(rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_results_errors_and_tables_match(seed, connect, real):
    facade = connect()
    calls = Calls(seed, facade, grouped=seed % 2)
    history = []

    def compare(statement):
        assert outcome(facade, statement) == outcome(real, statement), "\n".join(
            line[:300] for line in [*history[-15:], statement.text]
        )

    for _ in range(MOVES):
        for statement in calls.move():
            compare(statement)
            history.append(statement.text)
        compare(Statement(f"select * from {calls.live}"))
    for queue in QUEUES:
        for prefix in "qa":
            compare(Statement(f"select * from {view(prefix, queue)}"))
