"""`trunkline peek` and `trunkline explain`, and how users' text is shown."""

import json
import os
import subprocess

from psycopg.conninfo import make_conninfo

from tests.cli.commands import TRUNKLINE
from tests.cli.terminal import terminal

NOISY = "[/bold] :smile: \x1b]0;title\x07\x9b2J\u202e"
ESCAPED = r"[/bold] :smile: \x1b]0;title\x07\x9b2J\u202e"


def test_peek_pages_and_takes_nothing(run, client):
    client.send_batch("q", ["a", "b", "c"], key="k")
    result = run("peek", "q", "-n", "2")
    assert [(row[:2], row[-1]) for row in result.rows] == [
        (["ID", "STATE"], "BODY"),
        (["1", "ready"], '"a"'),
        (["2", "blocked"], '"b"'),
    ]
    assert "--after-id 2" in result.stderr
    assert [m["body"] for m in run("peek", "q", "--after-id", "2", "--json").json] == ["c"]
    assert run("peek", "q", "--after-id", "3", "--json").json == []
    assert client.stats("q").leased == 0


def test_json_has_bodies_byte_for_byte(run, client):
    body = '{\r\n "b": 1.10, "a": 1e999, "b": "\\u00e9"}'
    run("send", "q", body)
    assert body.replace("\r", "") in run("peek", "q", "--json").stdout.replace("\r", "")


def test_explain(run, client):
    client.send("q", 1)
    client.retry(client.receive("q")[0], delay=60, error=f"first\n{NOISY}")
    shown = run("explain", "q", 1)
    assert ["state", "delayed"] in shown.rows
    assert shown.stdout.endswith(f"  first\n  {ESCAPED}\n")
    assert run("explain", "q", 1, "--json").json["errors"][0]["error"] == f"first\n{NOISY}"
    unknown = run("explain", "q", 2)
    assert unknown.returncode == 3
    assert "unknown" in unknown.stdout


def test_users_text_does_not_drive_a_terminal(dsn, client):
    client.send("q", NOISY, key=NOISY)
    with terminal("peek", "q", "--dsn", dsn, size=(24, 200)) as table:
        assert table.finish() == 0
    assert ESCAPED in table.text
    with terminal("receive", "q", "--ack", "--dsn", dsn) as stream:
        assert stream.finish() == 0
    assert json.loads(stream.raw) == NOISY
    assert not set(table.raw.decode() + stream.raw.decode()) & set("\x07\x9b\u202e")


def test_a_closed_pipe_ends_it_quietly(dsn, client):
    client.send("q", 1)
    reader, writer = os.pipe()
    os.close(reader)
    command = [*TRUNKLINE, "peek", "q", "--dsn", dsn]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_headers_that_python_cannot_hold_fail_no_page(run, sql):
    sql.run("""select trunkline.send('q', '1', headers => '{"a": 1e5000, "b": 2}')""")
    sql.client.send("q", 2, headers={"c": 3})
    odd, plain = sql.client.peek("q")
    huge = "1" + "0" * 5000
    assert (bytes(odd.headers["a"]).decode(), odd.headers["b"]) == (huge, 2)
    assert plain.headers == {"c": 3}
    assert len(run("peek", "q").rows) == 3
    for command in ("peek", "receive"):
        assert f'"headers":{{"a":{huge},"b":2}}' in run(command, "q", "--json").stdout


def test_a_hidden_body_is_not_shown_as_null(run, sql, admin_dsn):
    sql.client.send_batch("q", [None, None])
    sql.client.reject_batch(sql.client.receive("q"))
    sql.client.grant("q", "pg_monitor", "monitor")
    watcher = make_conninfo(admin_dsn, options="-c role=pg_monitor")
    for command in (["peek"], ["dead", "list"]):
        assert run(*command, "q").rows[1][-1] == "null"
        assert run(*command, "q", "--dsn", watcher).rows[1][-1] == "(hidden)"


def test_cancel(run, client):
    client.send_batch("q", ["a", "b", "c"])
    assert run("cancel", "q", 1).returncode == 5
    assert run("cancel", "q", 1, 1, "--archive", "--yes", "--json").json["cancelled"] == [1]
    assert run("cancel", "q", 1, 2, "--yes").returncode == 3
    assert [[m.body for m in look("q")] for look in (client.peek, client.archived)] == [
        ["c"],
        ["a"],
    ]
