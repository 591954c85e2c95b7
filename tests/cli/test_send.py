"""`trunkline send`."""

import signal
import subprocess
from datetime import UTC, datetime

import pytest

from tests.cli.commands import TRUNKLINE, refusal
from tests.cli.terminal import terminal
from tests.cli.test_documents import EXACT
from tests.support import wait_for


def bodies(client):
    return [message.raw_body for message in client.peek("q")]


def test_one_body_with_options(run, client):
    options = ["--key", "k", "--priority", "-1", "--headers", '{"a": 1}', "--dedupe", "d"]
    timing = ["--deliver-at", "2090-01-01T01:00+01", "--ttl", "30000d"]
    assert run("send", "q", EXACT[0], *options, *timing).returncode == 0
    assert run("send", "q", "2", "--dedupe", "d", "--json").json["first_id"] == 1
    [sent] = client.peek("q")
    assert (sent.raw_body, sent.key, sent.priority, sent.headers) == (EXACT[0], "k", -1, {"a": 1})
    assert sent.available_at == datetime(2090, 1, 1, tzinfo=UTC)
    assert (sent.expires_at - sent.sent_at).days == 30000
    assert run("send", "q", "3").stdout.startswith("Sent message ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["\r\n".join(EXACT), f"[\n{','.join(EXACT)}]"], ids=["l", "a"])
def test_records_arrive_exactly(run, client, text, encoding):
    named = ["--encoding", encoding] * (encoding == "utf-16")
    result = run("send", "q", "--json", *named, stdin=text.encode(encoding))
    assert result.json == {"queue": "q", "sent": 6, "first_id": 1, "last_id": 6}
    assert bodies(client) == EXACT


def test_a_bad_record_after_several_batches_sends_nothing(run, client, tmp_path):
    (tmp_path / "in").write_bytes(b"1\n" * 20_500 + b"{\x1b[2J\n")
    line = refusal(run("send", "q", "--file", tmp_path / "in"))
    assert "in, line 20501: not valid JSON" in line
    assert "\x1b" not in line
    assert bodies(client) == []


def test_lines_that_are_arrays_are_never_misread_silently(run, client, tmp_path):
    assert "--format lines" in refusal(run("send", "q", stdin=b"[1, 2]\n[3]\n"))
    (tmp_path / "rows.jsonl").write_text("[1, 2]\n")
    assert run("send", "q", "-f", tmp_path / "rows.jsonl").stderr == ""
    assert run("send", "q", "--format", "lines", stdin=b"[3]\n").stderr == ""
    assert "read as an array of 2 messages" in run("send", "q", stdin=b"[4, 5]\n").stderr
    assert bodies(client) == ["[1, 2]", "[3]", "4", "5"]


def test_mistakes(run, client, tmp_path):
    assert "JSON's quotes" in refusal(run("send", "q", "hello"))
    assert "No such file" in refusal(run("send", "q", "-f", tmp_path / "missing"))
    assert "Is a directory" in refusal(run("send", "q", "-f", tmp_path))
    assert "unknown encoding" in refusal(run("send", "q", "--encoding", "utf-9", stdin=b"1"))
    assert "line 2: the text is not UTF-8" in refusal(run("send", "q", stdin=b'1\n"\xe9"'))
    assert "absent" in refusal(run("send", "absent"))
    for misuse in (
        ["1", "-f", "-"],
        ["--dedupe", "d"],
        ["1", "--delay", "soon"],
        ["1", "--deliver-at", "2090-01-01T09:00"],
        ["1", "--headers", "[]"],
    ):
        assert run("send", "q", *misuse).returncode == 2
    assert bodies(client) == []


def test_an_interrupted_pipe_sends_nothing(dsn, client):
    command = [*TRUNKLINE, "send", "q", "--dsn", dsn]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"1\n" * 15_000)
        process.stdin.flush()
        wait_for(lambda: client.stats("q").sent == 10_000)  # so it streams
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert bodies(client) == []


def test_a_terminal_shows_progress(dsn, client, tmp_path):
    (tmp_path / "in").write_text("1\n" * 12_000)
    with terminal("send", "q", "-f", tmp_path / "in", "--dsn", dsn) as screen:
        assert screen.finish() == 0
    assert "Sending" in screen.text
    assert screen.text.endswith("Sent 12,000 messages to q.\n")


def test_a_duplicate_is_not_called_sent_and_can_replace(run, client):
    run("send", "q", "1", "--dedupe", "d")
    assert (
        run("send", "q", "2", "--dedupe", "d").stdout == "Message 1 of q has the dedupe key 'd'.\n"
    )
    assert bodies(client) == ["1"]
    run("send", "q", "3", "--dedupe", "d", "--replace")
    assert bodies(client) == ["3"]
    assert run("send", "q", "4", "--replace").returncode == 2


def test_a_header_keeps_all_its_digits(run, sql):
    run("send", "q", "1", "--headers", '{"a": 0.12345678901234567890123}')
    assert sql.value("select headers ->> 'a' from trunkline.peek('q')").endswith("890123")
