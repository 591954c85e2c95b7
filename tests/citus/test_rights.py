"""The nodes give a role no more than the coordinator does."""

from tests.support import Sql, ids, refused


def test_a_role_that_may_read_all_data_cannot_write_through_a_shard(cluster, dsn, sql):
    cluster.everywhere("create role auditor login password 'app-secret' in role pg_read_all_data")
    sent = sql.client.send("q", 1)
    with Sql(dsn.replace("//app:", "//auditor:")) as auditor, refused("42501"):
        auditor.run(
            """select trunkline._travel(id, false, 'trunkline purge', '{x,consume,0,UTC,0}', '{q}')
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
