"""Upgrades: from each release to today's schema, and from today's to a made-up next one."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import psycopg
import pytest

from tests.cli.commands import refusal
from tests.deployments.next_release import NextRelease
from tests.deployments.servers import wait_until_held_up
from tests.deployments.states import carry_on, catalog, contents, fill, psql
from tests.django.conftest import Project
from tests.support import Sql, refused, wait_for
from trunkline import Client, schema
from trunkline.errors import SchemaMismatch

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.sql"))
MESSAGE_FILES = """
    select pg_relation_filenode(relid) from pg_partition_tree('trunkline.message') order by relid
"""
ALEMBIC = """
import sys, sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations
from trunkline.alembic import install

engine = sqlalchemy.create_engine(sys.argv[1].replace("postgresql:", "postgresql+psycopg:"))
context = MigrationContext.configure(engine.connect())
with Operations.context(context), context.begin_transaction():
    install()
"""


@pytest.fixture(scope="module")
def following(tmp_path_factory):
    return NextRelease(tmp_path_factory.mktemp("next"))


def version(sql):
    return sql.value("select trunkline.schema_version()")


@pytest.mark.parametrize("release", [*RELEASES, None], ids=lambda file: file and file.stem)
def test_an_upgrade_keeps_every_message_and_equals_a_fresh_install(
    release, server, new_database, following
):
    upgraded, fresh = new_database(installed=False), new_database(installed=False)
    fill(upgraded, release and release.read_text("utf-8"))
    fill(fresh, None if release else following.script_with_facades)
    with Sql(upgraded) as sql:
        before = contents(upgraded), sql.column(MESSAGE_FILES)
        psql(server, upgraded, schema.install_sql() if release else following.script)
        # An older snapshot would find a rewritten table empty.
        assert (contents(upgraded), sql.column(MESSAGE_FILES)) == before
        assert version(sql) == (schema.SCHEMA_VERSION if release else following.version)
    assert catalog(server, upgraded) == catalog(server, fresh)
    carry_on(upgraded)


@pytest.mark.parametrize("tool", ["command", "alembic", "django"])
def test_each_tool_upgrades(tool, following, empty_dsn, monkeypatch):
    project = Project(empty_dsn)
    if tool == "django":
        project.manage("migrate")
    schema.install(empty_dsn, pgmq=True)
    monkeypatch.setenv("PYTHONPATH", following.path)
    assert "Run `trunkline install`" in refusal(following.command("peek", "q", "--dsn", empty_dsn))
    if tool == "command":
        assert following.command("install", "--dsn", empty_dsn).returncode == 0
    elif tool == "alembic":
        subprocess.run([sys.executable, "-c", ALEMBIC, empty_dsn], check=True)
    else:
        project.manage("migrate")
    with Sql(empty_dsn) as sql:
        assert version(sql) == following.version
        assert sql.value("select pronargs from pg_proc where proname = 'purge_queue'") == 2


def test_two_versions_install_in_one_transaction(following, empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.begin().run(schema.install_sql())
        sql.run(following.script)
        assert sql.client.create_queue("q")
        assert sql.client.send("q", 1) == 1


def test_an_older_package_uses_a_schema_that_serves_it_but_never_installs(following, sql, dsn):
    sql.run(following.script)
    with Client(dsn) as client:
        assert client.send("q", 1) == 1
    with pytest.raises(SchemaMismatch, match=f"version {following.version}.*Upgrade the package"):
        schema.install(dsn)


def test_a_failed_upgrade_changes_nothing(following, server, sql, dsn):
    sql.run("create table trunkline.novelty ()")
    before = catalog(server, dsn)
    with refused("42P07"):
        sql.run(following.script)
    assert catalog(server, dsn) == before


def test_an_upgrade_refuses_an_old_snapshot(following, sql):
    with refused("TL006", "READ COMMITTED"):
        sql.begin("repeatable read").run(following.script)


def test_grants_and_the_users_own_objects_survive(following, sql, dsn, admin_dsn):
    schema.install(dsn, pgmq=True)
    sql.run("""
        revoke execute on function trunkline.pause, trunkline.purge, trunkline.pop from public;
        grant select on trunkline.queue, trunkline.message to pg_monitor;
        grant execute on function trunkline.pause, trunkline.purge to pg_monitor;
        create function pgmq.mine() returns integer return 7;
        create function trunkline.pause(integer) returns integer return 8;
        create function stop() returns boolean return trunkline.pause('q');
    """)
    rights = """
        select proname, array(select unnest(proacl)::text order by 1) from pg_proc
        where proname in ('pause', 'purge', 'pop', 'mine')
        union all
        select relname, relacl::text[] from pg_class where relname in ('queue', 'message')
        order by 1, 2
    """
    with Sql(admin_dsn) as admin:
        admin.run("create view sender with (security_barrier) as select trunkline.send('q', '1')")
        before = sql.rows(rights)
        with refused("TL006", "view public.sender depends on, and must be owner"):
            sql.run(following.script)
        admin.run(following.script)
        assert sql.rows(rights) == before
        assert admin.value("table sender") == 1
        assert admin.value("select reloptions from pg_class where relname = 'sender'")
    assert sql.rows("select pgmq.mine(), trunkline.pause(0), stop() as s") == [(7, 8, True)]


@pytest.mark.parametrize(
    ("definition", "name"),
    [
        ("create view v as select trunkline.purge('q')", "view public.v"),
        ("create view v as select trunkline.unschedule('s')", "view public.v"),
        ("create table t (id bigint default trunkline.send('q', '1'))", "table public.t"),
    ],
)
def test_an_object_that_cannot_follow_is_named_and_never_dropped(following, sql, definition, name):
    sql.run(definition)
    with refused("TL006", f"{name} depends on.*Drop it"):
        sql.run(following.script)
    assert version(sql) == schema.SCHEMA_VERSION


def test_an_upgrade_outwaits_a_long_transaction_while_traffic_flows(following, sql, connect):
    slow, installer = connect().begin(), connect()
    slow.client.send("q", "slow")
    asleep = "select wait_event = 'PgSleep' from pg_stat_activity where pid = %s"
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(installer.run, following.script)
        wait_for(lambda: sql.value(asleep, installer.pid))
        sql.client.send("q", "meanwhile")
        slow.commit()
        upgrade.result()
    assert version(sql) == following.version
    assert [message.body for message in sql.client.receive("q", 9)] == ["slow", "meanwhile"]


def test_an_upgrade_gives_up_at_the_lock_timeout_and_names_the_holder(following, sql, connect):
    slow = connect().begin()
    slow.client.send("q", 1)
    sql.run("set lock_timeout = '100ms'")
    with refused("55P03", f"waiting for process {slow.pid}, and changed nothing"):
        sql.run(following.script)
    assert version(sql) == schema.SCHEMA_VERSION


def test_in_a_deadlock_it_is_the_upgrade_that_gives_way(following, sql, connect):
    user, installer = connect().begin(), connect()
    user.run("select from trunkline.dead_letter")
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(installer.run, following.script)
        wait_until_held_up(sql, installer)
        user.client.send("q", 1)
        user.commit()
        upgrade.result()
    assert version(sql) == following.version


def test_under_live_traffic_no_call_fails_and_no_message_is_lost(following, sql, dsn, connect):
    schema.install(dsn, pgmq=True)
    sql.run("select pgmq.create('q')")
    sql.client.configure_queue("q", archive=True)
    sent, handled, numbers, stopping = [], [], itertools.count(), Event()

    def produce(own):
        n = next(numbers)
        with own.connection.transaction():
            sent.append(own.client.send("q", n, key=str(n % 5) if n % 2 else None, dedupe=str(n)))

    def consume(own):
        with own.connection.transaction():
            handled.extend(own.client.ack_batch(own.client.receive("q", 10)))

    def watch(own):
        own.run("select from pgmq.q_q limit 1 for update skip locked")
        own.client.upkeep()

    def repeat(step, own):
        while not stopping.wait(0.001):
            step(own)

    def flow():
        goal = len(handled) + 30
        wait_for(lambda: len(handled) >= goal or any(loop.done() for loop in loops))

    with ThreadPoolExecutor(5) as pool:
        steps = (produce, produce, consume, consume, watch)
        loops = [pool.submit(repeat, step, connect()) for step in steps]
        try:
            flow()
            sql.run(following.script)
            flow()
        finally:
            stopping.set()
    for loop in loops:
        loop.result()
    wait_for(lambda: consume(sql) or not sql.client.peek("q"))
    assert sorted(handled) == sorted(sent)
    assert version(sql) == following.version


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_a_release_upgrades_whole_under_its_own_traffic(release, server, empty_dsn):
    """A call that waited for the upgrade may be told to try again."""
    fill(empty_dsn, release.read_text("utf-8"))
    sent, handled, numbers, stopping = [], [], itertools.count(), Event()

    def produce(own):
        n = next(numbers)
        send = "select trunkline.send('live', %s::json, key => %s, dedupe => %s)"
        sent.append(
            own.value(send, str(n), str(n % 5) if n % 2 else None, str(n) if n % 3 else None)
        )

    def consume(own):
        take = (
            "select id from trunkline.receive('live', 10) where trunkline.ack('live', id, receipt)"
        )
        handled.extend(own.column(take))

    def repeat(step):
        with Sql(empty_dsn) as own:
            while not stopping.wait(0.001):
                with suppress(psycopg.errors.SerializationFailure):
                    step(own)

    def flow():
        goal = len(handled) + 100
        wait_for(lambda: len(handled) >= goal or any(loop.done() for loop in loops))

    with Sql(empty_dsn) as sql, ThreadPoolExecutor(4) as pool:
        sql.run("select trunkline.create_queue('live')")
        before = contents(empty_dsn)
        loops = [pool.submit(repeat, step) for step in (produce, produce, consume, consume)]
        try:
            flow()
            psql(server, empty_dsn, schema.install_sql())
            flow()
        finally:
            stopping.set()
        for loop in loops:
            loop.result()
        wait_for(lambda: consume(sql) or not sql.client.peek("live"))
    assert sorted(handled) == sorted(sent)
    assert contents(empty_dsn) == before
    carry_on(empty_dsn)


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_an_upgrade_carries_over_rights_history_and_unfinished_housekeeping(release, empty_dsn):
    with Sql(empty_dsn) as sql, Sql(empty_dsn) as rival:
        sql.run(release.read_text("utf-8"))
        sql.run("""
            select trunkline.create_queue('q', rate_limit => 9);
            select trunkline.create_queue('gone');
            select trunkline.grant('q', 'pg_monitor', 'consume');
            select trunkline.send('q', '1', key => 'k')""")
        [first] = sql.rows("select id, receipt from trunkline.receive('q')")
        # The key's next message is parked while its first is acked, so only a recheck frees it.
        rival.begin().run("select trunkline.ack('q', %s, %s)", *first)
        sql.run("select trunkline.send('q', '2', key => 'k')")
        assert sql.rows("select from trunkline.receive('q')") == []
        rival.commit()
        rival.begin("repeatable read").run("select 1")
        sql.run("select trunkline.send('gone', '3')")
        rival.run("select trunkline.drop_queue('gone'); commit")
        sql.run("select trunkline.upkeep()")
        history = sql.rows("select * from trunkline.history('q')")

        sql.run(schema.install_sql())
        assert sql.rows("select * from trunkline.history('q')") == history != []
        assert sql.client.list_grants("q") == {"pg_monitor": ["consume"]}
        assert [message.body for message in sql.client.pop("q")] == [2]
        sql.client.upkeep()
        assert sql.value("select count(*) from trunkline.message") == 0


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_a_role_that_may_execute_only_some_functions_keeps_them(release, server, empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run(release.read_text("utf-8"))
        sql.run("""
            select trunkline.create_queue('q');
            select trunkline.grant('q', 'pg_monitor', 'produce, consume');
            revoke execute on all functions in schema trunkline from public;
            grant execute on function trunkline.send to pg_monitor""")
        sql.run(schema.install_sql())
    with Sql(f"{server.dsn.rpartition('/')[0]}/{empty_dsn.rpartition('/')[2]}") as limited:
        limited.run("set role pg_monitor")
        assert limited.value("select trunkline.send('q', '1')") == 1
        with refused("42501", "function pop"):
            limited.run("select trunkline.pop('q')")
