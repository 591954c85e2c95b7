"""Each thing that holds back vacuum is really caused, named, and cured by its remedy."""

from tests.doctor.remedies import follow, only, statuses
from tests.support import Sql, wait_for
from trunkline.doctor import vacuum


def cured(check):
    return wait_for(lambda: statuses(check("vacuum")) == ["ok"])


def test_an_old_transaction(check, sql, connect):
    old = connect().begin("repeatable read")
    old.run("set application_name = 'report'")
    old.value("select 1")
    sql.client.send("q", 1)
    assert statuses(check("vacuum", patience=600)) == ["ok"]
    found = only(check("vacuum"))
    assert f"process {old.pid} (role app, application report" in found.cause
    assert "idle in transaction" in found.cause
    follow(found, "select", sql)
    assert cured(check)


def test_a_transaction_whose_times_are_hidden(check, sql, admin):
    admin.begin("repeatable read").value("select 1")
    sql.client.send("q", 1)
    assert "cannot see for how long" in only(check("vacuum", patience=600), "unchecked").cause
    sql.client.upkeep()
    assert statuses(check("vacuum", patience=600)) == ["ok"]
    assert f"process {admin.pid} (role postgres" in only(check("vacuum", patience=1e-6)).cause


def test_a_prepared_transaction(check, sql):
    sql.begin().client.send("q", 1)
    sql.run("prepare transaction 'order''s 118'")
    found = only(check("vacuum"))
    follow(found, "rollback", sql)
    assert "prepared transaction 'order''s 118'" in found.cause
    assert cured(check)


def test_an_unread_logical_slot(check, admin):
    admin.run("select pg_create_logical_replication_slot('changes', 'pgoutput')")
    found = only(check("vacuum"), "warning")
    follow(found, "select", admin)
    assert "slot changes" in found.cause
    assert cured(check)


def test_bloat(check, client, dsn, admin, monkeypatch):
    monkeypatch.setattr(vacuum, "_MANY_DEAD_ROWS", 5000)
    monkeypatch.setattr(vacuum, "_LARGE_TABLE", 500_000)
    assert statuses(check("bloat")) == ["ok"]
    admin.run("alter table trunkline.message_0 set (autovacuum_enabled = off)")
    with Sql(dsn) as churn:  # a session reports its statistics as it ends
        churn.client.send_batch("q", range(6000))
        churn.client.purge("q")
    wait_for(lambda: "warning" in statuses(check("bloat")))
    exempt, dead = check("bloat")
    assert "switched off for trunkline.message_0" in exempt.cause
    assert "message_0 has 6,000 dead rows beside 0 live" in dead.cause

    follow(exempt, "alter", admin)
    follow(dead, "vacuum", admin)
    wait_for(lambda: "empty space" in check("bloat")[0].cause)
    follow(only(check("bloat"), "warning"), "vacuum", admin)
    assert statuses(check("bloat")) == ["ok"]
