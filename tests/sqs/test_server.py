"""The command, and servers that are killed, run side by side or lose their database."""

import json
from contextlib import ExitStack

import psycopg
import pytest

from tests.cli.commands import certificate, refusal, trunkline
from tests.sqs.endpoint import SECRET, Endpoint, Queue, fails, finish
from tests.support import Sql, wait_for
from tests.worker.test_failover import LISTENERS
from trunkline.sqs.protocol.keys import load_keys


def test_another_server_carries_on_where_a_killed_one_stopped(start, sqs, create, db):
    dead = create()
    queue = create(RedrivePolicy=json.dumps({"deadLetterTargetArn": dead.arn}))
    db.client.send_batch(dead.name, [1, 2])
    with start() as doomed:
        there = Queue(doomed.client(), queue.url)
        there.send("held"), there.send("waiting")
        [held] = there.receive(1)
        there.client.start_message_move_task(
            SourceArn=dead.arn, DestinationArn=queue.arn, MaxNumberOfMessagesPerSecond=1
        )
        doomed.process.kill()
    queue.delete(held)
    wait_for(lambda: queue.counts() == (3, 0, 0))
    assert queue.bodies() == ["waiting", "1", "2"]


def test_a_server_rides_out_a_database_that_is_away(server, dsn, sql):
    allow = f"alter database {sql.connection.info.dbname} allow_connections"
    with Endpoint(dsn, "--no-auth") as own, psycopg.connect(server.dsn, autocommit=True) as admin:
        queue = Queue(own.client(), "q")
        queue.send("before")
        admin.execute(f"{allow} false")
        sql.run(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity "
            "where datname = current_database() and usename = 'app' and pid <> pg_backend_pid()"
        )
        with fails("ServiceUnavailable"):
            queue.send("lost")
        admin.execute(f"{allow} true")
        queue.send("after")
        assert queue.bodies() == ["before", "after"]


def test_behind_a_pooler_no_role_or_listener_is_left_on_a_connection(
    pooled_dsn, sql, admin_dsn, tmp_path
):
    with Sql(admin_dsn) as admin:
        admin.run("create role sqs_pooled role app")
    sql.client.grant("q", "sqs_pooled", "consume")
    keys = tmp_path / "keys.toml"
    keys.write_text(f'[OWNER]\nsecret = "{SECRET}"\nrole = "sqs_pooled"')
    with Endpoint(pooled_dsn, "--keys", keys) as own, ExitStack() as stack:
        queue = Queue(own.client(), "q")
        with fails("AccessDenied"):
            queue.send()
        sql.client.send("q", "late", delay=0.2)
        assert queue.bodies(WaitTimeSeconds=20) == ["late"]
        for _ in range(3):  # each holds one of the pool's connections
            through = stack.enter_context(Sql(pooled_dsn)).begin()
            assert through.value("select current_user") == "app"
            assert through.column("select pg_listening_channels()") == []


def test_behind_a_pooler_it_listens_on_the_address_given_for_that(pooled_dsn, dsn, sql):
    with Endpoint(pooled_dsn, "--no-auth", "--listen-dsn", dsn) as own:
        waiting = own.begin("ReceiveMessage", QueueUrl="q", WaitTimeSeconds=20)
        wait_for(lambda: sql.value(LISTENERS))
        sql.client.send("q", "heard")
        assert finish(waiting)["Messages"][0]["Body"] == "heard"
        with Sql(pooled_dsn) as through:
            assert through.column("select pg_listening_channels()") == []


def test_https(start, tmp_path):
    both, chain = certificate(tmp_path)
    with start("--certificate", both) as own:
        client = own.client(verify=str(chain))
        assert client.create_queue(QueueName="secure")["QueueUrl"].startswith("https://127.0.0.1:")
        client.close()


@pytest.mark.parametrize(
    ("options", "keys", "complaint"),
    [
        ([], None, "either --keys"),
        (["--no-auth"], "", "either --keys"),
        (["--no-auth", "--host", "not loopback"], None, "loopback only"),
        ([], "", "no keys"),
        ([], '[A]\nsecret = "hidden-and-long-enough"', "missing required field `role`"),
        ([], '[A]\nsecret = "hidden"\nrole = "app"', "[A] must be a table with a secret"),
        (
            ["--host", "not loopback"],
            '[A]\nsecret = "hidden-and-long-enough"\nrole = "app"',
            "Pass --certificate",
        ),
        ([], '[A]\nsecret = "hidden-and-long-enough"\nrole = "none"', "real role"),
        (
            [],
            '[A]\nsecret = "hidden-and-long-enough"\nrole = "sqs_consumer"',
            "permission denied to set role",
        ),
    ],
)
def test_a_bad_setup_is_one_line(sqs_dsn, tmp_path, options, keys, complaint):
    if keys is not None:
        (tmp_path / "keys.toml").write_text(keys)
        options = [*options, "--keys", tmp_path / "keys.toml"]
    line = refusal(trunkline("sqs", "--dsn", sqs_dsn, "--port", "0", *options))
    assert complaint in line
    assert "hidden" not in line


def test_a_missing_schema_or_a_busy_port_is_one_line(empty_dsn, sqs_dsn, endpoint):
    command = ["sqs", "--no-auth", "--port", str(endpoint.port), "--dsn"]
    assert "trunkline install" in refusal(trunkline(*command, empty_dsn))
    assert "Cannot listen" in refusal(trunkline(*command, sqs_dsn))


def test_a_key_file_from_windows_is_read(tmp_path):
    (tmp_path / "keys").write_bytes(f'\ufeff[A]\r\nsecret = "{SECRET}"\r\nrole = "é"\r\n'.encode())
    [(name, key)] = load_keys(tmp_path / "keys").items()
    assert (name, key.secret, key.role) == ("A", SECRET, "é")
