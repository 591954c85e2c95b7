"""Handlers that keep the interpreter's lock, that will not end, or that fork."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import wait_for
from tests.worker.waiting import LEASE, live, wait_until_empty
from trunkline import Client


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


@pytest.mark.parametrize("options", [[], ["--processes", "1"]])
def test_a_handler_that_keeps_the_interpreters_lock_keeps_its_lease(spawn, client, fifo, options):
    client.configure_queue("q", lease=2 * LEASE)
    client.send("q", str(fifo))
    worker = spawn("with_lock", *options)
    worker.wait_for("started 1")
    try:
        deadlines = set()
        wait_for(lambda: deadlines.add(client.explain("q", 1).leased_until) or len(deadlines) > 2)
        assert client.receive("q") == []
    finally:
        fifo.open("w").close()
    wait_until_empty(client)
    assert (worker.output.count("started"), client.dead_letters("q")) == (1, [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_keeper_is_replaced_if_it_is_killed_and_ends_with_its_worker(spawn):
    worker = spawn("with_lock")

    def running(parent=None):
        found = set()
        for file in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, its_parent, *_ = file.read_bytes().rpartition(b") ")[2].split()
                if state != b"Z" and parent in (None, int(its_parent)):
                    found.add(int(file.parent.name))
        return found

    worker.wait_for("Handling")
    [first] = running(worker.pid)
    os.kill(first, signal.SIGKILL)
    [second] = wait_for(lambda: running(worker.pid) - {first})
    worker.kill()
    wait_for(lambda: second not in running())


def test_a_process_whose_run_will_not_end_is_replaced(spawn, new_database, fifo):
    cases = [  # all at once, because each takes seconds
        ("stuck_thread", []),
        ("stuck_thread", ["--processes", "1"]),
        ("stuck_loop", []),
        ("stuck_task", []),
        ("stuck_with_lock", ["--processes", "1"]),
    ]
    runs = []
    for name, options in cases:
        client = Client(dsn := new_database())
        client.create_queue("q", max_attempts=1, lease=2 * LEASE)
        client.create_queue("other", max_attempts=1)
        runs.append((name, client, spawn(name, *options, dsn=dsn)))
        if name != "stuck_with_lock":
            client.send("other", "bystander", key="b")
    for name, client, worker in runs:
        if name == "stuck_with_lock":
            client.send("q", str(fifo))
        else:
            worker.wait_for("started bystander")
            worker.let_finish()  # for its next run
            client.send_batch("q", ["hang", "next"], key="k")

    for name, client, worker in runs:
        with client:
            [letter] = wait_for(lambda client=client: client.dead_letters("q"), timeout=60)
            wait_until_empty(client), wait_until_empty(client, "other")
            assert client.dead_letters("other") == []
        wait_for(lambda worker=worker: worker.output.count("Handling") == 2)
        assert worker.poll() is None
        if name == "stuck_with_lock":
            assert "keeps the interpreter's lock past its timeout" in worker.output
        else:
            assert "did not finish in 0.1 s" in letter.errors[0]["error"]
            assert worker.output.count("started bystander 1") == 2
            assert "started next 1" in worker.output
            assert "overlap" not in worker.output


@pytest.mark.parametrize(
    "how",
    [
        "exit",
        "cancel every task",
        "stop the loop and leave a thread",
        "stop the loop and never end",
    ],
)
def test_a_worker_that_a_handler_brings_down_exits_with_an_error(spawn, client, how):
    client.send("q", how)
    assert spawn("meddled_with").wait(20) == 1


@pytest.mark.parametrize("sigterm_handler", ["the worker's", "own"])
def test_a_handler_can_end_its_forks_under_run(dsn, client, sigterm_handler):
    client.send_batch("q", [1, 2])
    program = [sys.executable, Path(__file__).parent.parent / "jobs.py", sigterm_handler]
    environment = os.environ | {"DSN": dsn, "GATE": ""}
    ended = subprocess.run(program, env=environment, capture_output=True, text=True, timeout=30)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.splitlines() == ["fork 1 ended with 3", "fork 2 ended with 3"]
    assert live(client) == []


@pytest.mark.parametrize("name", ["fork_in_thread", "fork_in_task"])
def test_a_fork_that_returns_from_its_handler_exits(spawn, client, name):
    client.send_batch("q", [1, 2])
    worker = spawn(name, "--until-empty")
    assert (worker.wait(20), worker.output.count("ended with 0"), live(client)) == (0, 2, [])


def test_a_worker_runs_without_the_calls_that_only_unix_has(dsn, client):
    program = (
        "import asyncio, concurrent.futures.thread, logging, os, random, sys, threading\n"
        "del os.register_at_fork, os.fork\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'termios', 'pwd', 'grp', 'resource']))\n"
        "from trunkline import Worker, supervisor\n"
        "app = Worker(sys.argv[1])\n"
        "app.handler('q')(lambda message: print(message.body))\n"
        "supervisor.serve(lambda: app, until_empty=True)\n"
    )
    client.send("q", "ran")
    ended = subprocess.run([sys.executable, "-c", program, dsn], capture_output=True, timeout=30)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"ran\n", b"")
