import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.support import Sql, refused
from trunkline import Client, schema
from trunkline.errors import SchemaMismatch, SchemaMissing

CATALOG = """
    select pg_get_functiondef(oid) from pg_proc where pronamespace = 'trunkline'::regnamespace
    union all
    select relname from pg_class where relnamespace = 'trunkline'::regnamespace
    order by 1
"""


def round_trip(dsn):
    with Client(dsn) as client:
        client.create_queue("trip")
        client.send("trip", "there and back")
        return [message.body for message in client.pop("trip")] == ["there and back"]


def test_an_ordinary_owner_installs_it_with_no_extension(empty_dsn):
    schema.install(empty_dsn)
    assert round_trip(empty_dsn)
    with Sql(empty_dsn) as sql:
        assert sql.value("select current_setting('is_superuser')") == "off"
        assert sql.column("select extname from pg_extension") == ["plpgsql"]
        assert sql.value("select trunkline.schema_version()") == schema.SCHEMA_VERSION


def test_installing_again_changes_nothing(dsn, sql):
    sql.client.send_batch("q", [1, 2])
    [held] = sql.client.receive("q")
    before = sql.column(CATALOG), sql.client.peek("q"), sql.client.list_queues()
    schema.install(dsn)
    assert (sql.column(CATALOG), sql.client.peek("q"), sql.client.list_queues()) == before
    sql.client.ack(held)


def test_installing_again_restores_a_function(dsn, sql):
    before = sql.column(CATALOG)
    sql.run("drop function trunkline.pop")
    schema.install(dsn)
    assert sql.column(CATALOG) == before


def test_installing_again_and_traffic_do_not_wait_for_each_other(sql, connect):
    user, installer = connect().begin(), connect().begin()
    user.client.send("q", 1)
    schema.install(installer.connection)
    user.client.ack(user.client.receive("q")[0], archive=True)
    installer.commit()
    user.commit()
    assert len(sql.client.archived("q")) == 1


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_installers_may_race(empty_dsn, isolation):
    with Sql(empty_dsn) as sql:
        sql.run(
            f"alter database {sql.connection.info.dbname} "
            f"set default_transaction_isolation = '{isolation}'"
        )
    start = Barrier(4)

    def install(_):
        start.wait()
        schema.install(empty_dsn)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(install, range(4)))
    assert round_trip(empty_dsn)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_an_installer_waits_for_an_open_one(empty_dsn, ending):
    with ThreadPoolExecutor() as pool, Sql(empty_dsn) as second, Sql(empty_dsn) as first:
        schema.install(first.begin().connection)
        waiting = pool.submit(schema.install, second.connection)
        first.wait_until_blocked(second)
        first.run(ending)
        waiting.result()
    assert round_trip(empty_dsn)


def test_on_a_connection_it_rolls_back_with_the_caller_and_leaves_settings_alone(empty_dsn):
    with Sql(empty_dsn) as sql:
        settings = sql.begin().rows("select name, setting from pg_settings")
        schema.install(sql.connection)
        assert set(settings) <= set(sql.rows("select name, setting from pg_settings"))
        sql.rollback()
        assert sql.value("select to_regnamespace('trunkline')") is None


def test_it_installs_into_a_schema_made_for_it_with_an_empty_search_path(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run("create schema trunkline; set search_path = ''")
        schema.install(sql.connection)
    assert round_trip(empty_dsn)


def test_the_printed_sql_runs_in_psql_twice(server, empty_dsn):
    psql = [server.bin_dir / "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", empty_dsn]
    for _ in range(2):
        done = subprocess.run(psql, input=schema.install_sql(), text=True, capture_output=True)
        assert (done.returncode, done.stderr) == (0, "")
    assert round_trip(empty_dsn)


def test_another_version_is_refused_and_left_alone(dsn, sql):
    newer = schema.SCHEMA_VERSION + 2  # The next one still serves this package.
    sql.run("update trunkline.installation set schema_version = %s", newer)
    sql.run("drop function trunkline.pop")
    before = sql.column(CATALOG)
    with pytest.raises(SchemaMismatch, match=f"version {newer}"):
        schema.install(dsn)
    with refused("TL006"):
        sql.run(schema.install_sql())
    with Client(dsn) as client, pytest.raises(SchemaMismatch, match="Upgrade the package"):
        client.send("q", 1)
    assert sql.column(CATALOG) == before


def test_tables_without_their_rows_are_refused(dsn, sql):
    sql.run("truncate trunkline.installation")
    with pytest.raises(SchemaMismatch, match="schema-only restore"):
        schema.install(dsn)


def test_default_privileges_open_no_table(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run("alter default privileges grant all on tables to public")
        for _ in range(2):
            schema.install(sql.connection, pgmq=True)
            assert not sql.column("""
                select relname from pg_class
                where relnamespace::regnamespace::text in ('trunkline', 'pgmq')
                  and relkind in ('r', 'p') and has_table_privilege('public', oid, 'select')
            """)


def test_default_privileges_open_no_sequence(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run("alter default privileges grant all on sequences to public")
        schema.install(sql.connection)
        assert not sql.column("""
            select relname from pg_class
            where relnamespace = 'trunkline'::regnamespace and relkind = 'S'
              and has_table_privilege('public', oid, 'select, update')
        """)


def test_what_the_same_migration_put_in_a_facades_schema_is_left_alone(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.begin().run("""
            create schema mq;
            create function mq.mine() returns integer return 1;
            create table mq.notes ();
            grant select on mq.notes to public
        """)
        schema.install(sql.connection, mq=True)
        assert not sql.value("select prosecdef from pg_proc where proname = 'mine'")
        assert sql.value("select has_table_privilege('public', 'mq.notes', 'select')")


def test_a_function_that_the_same_migration_put_beside_the_engine_is_left_alone(sql):
    sql.begin().run("""
        create function trunkline.mine() returns integer return 1;
        revoke execute on function trunkline.mine from public
    """)
    schema.install(sql.connection)
    assert sql.rows("""
        select prosecdef, has_function_privilege('public', oid, 'execute') from pg_proc
        where proname = 'mine'
    """) == [(False, False)]


def test_a_missing_schema_names_the_remedy(empty_dsn):
    with Client(empty_dsn) as client, pytest.raises(SchemaMissing, match="trunkline install"):
        client.send("q", 1)


def test_each_public_name_has_one_signature_and_every_definer_a_search_path(sql):
    assert not sql.column("""
        select proname from pg_proc where pronamespace = 'trunkline'::regnamespace
        group by proname
        having (count(*) > 1 and not starts_with(proname, '_'))
            or bool_or(prosecdef and not proconfig @> '{"search_path=pg_catalog, pg_temp"}')
    """)
