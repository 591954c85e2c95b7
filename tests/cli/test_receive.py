"""`trunkline receive`, which must never lose a message."""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.backlogs import behind_a_held_key
from tests.cli.commands import TRUNKLINE
from tests.cli.test_documents import EXACT
from tests.support import wait_for
from trunkline.cli.commands import receive

LARGE = "x" * 2_000_000  # more than a pipe holds


def start(dsn, *options, stdout=subprocess.PIPE, env=None):
    command = [*TRUNKLINE, "receive", "q", "--dsn", dsn, *options]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, env=env)


def states(client):
    return [(message.state, message.attempt) for message in client.peek("q")]


def test_what_send_read_comes_back(run, client):
    text = "".join(f"{record}\n" for record in EXACT * 50)
    run("send", "q", stdin=text.encode())
    parts = [
        run("receive", "q", "--ack", *options).stdout for options in ([], ["-n", "2"], ["--all"])
    ]
    assert [part.count("\n") for part in parts] == [1, 2, 297]
    assert "".join(parts) == text
    assert states(client) == []
    empty = run("receive", "q", "--wait", "10ms")
    assert (empty.returncode, empty.stdout) == (3, "")


def test_by_default_a_later_reader_cannot_lose_messages(dsn, client):
    client.send_batch("q", range(50))
    command = shlex.join([*TRUNKLINE, "receive", "q", "-n", "50", "--lease", "1h", "--dsn", dsn])
    done = subprocess.run(["sh", "-c", f"{command} | sort -n | head -1"], capture_output=True)
    assert done.stdout == b"0\n"
    assert b"Leased 50 messages, and removed none" in done.stderr
    assert states(client) == [("leased", 1)] * 50


def test_without_an_ack_no_message_is_received_twice(run, client):
    client.send_batch("q", [1, 2])
    assert run("receive", "q", "-n", "9", "--lease", "0").stdout == "1\n2\n"
    for option in ("--all", "--follow"):
        refused = run("receive", "q", option)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "need --ack" in refused.stderr
    assert [message.attempt for message in client.peek("q")] == [1, 1]


def test_json_has_one_whole_message_to_a_line(run, client):
    run("send", "q", '{\n"a": 1.10}', "--key", "k", "--headers", '{"h": 1}')
    [line] = run("receive", "q", "--json").stdout.splitlines()
    assert '"body":{ "a": 1.10}' in line
    expected = {"id": 1, "key": "k", "headers": {"h": 1}, "raw_body": '{\n"a": 1.10}'}
    assert json.loads(line).items() >= expected.items()
    assert states(client) == [("leased", 1)]


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("options", [[], ["--ack"]])
def test_a_pipe_that_closes_midway_gives_the_message_back(dsn, client, options, unbuffered):
    client.send("q", LARGE)
    with start(dsn, *options, env=os.environ | {"PYTHONUNBUFFERED": unbuffered}) as process:
        assert process.stdout.read(2) == b'"x'
        assert states(client) == [("leased", 1)]
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
    assert states(client) == [("ready", 0)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs Linux's /dev/full")
def test_a_full_disk_gives_the_message_back(dsn, client):
    client.send("q", 1)
    with Path("/dev/full").open("wb") as full, start(dsn, "--ack", stdout=full) as process:
        assert process.wait() == 1
        [line] = process.stderr.read().decode().splitlines()
    assert "No space left" in line
    assert states(client) == [("ready", 0)]


def test_a_write_that_outlasts_the_lease_is_reported(dsn, client):
    client.send("q", LARGE)
    with start(dsn, "--ack", "--lease", "10ms") as process:
        process.stdout.read(1)
        wait_for(lambda: client.receive("q"))
        _, errors = process.communicate()
    assert b"outlasted the lease" in errors
    assert states(client) == [("leased", 2)]


def test_follow_goes_on_until_interrupted(dsn, client):
    with start(dsn, "--ack", "--follow") as process:
        for number in (1, 2):
            client.send("q", number)
            assert process.stdout.readline() == b"%d\n" % number
        wait_for(lambda: not states(client))
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what a pipe's reader took")
@pytest.mark.parametrize("lines", [0, 1, 20])
def test_what_a_pipes_reader_leaves_stays_in_the_queue(dsn, client, lines):
    client.send_batch("q", range(100))
    with start(dsn, "--ack", "--all") as process:
        head = subprocess.Popen(
            ["head", f"-n{lines}"], stdin=process.stdout, stdout=subprocess.PIPE
        )
        process.stdout.close()
        assert list(map(int, head.communicate()[0].split())) == list(range(lines))
        assert (process.wait(), process.stderr.read()) == (141, b"")
    left = [(message.body, message.state, message.attempt) for message in client.peek("q")]
    assert left == [(number, "ready", 0) for number in range(lines, 100)]


def test_filters(run, client):
    for body, headers in [(1, 1), (2, 1), (2, 2)]:
        client.send("q", {"b": body}, headers={"h": headers})
    filters = ["--body-contains", '{"b": 2}', "--headers-contain", '{"h": 1}']
    assert run("receive", "q", "--ack", "--all", "--json", *filters).json["id"] == 2


def test_a_batch_is_bounded_in_bytes(run, sql, monkeypatch):
    monkeypatch.setattr(receive, "_BATCH_BYTES", 250)
    sql.client.send_batch("q", ["x" * 100] * 6)
    lines = run("receive", "q", "--ack", "--all", "--json").stdout.splitlines()
    receipts = Counter(json.loads(line)["receipt"] for line in lines)  # one for each batch
    assert list(receipts.values()) == [2, 2, 2]


@pytest.mark.parametrize("options", [[], ["--ack", "--all"]], ids=["one", "all"])
def test_a_receive_that_was_cut_short_is_not_taken_for_an_empty_queue(run, sql, options):
    behind_a_held_key(sql, "q")
    assert run("receive", "q", *options).json == "unrelated"
