"""The fault checker's workload, while shards move and nodes restart."""

import os
import shlex
import subprocess
from functools import partial

import pytest

from faults import workload
from faults.patience import wait_for
from faults.report import report
from faults.run import Options, run
from tests.support import Sql

RESTART = "TRUNKLINE_TEST_CITUS_RESTART"  # a command that restarts the node whose port follows it
FAULTS = int(os.environ.get("TRUNKLINE_TEST_CITUS_FAULTS", "3"))

pytestmark = pytest.mark.timeout(200 * FAULTS)


def check(dsn, faults, directory):
    result = run(dsn, faults, directory, Options(faults=FAULTS, rate=200))
    print(report(result))
    assert not result.verdict.violations, report(result)
    assert result.injected.total() == FAULTS


def rebalance(cluster, admin, scene):
    """Empty a worker, and even the shards out again."""
    node = scene.rng.choice(cluster.nodes[1:])
    mode = scene.rng.choice(["auto", "block_writes"])
    for allowed in (False, True):
        before = admin.rows("select * from pg_dist_placement order by shardid")
        admin.run("select citus_set_node_property(%s, %s, 'shouldhaveshards', %s)", *node, allowed)
        admin.run(
            """select rebalance_table_shards(
                   shard_transfer_mode => %s::citus.shard_transfer_mode,
                   rebalance_strategy => 'by_shard_count')""",
            mode,
        )
        assert admin.rows("select * from pg_dist_placement order by shardid") != before


def restart(port, scene):
    scene.hold()
    subprocess.run([*shlex.split(os.environ[RESTART]), str(port)], check=True)
    wait_for("the coordinator", scene.connect).close()


can_restart = pytest.mark.skipif(RESTART not in os.environ, reason=f"needs a command in {RESTART}")


def test_rebalancing_under_load_loses_nothing(dsn, cluster, shards, tmp_path):
    check(dsn, {"rebalance": partial(rebalance, cluster, shards.admin)}, tmp_path)


def test_rebalancing_spread_queues_loses_nothing(dsn, cluster, shards, tmp_path, monkeypatch):
    set_up = workload.set_up

    def set_up_spread(dsn):
        set_up(dsn)
        with Sql(dsn) as sql:
            for stream in (workload.BULK, workload.KEYED):
                sql.run("select trunkline.spread_queue(%s, 3)", stream.name)

    monkeypatch.setattr(workload, "set_up", set_up_spread)
    check(dsn, {"rebalance": partial(rebalance, cluster, shards.admin)}, tmp_path)


@can_restart
def test_restarting_each_node_loses_nothing(dsn, cluster, tmp_path):
    check(dsn, {f"restart {port}": partial(restart, port) for _, port in cluster.nodes}, tmp_path)


@can_restart
def test_rebalancing_straight_after_a_restart_loses_nothing(dsn, admin_dsn, cluster, tmp_path):
    def both(scene):
        restart(scene.rng.choice(cluster.nodes).nodeport, scene)
        with Sql(admin_dsn) as admin:
            admin.run("select recover_prepared_transactions()")
            rebalance(cluster, admin, scene)

    check(dsn, {"restart and rebalance": both}, tmp_path)
