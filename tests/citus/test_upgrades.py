"""Upgrading a distributed installation: from each release, and to a made-up next one."""

import re
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize("release", one_server.RELEASES, ids=lambda file: file.stem)
class TestFromARelease:
    @pytest.fixture
    def script(self, release, tmp_path):
        script = tmp_path / release.name
        script.write_text(with_citus(release.read_text("utf-8")), "utf-8")
        return script

    def test_under_its_own_traffic(self, script, cluster, empty_dsn):
        one_server.test_a_release_upgrades_whole_under_its_own_traffic(script, cluster, empty_dsn)

    def test_a_call_that_waited_must_start_again(self, script, empty_dsn):
        with ThreadPoolExecutor() as pool, Sql(empty_dsn) as sql, Sql(empty_dsn) as late:
            sql.run(script.read_text("utf-8"))
            sql.run("select trunkline.create_queue('q'), trunkline.send('q', '1')")
            sql.run("begin")
            sql.run(schema.install_sql())
            waiting = pool.submit(late.run, "select trunkline.pop('q')")
            sql.wait_until_blocked(late)
            sql.commit()
            with refused("40001", "upgraded"):
                waiting.result()
            assert ids(late.client.pop("q")) == [1]

    def test_spread_queues_limits_and_rechecks_carry_on(self, script, empty_dsn):
        with Sql(empty_dsn) as sql, Sql(empty_dsn) as rival:
            sql.run(script.read_text("utf-8"))
            sql.run("""
                select trunkline.create_queue('q', rate_limit => 9);
                select trunkline.create_queue('spread'), trunkline.spread_queue('spread', 3);
                select trunkline.send('spread', to_json(n), key => (n % 8)::text)
                from generate_series(0, 15) n;
                select trunkline.send('q', '1', key => 'k')""")
            [held, *_] = sql.rows("select id, receipt, key from trunkline.receive('spread')")
            [first] = sql.rows("select id, receipt from trunkline.receive('q')")
            # The key's next message is parked while its first is acked, so only a recheck frees it.
            rival.begin().run("select trunkline.ack('q', %s, %s)", *first)
            sql.run("select trunkline.send('q', '2', key => 'k')")
            assert sql.rows("select from trunkline.receive('q')") == []
            rival.commit()

            sql.run(schema.install_sql())
            sql.client.upkeep()
            assert sql.value("select count(*) from trunkline.dropped_queue") == 0
            assert [message.body for message in sql.client.pop("q")] == [2]
            assert sorted(drain(sql, "spread")) == [n for n in range(16) if str(n % 8) != held.key]
            assert sql.value("select trunkline.ack('spread', %s, %s)", held.id, held.receipt)
            assert drain(sql, "spread") == [int(held.key) + 8]


def drain(sql, queue):
    bodies = []
    while messages := sql.client.pop(queue, 99):
        bodies += [message.body for message in messages]
    return bodies
