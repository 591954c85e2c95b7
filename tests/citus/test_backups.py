"""A dump of a distributed installation, by the steps in docs/backups.md."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from psycopg.conninfo import make_conninfo

from tests.deployments import test_upgrades
from tests.deployments.states import carry_on, contents, fill, run
from tests.deployments.test_backups import grants
from tests.support import Sql
from trunkline import schema
from trunkline.errors import SchemaMismatch

following = test_upgrades.following


@pytest.mark.parametrize("release", ["the same", "the next"])
def test_a_restored_dump_is_distributed_by_an_install(
    release, following, cluster, new_database, tmp_path
):
    source, target = new_database(installed=False), new_database(installed=False)
    fill(source, schema.install_sql(pgmq=True, mq=True, citus=True))
    with Sql(source) as sql:
        sql.run("select trunkline.create_queue('spread'), trunkline.spread_queue('spread', 4)")
        sent = [sql.client.send("spread", n, key=str(n % 8)) for n in range(16)]

    def admin(dsn):
        return cluster.admin_dsn(cluster.nodes[0], urlsplit(dsn).path[1:])

    dump = tmp_path / "dump"
    run(cluster, "pg_dump", "-Fc", "--exclude-schema=cluster_wide", f"--file={dump}", admin(source))
    locally = make_conninfo(admin(target), options="-c citus.enable_ddl_propagation=off")
    run(cluster, "pg_restore", "--exit-on-error", "-d", locally, dump)
    with Sql(target) as sql, pytest.raises(SchemaMismatch, match='"spread" would share a shard'):
        sql.run("set citus.shard_count = 2")
        schema.install(sql.connection)
    with Sql(target) as sql:
        sql.run(following.script if release == "the next" else schema.install_sql())
    assert contents(target) == contents(source)
    assert grants(target) == grants(source)

    with Sql(target) as sql:
        later = [sql.client.send("spread", n, key=str(n % 8)) for n in range(16, 24)]
        assert min(later) > max(sent)
        received = []
        while messages := sql.client.receive("spread", 99):
            received += [message.body for message in messages]
            sql.client.ack_batch(messages)
    assert sorted(received, key=lambda n: n % 8) == sorted(range(24), key=lambda n: n % 8)
    carry_on(target)


@pytest.mark.parametrize("spread", [False, True])
def test_skipping_ids_waits_for_senders_and_outlasts_a_move(spread, sql, connect, shards):
    if spread:
        sql.run("select trunkline.spread_queue('q', 2)")
    sender, skipper = connect().begin(), connect()
    sender.client.send("q", 1)
    with ThreadPoolExecutor() as pool:
        skipping = pool.submit(skipper.value, "select trunkline.skip_ids('q', 100000)")
        sql.wait_until_blocked(skipper)
        sender.commit()
    assert skipping.result() > 100000
    shards.move_queue("q")
    assert min(sql.client.send("q", n, key=str(n)) for n in range(8)) >= skipping.result()
