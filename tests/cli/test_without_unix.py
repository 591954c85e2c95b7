"""The command line where Python has none of its Unix-only modules and calls, as on Windows."""

import subprocess
import sys

import pytest

from tests.cli.commands import refusal

WITHOUT_UNIX = """
import asyncio, concurrent.futures.thread, os, select, signal, sys, psycopg, typer
sys.modules.update(dict.fromkeys(["fcntl", "termios", "pwd", "grp", "resource"]))
del os.register_at_fork, os.fork, os.geteuid, select.poll, signal.SIGHUP, signal.SIGQUIT
from trunkline.cli import main
main()
"""
COMMAND = [sys.executable, "-c", WITHOUT_UNIX]


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def test_the_commands_that_only_talk_to_the_database_work(dsn, sql):
    assert "receive" in run("--help").stdout
    for words in (["install"], ["send", "q", "7"], ["doctor", "--skip", "durability"]):
        ended = run(*words, "--dsn", dsn)
        assert (ended.returncode, ended.stderr) == (0, "")
    assert run("receive", "q", "--ack", "--wait", "1s", "--dsn", dsn).stdout == "7\n"


@pytest.mark.parametrize("words", [["serve"], ["sqs", "--no-auth"]], ids=" ".join)
def test_the_servers_start(dsn, words):
    command = [*COMMAND, *words, "--port", "0", "--dsn", dsn]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        first_line = server.stdout.readline()
        server.kill()
    assert b"http://127.0.0.1:" in first_line


@pytest.mark.parametrize("command", ["dev", "demo"])
def test_a_local_server_says_that_it_needs_unix(command):
    assert "needs Unix" in refusal(run(command))
