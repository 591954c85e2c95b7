"""`trunkline worker --processes` and `--reload`."""

import os
import re
import signal
import socket
import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from tests.support import wait_for
from tests.worker.proxy import Proxy
from tests.worker.waiting import live, wait_until_empty

RELOADED = """
from trunkline import Worker
app = Worker()
app.handler("q")(lambda message: print({!r}, message.body, flush=True))
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def test_processes_share_the_work_are_replaced_and_stop_together(spawn, client):
    client.send_batch("q", [1, 2])
    supervisor = spawn("in_task", "--processes", "2")
    supervisor.wait_for("started 1")
    supervisor.wait_for("started 2")  # each runs one at a time
    assert len({client.explain("q", id).consumer for id in (1, 2)}) == 2

    killed = supervisor.children[0]
    os.kill(killed, signal.SIGKILL)
    supervisor.wait_for(f"Process {killed} was killed by signal 9")
    client.send("q", 3)
    supervisor.wait_for("started 3")

    supervisor.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        supervisor.wait(0.3)
    supervisor.let_finish()
    assert supervisor.wait(20) == 0
    assert len(live(client)) == 1  # the killed one's, until its lease lapses
    assert len(supervisor.children) == 3
    assert not any(map(is_running, supervisor.children))


def test_children_finish_and_exit_when_the_supervisor_is_killed(spawn, client):
    client.send("q", 1)
    supervisor = spawn("in_thread", "--processes", "1")
    supervisor.wait_for("started 1")
    supervisor.kill()
    supervisor.wait_for("The supervisor is gone")
    supervisor.let_finish()
    wait_for(lambda: not any(map(is_running, supervisor.children)))
    assert live(client) == []


def test_a_database_that_is_down_at_the_start_is_waited_for(spawn, client, dsn):
    client.send("q", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        options = ("--processes", "1", "--until-empty")
        supervisor = spawn("in_task", *options, dsn=make_conninfo(dsn, port=port))
        wait_for(lambda: supervisor.output.count("Restarting in") >= 2)
        with Proxy(dsn, unused):
            supervisor.let_finish()
            assert supervisor.wait(20) == 0
    first, second, *_ = map(float, re.findall(r"Restarting in (\S+) s", supervisor.output))
    assert first < second
    assert live(client) == []
    assert "app-secret" not in supervisor.output


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("missing", [], "has no 'missing'"),
        ("poisoned", ["--until-empty"], '"other" does not exist. Create it'),
    ],
)
def test_a_mistake_that_no_restart_would_mend_ends_the_supervisor(spawn, name, options, complaint):
    supervisor = spawn(name, "--processes", "1", *options)
    assert supervisor.wait(20) == 1
    assert complaint in supervisor.output.splitlines()[-1]
    assert len(supervisor.children) == 1


def test_a_module_that_cannot_be_imported_ends_the_supervisor(spawn, tmp_path):
    (tmp_path / "jobs.py").write_text("1 / 0")
    supervisor = spawn("app", "--processes", "1", cwd=tmp_path)
    assert supervisor.wait(20) == 1
    assert "ZeroDivisionError" in supervisor.output


def test_reloading_outlives_a_broken_module_and_runs_the_new_code(spawn, client, tmp_path):
    module = tmp_path / "jobs.py"
    module.write_text("def broken(")
    supervisor = spawn("app", "--reload", cwd=tmp_path)
    supervisor.wait_for("SyntaxError")
    for starts, version in enumerate(["first", "the second"], 1):
        module.write_text(RELOADED.format(version))
        wait_for(lambda starts=starts: supervisor.output.count("Reloading") >= starts)
        wait_for(lambda: "Handling" in supervisor.output.rpartition("Reloading")[2])
        client.send("q", "ran")
        supervisor.wait_for(f"{version} ran")
        wait_until_empty(client)
    supervisor.send_signal(signal.SIGINT)
    assert supervisor.wait(20) == 0
