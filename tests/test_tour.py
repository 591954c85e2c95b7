"""A short tour that uses each dependency. `make oldest` runs it on the oldest versions allowed."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from psycopg_pool import ConnectionPool
from typer.main import get_command

from tests.cli.commands import TRUNKLINE, trunkline
from tests.support import wait_for
from trunkline import AsyncClient, Client
from trunkline.cli import build_app, main

JOBS = """
from opentelemetry import trace
from trunkline import Worker

trace.set_tracer_provider(trace.NoOpTracerProvider())
app = Worker()

@app.handler("q")
async def handle(message):
    async with message.transaction() as connection:
        await connection.execute("insert into seen values (%s)", [message.body])
"""


def paths(command, *path):
    yield path
    for name, below in getattr(command, "commands", {}).items():
        yield from paths(below, *path, name)


@contextmanager
def running(*arguments, **options):
    command = [*TRUNKLINE, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
        assert "Traceback" not in process.communicate()[0]


def request(url, method, body=None, **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request(method, urlsplit(url).path, body, headers)
    with connection.getresponse() as reply:
        assert reply.status == 200
        return reply.read().decode()


def url_of(server):
    return next(word for word in server.stdout.readline().split() if word.startswith("http"))


def test_every_command_has_its_help(monkeypatch, capsys):
    for path in paths(get_command(build_app())):
        monkeypatch.setattr(sys, "argv", ["trunkline", *path, "--help"])
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
        assert capsys.readouterr().out.startswith(" ".join(["Usage: trunkline", *path]))


def test_the_command_line(empty_dsn):
    def run(*words):
        return trunkline(*words, env={"TRUNKLINE_DSN": empty_dsn})

    for words in (["install"], ["queue", "create", "q", "--lease", "5s"], ["send", "q", '"hi"']):
        assert run(*words).returncode == 0
    assert '"hi"' in run("peek", "q").stdout
    assert run("receive", "q", "--ack").stdout == '"hi"\n'
    assert run("send").returncode == 2


def test_clients_send_wait_and_ack(dsn, sql):
    async def consume():
        async with AsyncClient(dsn) as client:
            [message] = await client.receive("q", wait=30)
            await client.ack(message)
            return message.body

    with ConnectionPool(dsn, min_size=1, open=True) as pool:
        Client(pool).send("q", {"n": 1}, delay=0.1)
    assert asyncio.run(consume()) == {"n": 1}
    sql.client.send("q", 2, delay=0.1)
    assert [message.body for message in sql.client.receive("q", wait=30)] == [2]


def test_a_worker_that_reloads(dsn, sql, tmp_path):
    sql.run("create table seen (n int)")
    (tmp_path / "jobs.py").write_text(JOBS)
    sql.client.send("q", 7)
    with running("worker", "jobs:app", "--reload", "--dsn", dsn, cwd=tmp_path):
        assert wait_for(lambda: sql.column("select n from seen")) == [7]


def test_the_dashboard(dsn, sql):
    with running("serve", "--port", "0", "--dsn", dsn) as server:
        root, password = url_of(server).split("?password=")
        assert "queue=q" in request(root, "GET", Authorization=f"Bearer {password}")


def test_the_sqs_endpoint(dsn, sql):
    with running("sqs", "--no-auth", "--port", "0", "--dsn", dsn) as server:
        url = url_of(server)
        sent = json.dumps({"QueueUrl": f"{url}/000000000000/q", "MessageBody": "hi"})
        kind = {"Content-Type": "application/x-amz-json-1.0"}
        request(f"{url}/", "POST", sent, **kind, **{"X-Amz-Target": "AmazonSQS.SendMessage"})
    assert [message.body for message in sql.client.pop("q")] == ["hi"]
