"""The statistics and the pages, on a real streaming standby."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.dashboard.site import every_page, fill, words
from tests.support import Sql, ids, refused, wait_for
from trunkline.local import LocalPostgres, account


@pytest.fixture(scope="module")
def standby(server):
    with tempfile.TemporaryDirectory(dir=server.data_dir.parent) as directory:
        with LocalPostgres(directory) as replica:
            cluster = Path(directory, "cluster")
        shutil.rmtree(cluster)
        cluster.mkdir(0o700)
        account.hand_over(cluster)
        backup = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run(
            [server.bin_dir / "pg_basebackup", "-d", server.dsn, "-D", cluster, *backup],
            check=True,
            **account.process_options(),
        )
        with LocalPostgres(directory, settings={"fsync": "off", "max_prepared_transactions": "10"}):
            yield replica


@pytest.fixture
def caught_up(server, standby, dsn, sql):
    """Waits until the standby has all that is committed, and returns the database's DSN there."""
    there = f":{standby.port}/"

    def wait():
        lsn = sql.value("select pg_current_wal_lsn()")
        with psycopg.connect(server.dsn.replace(f":{server.port}/", there)) as replica:
            query = "select pg_last_wal_replay_lsn() >= %s"
            wait_for(lambda: replica.execute(query, [lsn]).fetchone()[0])
        return dsn.replace(f":{server.port}/", there)

    return wait


@pytest.mark.parametrize("unlogged", [False, True])
def test_every_page_works_and_offers_no_change(sql, visit, caught_up, unlogged):
    fill(sql.client)
    if unlogged:
        sql.client.create_queue("cache", storage="unlogged")
        sql.client.send_batch("cache", range(3))
    sql.client.upkeep()
    web = visit(caught_up())
    for page in every_page(web):
        assert "Standby" in words(page)
        assert 'method="post"' not in page.text
    assert "behind message 4" in words(web.get("/message?queue=q&id=5"))
    metrics = web.get("/metrics").text
    assert 'trunkline_messages{queue="q",state="leased"} 1' in metrics
    assert web.post("/pause?queue=q").status_code == 409
    if unlogged:
        assert 'trunkline_messages{queue="cache",state="ready"} 3' in metrics
        assert "only on the primary" in words(web.get("/messages?queue=cache"), 409)
        with Sql(caught_up()) as replica, refused("55000"):
            replica.run("select trunkline.stats('cache')")


def test_it_starts_from_the_floor_and_still_sees_a_late_commit(sql, connect, caught_up):
    connect().begin("repeatable read").run("select 1")

    def churn(rounds):
        for _ in range(rounds):
            sql.client.send_batch("q", range(1000))
            sql.client.pop("q", 1000)

    churn(20)
    late = connect().begin()
    id = late.client.send("q", "late")
    churn(2)
    late.commit()
    with Sql(caught_up()) as replica:
        replica.begin()
        assert replica.client.stats("q").ready == 1
        read = "select pg_stat_get_xact_tuples_returned('trunkline.message_0_pkey'::regclass)"
        assert replica.value(read) < 10_000
        assert ids(replica.client.peek("q")) == [id]
