import re
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.dashboard.site import ODD_NAME, fill
from tests.sql.clock import SECOND, Clock

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


def scrape(web, queue=None):
    return {
        s.labels.get("state", s.name.removeprefix("trunkline_")): s.value
        for family in text_string_to_metric_families(web.get("/metrics").text)
        for s in family.samples
        if s.labels.get("queue") == queue
    }


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_queue_has_its_figures_under_its_exact_name(web, sql):
    clock = Clock(sql)
    sql.client.create_queue(ODD_NAME)
    sql.client.upkeep()
    fill(sql.client, ODD_NAME)
    sql.client.pause(ODD_NAME)
    clock.advance(10 * SECOND)
    sql.client.upkeep()
    assert scrape(web, ODD_NAME) == {
        "ready": 1,
        "delayed": 0,
        "leased": 1,
        "blocked": 1,
        "dead_letters": 1,
        "sent_total": 5,
        "sent_per_second": 0.5,
        "finished_per_second": 0.2,
        "oldest_age_seconds": 10,
        "workers": 0,
        "paused": 1,
    }
    assert scrape(web, "q")["no_consumer"] == 1


def test_an_old_snapshot_and_missing_upkeep_show(web, sql, connect):
    connect().begin("repeatable read").run("select 1")
    sql.client.send("q", 1)
    figures = scrape(web)
    assert figures["oldest_snapshot_age_seconds"] > 0
    assert figures["oldest_snapshot_age_transactions"] >= 1
    assert figures["stale_queues"] == 1
    assert "sent_per_second" not in scrape(web, "q")


def test_the_rules_use_only_metrics_that_exist(web):
    rules = (files("trunkline.dashboard") / "alerts.yml").read_text()
    offered = re.findall(r"# TYPE (\w+)", web.get("/metrics").text)
    assert set() < set(re.findall(r"trunkline_\w+", rules)) <= set(offered)


@needs_promtool
def test_promtool_accepts_the_metrics(web, sql):
    fill(sql.client, ODD_NAME)
    promtool("check", "metrics", input=web.get("/metrics").text)


@needs_promtool
def test_the_alerts_fire_when_they_should():
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))
