"""The fixtures, as a user's test run meets them."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support import Sql
from tests.testing.runs import run_pytest
from trunkline import InvalidArgument
from trunkline.testing.databases import Databases

SUITE = """
import os

import psycopg
import pytest
from trunkline import Client

left_open = []

@pytest.fixture(scope="session")
def trunkline_template(trunkline_template):
    left_open.append(psycopg.connect(trunkline_template, autocommit=True))
    left_open[0].execute("create table orders (id int primary key)")
    Client(left_open[0]).create_queue("q")
    return trunkline_template

@pytest.mark.parametrize("round", range(3))
def test_starts_clean(trunkline, round):
    assert os.environ["TRUNKLINE_DSN"] == trunkline.dsn
    assert "TRUNKLINE_LISTEN_DSN" not in os.environ
    trunkline.assert_nothing_sent()
    connection = psycopg.connect(trunkline.dsn, autocommit=True)
    left_open.append(connection)
    connection.execute("insert into orders values (1)")
    assert connection.execute("select %s < now() + '1 hour'", [trunkline.now()]).fetchone()[0]
    assert trunkline.client.send("q", 1) == 1
    trunkline.skip(86400)
    print("port", connection.info.port)
"""


def test_it_loads_nothing_until_a_fixture_is_used(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    assert {m for m in sys.modules if m.startswith(('trunkline.', 'psycopg'))} == "
        "{'trunkline.errors', 'trunkline.testing', 'trunkline.testing.plugin'}"
    )
    assert "1 passed" in run_pytest(tmp_path)


def test_each_test_is_clean_and_the_environments_database_is_left_alone(
    tmp_path, server, empty_dsn
):
    (tmp_path / "test_shop.py").write_text(SUITE)
    named = dict.fromkeys(["TRUNKLINE_DSN", "TRUNKLINE_LISTEN_DSN", "DATABASE_URL"], empty_dsn)
    output = run_pytest(tmp_path, "-s", **named)
    assert "3 passed" in output
    assert f"port {server.port}\n" not in output
    with Sql(empty_dsn) as sql:
        assert sql.value("select to_regnamespace('trunkline')") is None


def test_a_server_that_is_named_gets_databases_of_its_own_and_keeps_none(tmp_path, server):
    (tmp_path / "test_shop.py").write_text(SUITE)
    url = urlsplit(server.dsn)._replace(path="", query="dbname=postgres&sslmode=disable").geturl()
    with Sql(server.dsn) as sql:
        before = sql.column("select datname from pg_database order by 1")
        output = run_pytest(tmp_path, "-s", f"--trunkline-server={url}")
        assert output.count(f"port {server.port}\n") == 3
        assert sql.column("select datname from pg_database order by 1") == before
        assert sql.value("select to_regnamespace('trunkline')") is None


def test_only_its_own_databases_are_copied(server, dsn, sql):
    with (
        closing(Databases(server.dsn)) as databases,
        pytest.raises(InvalidArgument, match="must return the DSN"),
        databases.temporary(dsn),
    ):
        pass
    assert sql.value("select 1") == 1  # it is still connected
