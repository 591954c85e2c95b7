"""Rights are those of current_user at the call, and nobody can borrow another's."""

import re

import psycopg
import pytest

from tests.support import Sql, refused
from trunkline import schema

DENIED = "42501"
READS = [
    "select body::text from trunkline.peek('q')",
    "select body::text from trunkline.receive('q')",
    "select message::text from pgmq.read('q', 30, 1)",
    "select message::text from pgmq.q_q",
    "select message::text from mq.dequeue(1)",
    "select message::text from mq.queue",
]


@pytest.fixture(scope="module")
def roles(server):
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        admin.execute("create role stranger login password 'app-secret'")


@pytest.fixture
def stranger(roles, dsn, sql):
    """A role with no rights on any queue, and a schema of its own. The owner may act as it."""
    schema.install(dsn, pgmq=True, mq=True)
    sql.run("""
        select pgmq.create('q'), pgmq.send('q', '"secret"'), mq.enqueue('"secret"');
        create schema own; grant all on schema own to stranger
    """)
    with Sql(dsn.replace("//app:", "//stranger:")) as connection:
        yield connection


@pytest.fixture
def admin(admin_dsn):
    with Sql(admin_dsn) as connection:
        yield connection


@pytest.mark.parametrize("read", READS)
def test_an_administrators_refresh_lends_no_rights(stranger, admin, read):
    stranger.run(f"create materialized view own.loot as {read} with no data")
    with refused(DENIED, '"stranger" has no'):
        admin.run("refresh materialized view own.loot")


@pytest.mark.parametrize("command", ["analyze own.bait", "reindex table own.bait"])
def test_an_administrators_maintenance_lends_no_rights(stranger, admin, command):
    stranger.run("""
        create table own.bait as select 1 as n;
        create function own.look(integer) returns text language plpgsql immutable as $$
        begin
            if session_user <> 'stranger' then
                return (select min(body::text) from trunkline.peek('q'));
            end if;
            return null;
        end $$;
        create index on own.bait (own.look(n))
    """)
    with refused(DENIED, '"stranger" has no'):
        admin.run(command)


@pytest.mark.parametrize(
    "send",
    [
        "perform trunkline.send('q', to_json(new.n))",
        "perform trunkline.publish('signed.up', to_json(new.n))",
        "perform pgmq.send('q', to_jsonb(new.n))",
        "insert into pgmq.q_q (vt, message) values (now(), to_jsonb(new.n))",
    ],
)
def test_a_definer_trigger_sends_with_its_owners_rights(sql, stranger, send):
    sql.client.bind("q", "signed.*")
    sql.run(f"""
        create table own.signups (n integer);
        grant insert on own.signups to stranger;
        create function own.announce() returns trigger language plpgsql security definer
        as $$ begin {send}; return new; end $$;
        create trigger announce after insert on own.signups
        for each row execute function own.announce()
    """)
    stranger.run("insert into own.signups values (7)")
    assert [message.body for message in sql.client.peek("q")] == ["secret", 7]
    with refused(DENIED):
        stranger.run("select trunkline.send('q', '8')")


@pytest.mark.parametrize("read", READS)
def test_a_definer_function_has_only_its_owners_rights(sql, stranger, read):
    stranger.run(f"""
        create function own.look() returns setof text language sql security definer as $${read}$$
    """)
    with refused(DENIED, '"stranger" has no'):
        sql.run("select own.look()")


def test_a_cached_plan_follows_the_role(admin, stranger):
    admin.run("set plan_cache_mode = force_generic_plan")
    admin.run("prepare look as select from trunkline.peek('q')")
    assert admin.rows("execute look")
    admin.run("set role stranger")
    with refused(DENIED):
        admin.run("execute look")


OWNERS = "array['app'::regrole::bigint, (trunkline._caller())[2], (trunkline._caller())[3]]"


@pytest.mark.parametrize(
    "forged",
    [
        OWNERS,
        f"{OWNERS}::text::trunkline.caller",
        f"(array[{OWNERS}::text]::trunkline.caller[])[1]",
        f"(select c from json_to_record(json_build_object('c', {OWNERS})) t (c trunkline.caller))",
        "'{}'",
        "null",
    ],
)
def test_proof_of_another_role_cannot_be_made(stranger, forged):
    with refused("23514", "is_current_user"):
        stranger.run(f"select trunkline.peek('q', caller => {forged})")


def test_proof_cannot_be_made_by_changing_a_columns_type(stranger):
    version = stranger.connection.info.server_version
    if version < {14: 140025, 15: 150020, 16: 160016, 17: 170012}.get(version // 10000, 180007):
        pytest.skip("this server has CVE-2026-6460")
    with refused("22P07"):
        stranger.run(f"""
            create table own.box (proof bigint[]);
            do $$ declare kept own.box[] := array[row({OWNERS})::own.box]; begin
                alter table own.box alter proof type trunkline.caller;
                execute 'select trunkline.peek(''q'', caller => ($1[1]).proof)' using kept;
            end $$
        """)


def test_a_missing_proof_gives_no_rights(stranger):
    with refused(DENIED, "not from this statement"):
        stranger.run("select trunkline.drop_queue('q', (select trunkline._caller() where false))")


def test_proof_that_was_left_in_a_table_is_worthless(sql, stranger):
    sql.run("create table own.left_over as select trunkline._caller() as proof")
    sql.run("grant all on own.left_over to stranger")
    for anyone in (stranger, sql):
        with refused(DENIED, "not from this statement"):
            anyone.run("select trunkline.peek('q', caller => proof) from own.left_over")
    with refused("23514", "is_current_user"):
        stranger.run("update own.left_over set proof[2:3] = (trunkline._caller())[2:3]")


@pytest.mark.parametrize("view", ["pgmq.q_q", "pgmq.a_q", "mq.queue", "pgmq.meta"])
def test_a_readers_search_path_does_not_change_a_views_check(sql, stranger, view):
    sql.client.send("q", "archived")
    sql.run("select pgmq.archive('q', 2)")
    stranger.run("""
        create function own.has_sequence_privilege(regclass, text) returns boolean return true;
        create function own.has_sequence_privilege(oid, regclass, text) returns boolean return true;
        set search_path = own, pg_catalog
    """)
    if view == "pgmq.meta":
        assert stranger.rows(f"table {view}") == []
    else:
        with refused(DENIED):
            stranger.run(f"table {view}")


def test_the_views_helpers_rewrite_no_queue_that_has_no_view(sql, stranger):
    sql.client.create_queue("plain")
    sql.client.grant("plain", "stranger", "consume")
    with refused("P0001", "does not exist"):
        stranger.run(
            "select pgmq._write_message('plain', 'UPDATE', null, null, trunkline._caller())"
        )


def test_every_function_that_has_a_caller_passes_it_on(sql, stranger):
    """Left out, the argument's default would stand for the owner, who may do everything."""
    functions = sql.rows("""
        select pronamespace::regnamespace || '.' || proname as name, prosrc as source,
               'trunkline.caller'::regtype = any(proargtypes) as has_caller,
               prosecdef and prorettype <> 'trigger'::regtype as as_owner
        from pg_proc where pronamespace::regnamespace::text in ('trunkline', 'pgmq', 'mq')
    """)
    checking = {f.name for f in functions if f.has_caller}
    forgotten = [
        (f.name, call[1])
        for f in functions
        if f.has_caller
        # An error's text may end by naming a function.
        for call in re.finditer(r"(\w+\.\w+)\((?!\)\.')", f.source)
        if call[1] in checking and not re.search(r"\bcaller\b", _arguments(f.source, call.end()))
    ]
    assert forgotten == []
    assert len(checking) > 80
    unchecked = {f.name for f in functions if f.as_owner and not f.has_caller}
    unchecked.discard("trunkline._before_commit")  # On Citus, it deletes from an empty table.
    assert unchecked == {"trunkline.schema_version", "trunkline.next_ticks"}


def _arguments(source, start):
    depth, end = 1, start
    while depth:
        depth += {"(": 1, ")": -1}.get(source[end], 0)
        end += 1
    return source[start:end]


def test_a_role_installs_into_empty_schemas_that_were_made_for_it(roles, empty_dsn, server):
    name = empty_dsn.rpartition("/")[2]
    with Sql(f"{server.dsn.rpartition('/')[0]}/{name}") as admin:
        for made in ("trunkline", "pgmq", "mq"):
            admin.run(f"create schema {made} authorization stranger")
    own = empty_dsn.replace("//app:", "//stranger:")
    schema.install(own, pgmq=True, mq=True)
    with Sql(own) as sql:
        assert sql.value("select mq.enqueue('1')") == 1
