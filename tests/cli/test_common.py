"""The plumbing that every command shares."""

import os
import re
import sys
from importlib.metadata import version

import pytest

from tests.cli.commands import refusal, trunkline
from trunkline import InvalidArgument
from trunkline.cli import COMMANDS, common
from trunkline.schema import SCHEMA_VERSION


def run_and_list_modules(*arguments):
    result = trunkline(*arguments, env={"PYTHONVERBOSE": "1"})
    assert result.returncode == 0
    return result.stdout, set(re.findall(r"^import '(.+?)'", result.stderr, re.MULTILINE))


def test_help_loads_nothing_heavy():
    printed, loaded = run_and_list_modules("--help")
    assert all(f"\n  {name} " in printed for name in COMMANDS)
    assert "typer" in loaded
    assert not loaded & {"asyncio", "msgspec", "psycopg", "rattler", "rich"}


def test_a_command_loads_only_what_it_needs(dsn):
    _, loaded = run_and_list_modules("top", "--json", "--dsn", dsn)
    assert "trunkline.cli.commands.top" in loaded
    assert not loaded & {"rich", "trunkline.cli.commands.queues", "trunkline.worker"}


def test_the_version_needs_no_database():
    result = trunkline("--version")
    expected = f"Trunkline {version('trunkline')}, for schema version {SCHEMA_VERSION}\n"
    assert (result.returncode, result.stdout) == (0, expected)


@pytest.mark.parametrize("command", [["serve"], ["sqs", "--no-auth"]])
def test_a_missing_extra_is_named_with_its_command(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['uvicorn'] = None")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    line = refusal(trunkline(*command, env={"PYTHONPATH": path}))
    assert line.endswith(f"pip install 'trunkline[{command[0]}]'")


def test_a_failed_connection_is_one_line_with_no_password(empty_dsn):
    wrong = empty_dsn.replace("app-secret", "hunter2")
    result = trunkline("install", "--dsn", wrong)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "password authentication failed" in line
    assert "hunter2" not in line


def test_with_no_database_the_error_says_how_to_name_one():
    result = trunkline("install")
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
    with pytest.raises(InvalidArgument, match="--dsn is not a PostgreSQL DSN") as caught:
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
