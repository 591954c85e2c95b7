"""`trunkline import-pgmq`."""

import json
import subprocess

from tests.cli.commands import TRUNKLINE, refusal, trunkline
from tests.pgmq_import.installations import Hooks, assert_copied, schemas
from tests.support import Sql, wait_for
from trunkline.pgmq_import.session import Session


def command(dsn, *options):
    return trunkline("import-pgmq", "--dsn", dsn, *options)


def test_dry_run_then_import_then_drop(sql, dsn):
    planned = command(dsn, "--dry-run", "--drop-old")
    assert planned.returncode == 0
    assert planned.stdout.splitlines()[1].split() == ["q", "3", "0", "0", "-"]
    assert schemas(sql) == ["pgmq"]

    report = json.loads(command(dsn, "--json").stdout)
    assert (report["status"], report["old_tables"]) == ("imported", "kept")
    assert report["queues"][0]["messages"] == 3

    assert command(dsn, "--drop-old").returncode == 5
    assert "pgmq_old" in schemas(sql)
    assert "are dropped" in command(dsn, "--drop-old", "--yes").stdout
    assert schemas(sql) == ["pgmq", "trunkline"]


def test_exit_codes(sql, dsn, connect, new_database):
    assert command(dsn, "--cancel", "--dry-run").returncode == 2
    assert command(new_database(), "--json").returncode == 3

    sender = connect().begin()
    sender.run("select pgmq.send('q', '4')")
    busy = command(dsn, "--lock-timeout", "50ms", "--timeout", "0")
    assert (busy.returncode, f"process {sender.pid}" in busy.stderr) == (6, True)

    sql.run("create schema pgmq_old")
    refused = command(dsn)
    assert (refused.returncode, "Problem: Schema pgmq_old" in refused.stdout) == (4, True)


def test_sigkill_in_the_switch_loses_nothing(sql, dsn, connect):
    reader = connect().begin()
    reader.run("select from pgmq.a_q")
    arguments = ["import-pgmq", "--dsn", dsn, "--lock-timeout", "20"]
    with subprocess.Popen([*TRUNKLINE, *arguments]) as process:
        wait_for(
            lambda: sql.rows(
                "select from pg_locks where mode = 'AccessExclusiveLock' and not granted"
            )
        )
        process.kill()
    reader.rollback()
    assert command(dsn).returncode == 0
    assert_copied(sql)
    assert schemas(sql) == ["pgmq", "pgmq_old", "trunkline"]


def test_a_pooler_is_refused_before_its_connections_get_any_setting(sql, pooled_dsn):
    assert "pooler" in refusal(command(pooled_dsn))
    with Sql(pooled_dsn) as through:
        assert through.value("show synchronous_commit") == "on"


def test_it_gives_way_before_the_server_looks_for_a_deadlock(admin):
    for deadlock_timeout, lock_timeout in {"200ms": "100ms", "5s": "500ms"}.items():
        admin.run(f"set deadlock_timeout = '{deadlock_timeout}'")
        Session(admin.connection, None, 1, Hooks({}))
        assert admin.value("show lock_timeout") == lock_timeout


def test_no_timeout_of_the_roles_cuts_a_copy_short(admin):
    timeouts = "from pg_settings where name ~ '^(statement|transaction|idle_.*session)_timeout$'"
    admin.run(f"select set_config(name, '1h', false) {timeouts}")
    Session(admin.connection, None, 1, Hooks({}))
    assert set(admin.column(f"select setting {timeouts}")) == {"0"}
