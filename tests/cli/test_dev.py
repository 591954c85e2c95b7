"""`trunkline dev`, and the plumbing that every command shares."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from trunkline.cli import common

TRUNKLINE = [sys.executable, "-m", "trunkline"]

# A command as the others are written, so that the plumbing is tested from outside.
CONNECT = """
import psycopg
from trunkline.cli import app, common, main

@app.command()
def connect(dsn: common.Dsn = None):
    psycopg.connect(common.resolve_dsn(dsn)).close()

main()
"""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def no_database_named(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PG") or name in ("TRUNKLINE_DSN", "DATABASE_URL"):
            monkeypatch.delenv(name)


@pytest.fixture
def data_dir():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # `nobody` cannot enter tmp_path
        yield Path(name)


@pytest.fixture
def start_dev(data_dir):
    with ExitStack() as stack:

        def start():
            process = subprocess.Popen(
                [*TRUNKLINE, "dev", "--data-dir", data_dir],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                # Tests that run as a background job would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            dsn = process.stdout.readline().strip()
            assert dsn, process.stderr.read()
            return process, dsn

        yield start


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_dev_keeps_its_data_and_dsn(start_dev, data_dir, sent):
    process, dsn = start_dev()
    with psycopg.connect(dsn) as conn:
        conn.execute("create table orders as select 118 as id")
    process.send_signal(sent)
    assert process.wait() == 0
    assert not (data_dir / "cluster/postmaster.pid").exists()

    assert start_dev()[1] == dsn
    with psycopg.connect(dsn) as conn:
        assert conn.execute("select id from orders").fetchall() == [(118,)]


def test_a_second_dev_says_so_and_disturbs_nothing(start_dev, data_dir):
    _, dsn = start_dev()
    second = run(*TRUNKLINE, "dev", "--data-dir", data_dir)
    assert (second.returncode, second.stdout) == (1, "")
    assert second.stderr.startswith(f"Error: A local server is already running in {data_dir}.")
    with psycopg.connect(dsn) as conn:
        assert conn.execute("select 1").fetchone() == (1,)


def test_dev_ends_when_its_server_does(start_dev, data_dir):
    process, _ = start_dev()
    os.kill(int((data_dir / "cluster/postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
    assert process.wait() == 1
    assert "Error: PostgreSQL has stopped" in process.stderr.read()


def test_help_loads_nothing_heavy():
    result = run(sys.executable, "-X", "importtime", "-m", "trunkline", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "dev" in result.stdout
    assert "typer" in loaded
    assert not loaded & {"asyncio", "msgspec", "psycopg", "rattler", "rich"}


def test_a_failed_connection_is_one_line_with_no_password(start_dev):
    _, dsn = start_dev()
    wrong = "postgresql://postgres:hunter2@" + dsn.rpartition("@")[2]
    result = run(sys.executable, "-c", CONNECT, "connect", "--dsn", wrong)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "password authentication failed" in line
    assert "hunter2" not in line


def test_with_no_database_the_error_says_how_to_name_one():
    result = run(sys.executable, "-c", CONNECT, "connect")
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert all(way in line for way in ("--dsn", "TRUNKLINE_DSN", "trunkline dev"))


def test_the_order_in_which_a_database_is_named(monkeypatch):
    monkeypatch.setenv("PGDATABASE", "libpq")
    assert common.resolve_dsn(None) == ""
    monkeypatch.setenv("DATABASE_URL", "postgres:///url")
    assert common.resolve_dsn(None) == "postgres:///url"
    monkeypatch.setenv("TRUNKLINE_DSN", "dbname=ours")
    assert common.resolve_dsn(None) == "dbname=ours"
    several_hosts = "postgresql://app:p%40ss@one:5432,two/shop?sslmode=require"
    assert common.resolve_dsn(several_hosts) == several_hosts
    with pytest.raises(common.CommandError, match="--dsn is empty"):
        common.resolve_dsn("")


@pytest.mark.parametrize(
    "dsn",
    [
        "mysql://app:hunter2@db/shop",
        "postgresql://app:hunter2%zz@db/shop",
        "postgresql://app:my@hunter2@db/shop",
        "postgresql://app:hunter2/x@db/shop",
        "password=my hunter2",
        "password=hunter2\udcff",
    ],
)
def test_a_malformed_dsn_is_not_quoted(dsn):
    with pytest.raises(common.CommandError, match="--dsn is not a PostgreSQL DSN") as caught:
        common.resolve_dsn(dsn)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("failed\n\tIs it running?\n", "failed Is it running?"),
        ("no queue \x1b[2J\r\x9b\u202e größe", r"no queue \x1b[2J\r\x9b\u202e größe"),
        ("at postgresql://app:hun@ter2@db/shop", "at postgresql://app:***@db/shop"),
        ("password='hunter 2' host=db", "password=*** host=db"),
    ],
)
def test_errors_are_made_safe_to_show(message, shown):
    assert common.describe(Exception(message)) == shown
