"""`trunkline queue`, and the confirmation that other commands share."""

import pytest
from psycopg.conninfo import make_conninfo

from tests.cli.commands import refusal
from tests.cli.terminal import terminal


def test_create_configure_and_show(run, client):
    options = ["--lease", "1m30s", "--max-attempts", "none", "--archive", "--retention", "7d"]
    created = run("queue", "create", "jobs", *options, "--storage", "unlogged", "--json")
    assert created.json == {"queue": "jobs", "created": True}
    assert "already exists" in run("queue", "create", "jobs").stdout
    run("queue", "configure", "jobs", "--backoff", "0", "--no-archive", "--dead-letter-queue", "q")
    client.send("jobs", 1)
    client.bind("jobs", "a.#")
    expected = {
        "lease": 90,
        "max_attempts": None,
        "backoff": 0,
        "archive": False,
        "retention": 604800,
        "storage": "unlogged",
        "dead_letter_queue": "q",
        "ready": 1,
        "bindings": ["a.#"],
    }
    assert run("queue", "show", "jobs", "--json", "--exact").json.items() >= expected.items()
    rows = run("queue", "show", "jobs").rows
    assert ["lease", "1m30s"] in rows
    assert ["max", "attempts", "-"] in rows


def test_mistakes(run, client):
    for command in (["show"], ["pause"], ["drop", "--yes"], ["configure", "--lease", "1s"]):
        assert "absent" in refusal(run("queue", *command, "absent"))
    assert "max_attempts" in refusal(run("queue", "configure", "q", "--max-attempts", "9" * 12))
    for misuse in ([], ["--storage", "unlogged"], ["--rate-limit", "-1"], ["--lease", "5x"]):
        assert run("queue", "configure", "q", *misuse).returncode == 2


def test_pause_and_resume(run, client):
    assert [run("queue", "pause", "q", "--json").json["changed"] for _ in "12"] == [True, False]
    assert client.describe_queue("q").paused
    assert run("queue", "resume", "q").stdout == "Queue q delivers again.\n"
    assert not client.describe_queue("q").paused


def test_grant_and_revoke(run, client):
    granted = run("queue", "grant", "q", "pg_monitor", "produce", "monitor", "--json")
    assert granted.json["rights"] == ["produce", "monitor"]
    run("queue", "revoke", "q", "pg_monitor", "produce")
    assert ["grants", "pg_monitor:", "monitor"] in run("queue", "show", "q").rows
    run("queue", "revoke", "q", "pg_monitor")
    assert client.list_grants("q") == {}
    assert "a role that exists" in refusal(run("queue", "grant", "q", "nobody_here", "consume"))


def test_a_producer_sends_and_sees_only_the_options(run, client, admin_dsn):
    client.grant("q", "pg_signal_backend", "produce")
    producer = ["--dsn", make_conninfo(admin_dsn, options="-c role=pg_signal_backend")]
    assert run("send", "q", "1", *producer).returncode == 0
    shown = run("queue", "show", "q", "--json", *producer).json
    assert ("lease" in shown, "ready" in shown) == (True, False)
    assert run("top", "--json", *producer).json == {"queues": [], "vacuum_holders": []}
    assert "no consume right" in refusal(run("receive", "q", *producer))


def test_nothing_is_destroyed_without_a_terminal_or_yes(run, client):
    client.send_batch("q", [1, 2, 3])
    client.ack(client.receive("q")[0], archive=True)
    for command in (["purge"], ["drop"], ["configure", "--retention", "1s"]):
        result = run("queue", *command, "q", stdin=b"y\n")
        assert result.returncode == 5
        assert "--yes" in result.stderr
    assert client.describe_queue("q").retention is None
    assert run("queue", "purge", "q", "--yes", "--json").json == {"queue": "q", "purged": 2}
    assert run("queue", "drop", "q", "--yes").returncode == 0
    assert client.list_queues() == []


@pytest.mark.parametrize(("answer", "status", "left"), [("\n", 5, 1), ("y\n", 0, 0)])
def test_a_terminal_is_asked(dsn, client, answer, status, left):
    client.send("q", 1)
    with terminal("queue", "purge", "q", "--dsn", dsn) as screen:
        screen.expect(r"delete 1 live message from q\. Go ahead\? \[y/N\]")
        screen.type(answer)
        assert screen.finish() == status
    assert len(client.peek("q")) == left
