"""`trunkline demo`."""

import re

import pytest

from tests.cli.commands import trunkline
from tests.support import Sql
from trunkline.cli.commands.demo.narrator import Narrator
from trunkline.cli.common import CommandError


def test_the_demo_runs_in_a_pipe_and_ignores_the_configured_database(empty_dsn, tmp_path):
    configured = {"TRUNKLINE_DSN": empty_dsn, "DATABASE_URL": empty_dsn, "PGSSLMODE": "require"}
    result = trunkline("demo", env=configured | {"PYTHONIOENCODING": "ascii"}, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    story = [
        "fsync on, synchronous commit on",
        "see 0 orders and 0 messages",
        "see 1 order and 1 message",
        "Order 118 has 1 invoice for 42.00 EUR, from attempt 1",
        "Order 119 left 0 orders and 0 messages",
        "dies of SIGKILL",
        "the lease lapsed",
        "Order 120 has 1 invoice for 19.00 EUR, from attempt 2",
        "attempt 3 +LookupError: no exchange rate for CHF",
        "Order 121 has 1 invoice for 267.50 EUR",
        r"handle +100,000 messages in [\d.]+ s: [\d,]+ a second",
        "100,000 runs for 100,000 distinct messages; 0 messages left",
    ]
    assert re.search(".*".join(story), result.stdout, re.DOTALL), result.stdout
    assert all(line.isprintable() and len(line) <= 80 for line in result.stdout.splitlines())
    with Sql(empty_dsn) as sql:
        assert sql.rows("select to_regnamespace('trunkline'), to_regclass('orders')") == [
            (None, None)
        ]


def test_a_wrong_outcome_ends_the_demo():
    with pytest.raises(CommandError, match="2 invoices"):
        Narrator().proof(False, "Order 118 has 2 invoices")
