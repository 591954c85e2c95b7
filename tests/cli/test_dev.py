"""`trunkline dev`."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from tests.cli.commands import TRUNKLINE, trunkline
from trunkline import Client


@pytest.fixture
def data_dir():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # `nobody` cannot enter tmp_path
        yield Path(name)


@pytest.fixture
def start_dev(data_dir):
    with ExitStack() as stack:

        def start():
            process = subprocess.Popen(
                [*TRUNKLINE, "dev", "--data-dir", data_dir],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                # Tests that run as a background job would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            dsn = process.stdout.readline().strip()
            assert dsn, process.stderr.read()
            return process, dsn

        yield start


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_dev_installs_the_schema_and_keeps_its_data_and_dsn(start_dev, data_dir, sent):
    process, dsn = start_dev()
    with Client(dsn) as client:
        client.create_queue("orders")
        client.send("orders", 118)
    process.send_signal(sent)
    assert process.wait() == 0
    assert not (data_dir / "cluster/postmaster.pid").exists()

    assert start_dev()[1] == dsn
    with Client(dsn) as client:
        assert [message.body for message in client.receive("orders")] == [118]


def test_a_second_dev_says_so_and_disturbs_nothing(start_dev, data_dir):
    _, dsn = start_dev()
    second = trunkline("dev", "--data-dir", data_dir)
    assert (second.returncode, second.stdout) == (1, "")
    assert second.stderr.startswith(f"Error: A local server is already running in {data_dir}.")
    with psycopg.connect(dsn) as conn:
        assert conn.execute("select 1").fetchone() == (1,)


def test_dev_ends_when_its_server_does(start_dev, data_dir):
    process, _ = start_dev()
    os.kill(int((data_dir / "cluster/postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
    assert process.wait() == 1
    assert "Error: PostgreSQL has stopped" in process.stderr.read()
