"""The nodes give a role no more than the coordinator does."""

from tests.support import Sql, ids, refused
from trunkline import schema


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
