import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from trunkline.local import temporary_postgres

SERVE_FOREVER = """
    import signal, sys
    from trunkline.local import temporary_postgres

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with temporary_postgres() as server:
        print(server.port, server.data_dir)
        sys.stdin.read()
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0


def test_it_is_removed_after_an_error():
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyError), temporary_postgres() as server:
        assert is_listening(server.port)
        raise KeyError
    assert not is_listening(server.port)
    assert not server.data_dir.exists()
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize(
    ("sent", "exit_code"),
    [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGINT, -signal.SIGINT)],
)
def test_it_is_removed_on_a_signal(python, sent, exit_code):
    process = python(SERVE_FOREVER)
    port, data_dir = process.stdout.readline().split()
    process.send_signal(sent)
    assert process.wait() == exit_code
    assert not is_listening(port)
    assert not Path(data_dir).exists()


def test_it_is_removed_on_sigterm_while_being_created(python, open_dir):
    process = python(SERVE_FOREVER, env=os.environ | {"TMPDIR": str(open_dir)})
    while not any(open_dir.glob("*/cluster*/PG_VERSION")):
        assert process.poll() is None
        time.sleep(0.005)
    process.terminate()
    assert process.wait() == 143
    assert list(open_dir.iterdir()) == []


def test_the_server_stops_when_its_owner_is_killed(python):
    process = python(SERVE_FOREVER)
    port, data_dir = process.stdout.readline().split()
    process.kill()
    deadline = time.monotonic() + 30
    while Path(data_dir, "cluster/postmaster.pid").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_listening(port)
    shutil.rmtree(data_dir)


def test_with_a_private_tmpdir_and_another_servers_variables(python, open_dir):
    open_dir.chmod(0o700)
    strays = {"TMPDIR": str(open_dir), "PGDATA": "/nonexistent", "PGCLIENTENCODING": "nonsense"}
    process = python(SERVE_FOREVER, env=os.environ | strays)
    port, _ = process.stdout.readline().split()
    assert is_listening(port)


def test_outside_the_main_thread():
    def query():
        with temporary_postgres() as server, psycopg.connect(server.dsn) as conn:
            return conn.execute("select 118").fetchone()

    with ThreadPoolExecutor() as pool:
        assert pool.submit(query).result() == (118,)
