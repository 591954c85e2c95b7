"""Upgrading a distributed installation: from each release, and to a made-up next one."""

import re

import pytest

from tests.deployments import test_upgrades as one_server
from tests.deployments.states import carry_on, catalog, contents, fill
from tests.support import Sql, ids, refused
from trunkline import schema

following = one_server.following
test_under_live_traffic = one_server.test_under_live_traffic_no_call_fails_and_no_message_is_lost

DISTRIBUTED = """
    select c.relname from pg_dist_partition p join pg_class c on c.oid = p.logicalrelid
    where not c.relispartition order by 1
"""


def with_citus(script):
    """The script as `--citus` would have printed it. Releases are frozen without that option."""
    changed, count = re.subn(r"if .* then(?=\n-- Runs the engine on Citus)", "if true then", script)
    assert count == 1
    return changed


@pytest.mark.parametrize(
    "release", [*one_server.RELEASES, None], ids=lambda file: file and file.stem
)
def test_an_upgrade_keeps_every_message_and_equals_a_fresh_install(
    release, following, cluster, new_database
):
    today = schema.install_sql(pgmq=True, mq=True)
    old, new = (
        (release.read_text("utf-8"), today) if release else (today, following.script_with_facades)
    )
    upgraded, fresh = new_database(installed=False), new_database(installed=False)
    fill(upgraded, with_citus(old))
    fill(fresh, with_citus(new))
    before = contents(upgraded)
    with Sql(upgraded) as sql, Sql(fresh) as other:
        sql.run(new)
        assert sql.column(DISTRIBUTED) == other.column(DISTRIBUTED)
        assert release or "tally" in sql.column(DISTRIBUTED)
    assert contents(upgraded) == before
    assert catalog(cluster, upgraded) == catalog(cluster, fresh)
    carry_on(upgraded)


def test_an_upgrade_gives_up_on_a_shard_that_is_locked(following, cluster, sql, shards):
    sent = sql.client.send("q", 1)
    [(_, *node)] = shards.of("q")
    shard = sql.value("select trunkline._shard(id, 'trunkline.message') from trunkline.queue")
    with Sql(cluster.admin_dsn(node, sql.connection.info.dbname)) as reader:
        reader.begin().run(f"select from trunkline.message_{shard}")
        sql.run("set lock_timeout = '100ms'")
        with refused("55P03"):
            sql.run(following.script)
        assert one_server.version(sql) == schema.SCHEMA_VERSION
        assert ids(sql.client.peek("q")) == [sent]
    sql.run("reset lock_timeout")
    sql.run(following.script)
    assert ids(sql.client.receive("q")) == [sent]
