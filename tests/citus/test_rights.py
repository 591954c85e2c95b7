"""The nodes give a role no more than the coordinator does."""

import secrets

import pytest

from tests.support import Sql, ids, refused
from trunkline import schema

DENIED = "42501"


@pytest.fixture
def role(cluster):
    """A role that has no rights, on every node."""
    name = f"stranger_{secrets.token_hex(3)}"
    cluster.everywhere(f"create role {name} login password 'app-secret'")
    return name


@pytest.fixture
def stranger(role, dsn, sql):
    sql.client.send("q", "secret")
    sql.run("set citus.enable_ddl_propagation = off")
    sql.run(f"create schema own; grant all on schema own to {role}")
    with Sql(dsn.replace("//app:", f"//{role}:")) as connection:
        connection.run("set citus.enable_ddl_propagation = off")
        yield connection


def bodies(sql):
    return [message.body for message in sql.client.peek("q")]


@pytest.mark.parametrize("send", ["send('q', '7')", "send_batch('q', '{7}')"])
def test_a_definer_trigger_sends_with_its_owners_rights(sql, role, stranger, send):
    sql.run(f"""
        create table own.signups (n integer);
        grant insert on own.signups to {role};
        create function own.announce() returns trigger language plpgsql security definer
        as $$ begin perform trunkline.{send}; return new; end $$;
        create trigger announce after insert on own.signups
        for each row execute function own.announce()
    """)
    stranger.run("insert into own.signups values (1)")
    with refused(DENIED, f'"{role}" has no produce right'):
        stranger.run(f"select trunkline.{send}")
    assert bodies(sql) == ["secret", 7]


@pytest.mark.parametrize("read", ["peek", "receive", "pop"])
def test_a_strangers_function_borrows_no_rights_from_whoever_calls_it(sql, role, stranger, read):
    stranger.run(f"""create function own.look() returns setof text language sql security definer
                     as $$ select body::text from trunkline.{read}('q') $$""")
    with refused(DENIED, f'"{role}" has no'):
        sql.run("select own.look()")
    sql.client.grant("q", role, "consume")
    assert sql.column("select own.look()") == ['"secret"']


def test_a_shard_hides_the_bodies_from_a_role_that_may_only_monitor(sql, role, stranger):
    sql.client.grant("q", role, "monitor")
    assert stranger.rows("select id, body from trunkline.peek('q')") == [(1, None)]


def test_the_coordinator_forwards_no_call_with_an_old_proof(sql, stranger):
    sql.run("create table own.left_over as select trunkline._caller() as proof")
    sql.run("grant select on own.left_over to public")
    with refused(DENIED, "not from this statement"):
        stranger.run("select trunkline.purge('q', proof) from own.left_over")
    assert bodies(sql) == ["secret"]


@pytest.mark.parametrize("writing", [False, True])
def test_a_stranger_cannot_vouch_for_itself_from_the_coordinator(sql, stranger, writing):
    part = sql.value("select id from trunkline.queue")
    travel = """select trunkline._travel(
                    %s, %s, 'entry_peek', '{x,UTC,0}',
                    array['q', '0', '9', '{x,monitor,consume}'])"""
    assert "secret" in sql.value(travel, part, writing)[-1]
    with refused(DENIED):
        stranger.run(travel, part, writing)


@pytest.mark.parametrize(
    "call",
    [
        "{code}.peek('q', caller => '{{x,monitor,consume}}')::text",
        """trunkline._dispatch({part}, null, {shard}, '{code}', 'entry_peek', '{{x,UTC,0}}',
                               array['q', '0', '9', '{{x,monitor,consume}}'])::text""",
    ],
    ids=["the shard's function", "the node's function"],
)
def test_a_stranger_cannot_vouch_for_itself_on_a_node(cluster, sql, shards, role, stranger, call):
    [(shard, *node)] = shards.of("q")
    code = f"trunkline_{shard}_{sql.value('select trunkline._stamp()')}"
    query = call.format(code=code, shard=shard, part=sql.value("select id from trunkline.queue"))
    with Sql(cluster.admin_dsn(node, sql.connection.info.dbname)) as there:
        there.run("set role app")
        assert "secret" in there.value(f"select {query}")
        there.run(f"set role {role}")
        with refused(DENIED):
            there.run(f"select {query}")
        assert not there.rows(
            "select from pg_proc where prosecdef and pronamespace = any(%s::regnamespace[])",
            [code, "trunkline"],
        )


def test_a_role_that_may_read_all_data_cannot_write_through_a_shard(cluster, dsn, sql):
    cluster.everywhere("create role auditor login password 'app-secret' in role pg_read_all_data")
    sent = sql.client.send("q", 1)
    with Sql(dsn.replace("//app:", "//auditor:")) as auditor, refused("42501"):
        auditor.run(
            """select trunkline._travel(
                   id, false, 'entry_purge', '{x,UTC,0}', array['q', '{x,consume}'])
               from trunkline.queue"""
        )
    assert ids(sql.client.peek("q")) == [sent]


def test_a_function_on_a_nodes_search_path_does_not_run_as_the_owner(cluster, sql):
    cluster.everywhere(
        """create function public.format(text, text, text) returns text language plpgsql
           as $$ begin raise 'ran as %', current_user; end $$""",
        database=sql.connection.info.dbname,
    )
    sent = sql.client.send("q", 1)
    assert ids(sql.client.peek("q")) == [sent]


def test_default_privileges_on_the_coordinator_open_no_table_on_a_node(cluster, empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run("alter default privileges grant all on tables to public")
        database = sql.connection.info.dbname
    schema.install(empty_dsn, citus=True)
    for node in cluster.nodes:
        with Sql(cluster.admin_dsn(node, database)) as admin:
            admin.run("set citus.show_shards_for_app_name_prefixes = '*'")
            tables = admin.rows(
                """select c.relname, has_table_privilege('public', c.oid, 'select, update') as open
                   from pg_class c
                   where c.relnamespace = 'trunkline'::regnamespace and c.relkind in ('r', 'p')"""
            )
        assert tables
        assert [table.relname for table in tables if table.open] == []
