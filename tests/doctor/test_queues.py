"""Overdue upkeep, missing consumers and dead letters."""

from tests.doctor.remedies import only, statuses


def test_overdue_upkeep(check, sql):
    assert statuses(check("upkeep", patience=600)) == ["ok"]
    assert "has never run" in only(check("upkeep")).cause
    sql.client.upkeep()
    assert statuses(check("upkeep", patience=600)) == ["ok"]
    found = only(check("upkeep"))
    assert "last ran" in found.cause
    assert "trunkline.upkeep()" in found.remedy


def test_a_late_schedule(check, sql):
    sql.client.schedule("nightly", "q", "0 0 * * *", 1)
    sql.run("update trunkline.schedule set next_tick = now() - interval '2 days'")
    assert "nightly is 2d late" in only(check("upkeep", patience=600)).cause
    sql.client.upkeep()
    assert statuses(check("upkeep", patience=600)) == ["ok"]


def test_a_queue_with_no_consumer(check, client):
    client.send("q", "later", delay=600)
    assert statuses(check("consumers")) == ["ok"]
    client.send_batch("q", [1, 2])
    assert statuses(check("consumers", patience=600)) == ["ok"]
    found = only(check("consumers"))
    assert found.cause.startswith("q has no consumer. It has 2 messages ready")
    assert "trunkline worker" in found.remedy

    client.receive("q")
    assert "are behind" in only(check("consumers"), "warning").cause
    client.pause("q")
    assert only(check("consumers"), "warning").remedy == "trunkline queue resume q"


def test_a_backlog_that_is_known_from_a_reading_goes_on_ageing(check, sql):
    sql.client.create_queue("other")
    sql.client.send_batch("q", range(6000))
    sql.client.upkeep()
    sql.run("update trunkline.reading set at = at - interval '30 seconds'")
    assert "q has no consumer" in only(check("consumers", patience=29)).cause


def test_growing_dead_letters(check, sql):
    client = sql.client
    client.create_queue("it's")
    client.send_batch("it's", range(10))
    assert statuses(check("dead-letters")) == ["ok"]
    client.reject(*client.receive("it's"), error="odd")
    assert "are left" in only(check("dead-letters"), "warning").cause
    client.reject_batch(client.receive("it's", 9), error="slow")
    found = only(check("dead-letters"))
    assert "are growing" in found.cause
    assert found.cause.endswith("The commonest cause: slow")
    assert """trunkline dead redrive 'it'"'"'s'""" in found.remedy

    sql.run("update trunkline.dead_letter set died_at = died_at - interval '1 day'")
    assert statuses(check("dead-letters")) == ["warning"]
    client.redrive("it's")
    assert statuses(check("dead-letters")) == ["ok"]


def test_an_old_cause_that_comes_back_is_growth(check, sql):
    sql.client.send_batch("q", range(30))
    sql.client.reject_batch(sql.client.receive("q", 19), error="slow")
    sql.run("update trunkline.dead_letter set died_at = died_at - interval '1 day'")
    sql.client.upkeep()
    for more, status in [(1, "warning"), (10, "problem")]:
        sql.client.reject_batch(sql.client.receive("q", more), error="slow")
        assert statuses(check("dead-letters")) == [status]


def test_dead_letters_in_a_queue_of_their_own(check, client):
    client.create_queue("jobs", dead_letter_queue="q")
    client.send("jobs", 1)
    client.reject(client.receive("jobs")[0])
    assert "gets the dead letters of jobs" in only(check("dead-letters"), "warning").cause


def test_an_unprivileged_role_is_told_what_was_not_checked(check, client, visitor_dsn):
    client.send("q", 1)
    for name in ("version", "listen", "bloat"):
        assert statuses(check(name, dsn=visitor_dsn)) == ["ok"]
    for name in ("vacuum", "upkeep", "consumers", "dead-letters"):
        [finding] = check(name, dsn=visitor_dsn)
        assert finding.status == "unchecked"
        assert "trunkline queue grant" in finding.remedy

    client.grant("q", "visitor", "monitor")
    assert statuses(check("vacuum", dsn=visitor_dsn, patience=600)) == ["ok"]
    for name, status in {"upkeep": "problem", "consumers": "problem", "dead-letters": "ok"}.items():
        assert statuses(check(name, dsn=visitor_dsn)) == [status, "unchecked"]
