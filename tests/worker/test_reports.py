"""The hook on dead letters."""

from tests.support import wait_for
from tests.worker.waiting import LEASE
from trunkline import Reject, Worker
from trunkline.worker.run import reports


def reject(message):
    raise Reject


def test_every_kind_of_death_is_reported_once_across_workers(dsn, client, start):
    reported = []

    def note(queue, letter):
        reported.append((queue, letter.body, letter.reason))

    async def note_async(queue, letter):
        note(queue, letter)

    def run_two():
        apps = [Worker(dsn), Worker(dsn)]
        for app, hook in zip(apps, (note, note_async), strict=True):
            app.handler("q")(lambda message: reject(message) if message.body < 10 else 1 / 0)
            app.on_dead_letter(hook)
        for running in [start(app, until_empty=True) for app in apps]:
            running.result(timeout=20)

    client.configure_queue("q", max_attempts=1)
    client.create_queue("unhandled")
    client.send("unhandled", 0)
    client.reject_batch(client.receive("unhandled"))
    client.send("q", "lapsed")
    client.receive("q", lease=0)
    client.send("q", "expired", ttl=0.001)
    client.send_batch("q", range(11))
    run_two()
    run_two()
    deaths = [("lapsed", "exhausted"), ("expired", "expired"), (10, "exhausted")]
    deaths += [(number, "rejected") for number in range(10)]
    assert sorted(reported, key=str) == sorted([("q", *death) for death in deaths], key=str)

    client.redrive("q", [3])
    run_two()
    assert reported[len(deaths) :] == [("q", 0, "rejected")]


def test_a_report_that_fails_is_made_again(app, client, start, monkeypatch, caplog):
    monkeypatch.setattr(reports, "_LEASE", LEASE)
    monkeypatch.setattr(reports, "_LOOK_EVERY", 0.05)
    calls = []

    @app.on_dead_letter
    async def flaky(queue, letter):
        calls.append(letter.id)
        assert len(calls) > 1, "the pager is down"

    app.handler("q")(reject)
    start(app)
    client.send_batch("q", range(2))
    wait_for(lambda: sorted(calls) == [1, 1, 2])
    assert "the pager is down" in caplog.text


def test_a_late_mark_does_not_cover_a_second_death(sql):
    def die_and_claim():
        sql.client.reject_batch(sql.client.receive("q"))
        [claimed] = sql.rows("select * from trunkline.claim_dead_letter('{q}')")
        assert sql.rows("select * from trunkline.claim_dead_letter('{q}')") == []
        return claimed.died_at

    sql.client.send("q", 1)
    first = die_and_claim()
    sql.client.redrive("q")
    second = die_and_claim()
    marks = [sql.value("select trunkline.mark_reported('q', 1, %s)", at) for at in (first, second)]
    assert marks == [False, True]


def test_a_hook_that_could_see_nothing_is_warned_of(app, client, drain, caplog):
    client.create_queue("forwarding", dead_letter_queue="q")
    app.handler("forwarding")(reject)
    app.on_dead_letter(print)
    drain()
    assert "on_dead_letter does not see them" in caplog.text
