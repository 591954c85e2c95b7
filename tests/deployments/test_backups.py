"""Dumps, point-in-time recovery and pg_upgrade, by the steps in docs/backups.md."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import make_conninfo

from tests.deployments.servers import Cluster, spend_transaction_ids
from tests.deployments.states import (
    LOGGED,
    STORAGES,
    carry_on,
    catalog,
    contents,
    fill,
    psql,
    run,
)
from tests.support import Sql, ids, refused, wait_for
from trunkline import schema
from trunkline.local.binaries import VERSIONS

GRANTS = "select q.name, g.* from trunkline.list_queues() q, trunkline.list_grants(q.name) g"


@pytest.fixture(scope="module")
def original():
    """Its watermarks list a sender that is still open, by an id that a new server lacks."""
    with Cluster() as cluster, Sql(cluster.dsn) as bystander:
        spend_transaction_ids(cluster.dsn)
        bystander.begin().run("select pg_current_xact_id()")
        fill(cluster.dsn)
        assert bystander.value("select count(open_xids) from trunkline.watermark")
        yield cluster


def grants(dsn):
    with Sql(dsn) as sql:
        return sql.rows(GRANTS)


def test_a_plain_dump_with_owners_and_rights(original, new_cluster):
    target = new_cluster()
    psql(target.server, target.admin_dsn, run(original.server, "pg_dump", original.dsn))
    assert catalog(target.server, target.dsn) == catalog(original.server, original.dsn)
    assert contents(target.dsn) == contents(original.dsn)
    assert len(grants(target.dsn)) == len(STORAGES)
    carry_on(target.dsn)


@pytest.mark.parametrize("form", ["custom", "directory"])
def test_a_parallel_restore_for_another_owner(original, new_cluster, tmp_path, form):
    target = new_cluster()
    with Sql(target.admin_dsn) as admin:
        admin.run("alter role app rename to heir")
    dsn, dump = make_conninfo(target.dsn, user="heir"), tmp_path / "dump"
    jobs = ["--jobs=2"] if form == "directory" else []
    run(original.server, "pg_dump", f"--format={form}", *jobs, f"--file={dump}", original.dsn)
    run(target.server, "pg_restore", "--exit-on-error", "--jobs=4", "--no-owner", "-d", dsn, dump)
    assert contents(dsn) == contents(original.dsn)
    assert grants(dsn) == grants(original.dsn)
    carry_on(dsn)


def test_without_privileges_nobody_has_rights_and_install_restores_the_rest(original, new_cluster):
    target = new_cluster()
    dump = run(original.server, "pg_dump", "--no-owner", "--no-acl", "--no-comments", original.dsn)
    psql(target.server, target.dsn, dump)
    assert grants(target.dsn) == []
    schema.install(target.dsn)
    with Sql(target.admin_dsn) as user:
        user.run("set role pg_monitor")
        with refused("42501", "no produce right"):
            user.run("select trunkline.send('shared', '1')")
    with Sql(target.dsn) as owner:
        for queue in STORAGES:
            owner.run("select trunkline.grant(%s, 'pg_monitor', 'produce, monitor')", queue)
    assert sorted(catalog(target.server, target.dsn)) == sorted(
        catalog(original.server, original.dsn)
    )
    carry_on(target.dsn)


def test_a_dump_without_unlogged_data_is_like_a_crash(original, new_cluster):
    target = new_cluster()
    dump = run(original.server, "pg_dump", "--no-unlogged-table-data", original.dsn)
    psql(target.server, target.admin_dsn, dump)
    assert contents(target.dsn, LOGGED) == contents(original.dsn, LOGGED)
    carry_on(target.dsn, LOGGED)


def test_recovery_to_a_point_in_time(new_cluster):
    cluster = new_cluster({"archive_mode": "on"})
    wal, backup = cluster.directory("wal"), cluster.directory("backup")
    with Sql(cluster.admin_dsn) as admin, Sql(cluster.dsn) as sql, Sql(cluster.dsn) as slow:
        admin.run(f"alter system set archive_command = 'cp %p {wal}/%f'")
        admin.run("select pg_reload_conf()")
        options = ["--checkpoint=fast", "--no-sync", "--wal-method=none"]
        cluster.run("pg_basebackup", "-d", cluster.admin_dsn, "-D", backup, *options)
        fill(cluster.dsn)
        sql.client.create_queue("q")
        sql.client.send("q", "held by a transaction that commits too late")
        slow.begin().client.ack_batch(slow.client.receive("q"))
        for _ in range(3):
            sql.client.send_batch("q", range(1000))
            sql.client.pop("q", 1000)
        before, moment = contents(cluster.dsn, LOGGED), sql.value("select clock_timestamp()")

        slow.commit()
        lost = sql.client.send_batch("shared", range(100))
        since = sql.client.receive("shared", 200)
        sql.client.purge("dedicated")
        last = admin.value("select pg_walfile_name(pg_switch_wal())")
        archived = "select last_archived_wal >= %s from pg_stat_archiver"
        wait_for(lambda: admin.value(archived, last))

    with (backup / "postgresql.auto.conf").open("a") as settings:
        settings.write(
            f"restore_command = 'cp {wal}/%f %p'\nrecovery_target_time = '{moment}'\n"
            "recovery_target_action = promote\nhot_standby = off\n"
        )
    (backup / "recovery.signal").touch()
    cluster.restart_on(backup)

    assert contents(cluster.dsn, LOGGED) == before
    with Sql(cluster.dsn) as sql:
        assert ids(sql.client.receive("q", 9)) == [1]
        assert sql.client.ack_batch(since) == []
        sql.run("select trunkline.skip_ids(name, 1000000) from trunkline.list_queues()")
    carry_on(cluster.dsn, LOGGED, last_id=max(lost))


def test_skipping_ids_waits_for_a_sender_and_counts_as_no_send(sql, connect):
    sql.client.upkeep()
    sender, skipper = connect().begin(), connect()
    sender.client.send("q", 1)
    with ThreadPoolExecutor() as pool:
        skipping = pool.submit(skipper.value, "select trunkline.skip_ids('q', 100)")
        sql.wait_until_blocked(skipper)
        sender.client.send("q", 2)
        sender.commit()
        assert skipping.result() == sql.client.send("q", 3) == 103
    assert sql.value("select distinct sent from trunkline.reading") == 100
    assert ids(sql.client.receive("q", 9)) == [1, 2, 103]
    with refused("TL002"):
        sql.run("select trunkline.skip_ids('q', -1)")


def test_pg_upgrade_from_the_oldest_major_to_the_newest(new_cluster):
    old, new = new_cluster(version=VERSIONS[0]), new_cluster(version=VERSIONS[-1], empty=True)
    fill(old.dsn)
    before = contents(old.dsn), grants(old.dsn)
    for cluster in (old, new):
        cluster.server.stop()
        (cluster.files / "pg_hba.conf").write_text(
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
    new.run("pg_checksums", "--disable", "--no-sync", new.files)
    new.run(
        "pg_upgrade",
        *["--old-bindir", old.server.bin_dir, "--old-datadir", old.files],
        *["--new-datadir", new.files, "--username=postgres", "--no-sync"],
        cwd=new.directory("upgrade"),
    )
    new.server.start()
    assert (contents(new.dsn), grants(new.dsn)) == before
    carry_on(new.dsn)
    schema.install(new.dsn)
