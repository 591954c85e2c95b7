"""The fault checker's workload, while shards move and nodes restart."""

import os
import shlex
import subprocess

import pytest

from faults.patience import wait_for
from faults.report import report
from faults.run import Options, run

RESTART = "TRUNKLINE_TEST_CITUS_RESTART"  # a command that restarts the node whose port follows it
FAULTS = int(os.environ.get("TRUNKLINE_TEST_CITUS_FAULTS", "3"))

pytestmark = pytest.mark.timeout(200 * FAULTS)


def check(dsn, faults, directory):
    result = run(dsn, faults, directory, Options(faults=FAULTS, rate=200))
    print(report(result))
    assert not result.verdict.violations, report(result)
    assert result.injected.total() == FAULTS


def test_rebalancing_under_load_loses_nothing(dsn, cluster, shards, tmp_path):
    def rebalance(scene):
        """Empty a worker, and even the shards out again."""
        node = scene.rng.choice(cluster.nodes[1:])
        mode = scene.rng.choice(["auto", "block_writes"])
        for allowed in (False, True):
            before = shards.admin.rows("select * from pg_dist_placement order by shardid")
            shards.admin.run(
                "select citus_set_node_property(%s, %s, 'shouldhaveshards', %s)", *node, allowed
            )
            shards.admin.run(
                """select rebalance_table_shards(
                       shard_transfer_mode => %s::citus.shard_transfer_mode,
                       rebalance_strategy => 'by_shard_count')""",
                mode,
            )
            assert shards.admin.rows("select * from pg_dist_placement order by shardid") != before

    check(dsn, {"rebalance": rebalance}, tmp_path)


@pytest.mark.skipif(RESTART not in os.environ, reason=f"needs a command in {RESTART}")
def test_restarting_each_node_loses_nothing(dsn, cluster, tmp_path):
    def restart(port):
        def fault(scene):
            scene.hold()
            subprocess.run([*shlex.split(os.environ[RESTART]), str(port)], check=True)
            wait_for("the coordinator", scene.connect).close()

        return fault

    check(dsn, {f"restart {port}": restart(port) for _, port in cluster.nodes}, tmp_path)
