"""A real standby: its feedback, its slot, and the doctor's view from it."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.doctor.remedies import follow, only, statuses
from tests.support import Sql, wait_for
from trunkline import schema
from trunkline.local import LocalPostgres, account, temporary_postgres


@pytest.fixture(scope="module")
def primary():
    """A server of its own, since a standby holds back vacuum in every database."""
    with temporary_postgres({"fsync": "off"}) as server:
        schema.install(server.dsn)
        yield server


@pytest.fixture
def dsn(primary):
    return primary.dsn


@contextmanager
def standby_of(primary):
    directory = primary.data_dir / "standby"
    directory.mkdir()
    (directory / "cluster").mkdir(mode=0o700)
    directory.chmod(0o711)
    account.hand_over(directory / "cluster")
    copy = ["--dbname", primary.dsn, "--pgdata", directory / "cluster", "--write-recovery-conf"]
    subprocess.run(
        [primary.bin_dir / "pg_basebackup", *copy, "--checkpoint=fast", "--no-sync"],
        check=True,
        **account.process_options(),
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = {"port": port, "password": conninfo_to_dict(primary.dsn)["password"]}
    (directory / "address.json").write_text(json.dumps(address))
    (directory / "lock").touch()
    settings = {"hot_standby_feedback": "on", "wal_receiver_status_interval": "1", "fsync": "off"}
    with LocalPostgres(directory, settings=settings) as standby:
        yield standby


def test_feedback_and_slots(check, primary, sql):
    def named(words):
        return wait_for(lambda: [found for found in check("vacuum") if words in found.cause])[0]

    with standby_of(primary) as standby:
        with Sql(standby.dsn) as reader:
            reader.begin("repeatable read").value("select 1")
            sql.client.send("q", 1)
            feedback = named("Feedback from the standby")
            assert feedback.status == "problem"
            assert "walreceiver, address 127.0.0.1" in feedback.cause
            assert "hot_standby_feedback" in feedback.remedy

        for name in ("listen", "vacuum", "bloat"):
            assert statuses(check(name, dsn=standby.dsn, patience=600)) == ["unchecked"]
        wait_for(lambda: "no consumer" in check("consumers", dsn=standby.dsn)[0].cause)

        sql.run("select pg_create_physical_replication_slot('replica')")
        with Sql(standby.dsn) as admin:
            admin.run("alter system set primary_slot_name = 'replica'")
        standby.restart()
        assert named("The standby on replication slot replica").status == "problem"

    named("The unused replication slot replica")
    follow(only(check("vacuum", patience=600)), "select", sql)
    assert statuses(check("vacuum", patience=600)) == ["ok"]


def test_settings_in_the_servers_configuration(check, primary, sql):
    for name in ("synchronous_commit", "full_page_writes", "autovacuum"):
        sql.run(f"alter system set {name} = off")
    sql.run("select pg_reload_conf()")
    found = wait_for(lambda: [f for f in check("bloat") if f.status == "problem"])
    found += [f for f in check("durability") if "fsync" not in f.cause]
    assert [f.cause.split()[0] for f in found] == [
        "autovacuum",
        "full_page_writes",
        "synchronous_commit",
    ]
    for finding in found:
        follow(finding, "alter", sql)
        follow(finding, "select", sql)
    wait_for(lambda: len(check("durability")) == 1 and statuses(check("bloat")) == ["ok"])
