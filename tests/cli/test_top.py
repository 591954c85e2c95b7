"""`trunkline top` and `trunkline queue list`, which share their columns."""

import signal

from tests.cli.terminal import terminal
from tests.support import Sql


def test_one_view_in_a_pipe(run, client):
    client.create_queue("[b]usy")
    client.send_batch("[b]usy", [1, 2, 3])
    client.receive("[b]usy")
    client.send("q", 1, delay=600)
    client.pause("q")
    listed = run("queue", "list").rows
    assert [(row[:5], row[-1]) for row in listed[1:]] == [
        (["[b]usy", "2", "0", "1", "0"], "consumed"),
        (["q", "0", "1", "0", "0"], "paused"),
    ]
    assert [queue["ready"] for queue in run("queue", "list", "--json").json] == [2, 0]

    client.send_batch("q", range(5))
    assert [row[0] for row in run("top").rows[3:5]] == ["q", "[b]usy"]
    by_name = run("top", "--json", "--sort", "queue").json["queues"]
    assert [queue["name"] for queue in by_name] == ["[b]usy", "q"]


def test_it_is_live_and_outlasts_an_outage(server, dsn, client, sql):
    for number in range(5):
        client.create_queue(f"idle-{number}")
    allow = f"alter database {sql.value('select current_database()')} allow_connections"
    with terminal("top", "--dsn", dsn, "--interval", "100ms", size=(9, 80)) as screen:
        screen.expect("6 queues, 0 ready(?s:.*)And 3 more")
        with Sql(server.dsn) as admin:
            admin.run(f"{allow} false")
            admin.run(
                "select pg_terminate_backend(pid) from pg_stat_activity "
                "where application_name = 'trunkline' and usename = 'app'"
            )
            screen.expect("Trying again")
            admin.run(f"{allow} true")
        client.send_batch("q", range(7))
        screen.expect(r"q +7 .*no consumer")
        screen.process.send_signal(signal.SIGINT)
        assert screen.finish() == 0
    assert b"\x1b[?1049l" in screen.raw  # it has left the alternate screen
