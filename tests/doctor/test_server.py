"""Versions, durability and notifications."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.doctor.remedies import follow, only, statuses
from tests.drivers.proxies import Renumbering


def test_a_version_mismatch(check, sql):
    assert statuses(check("version")) == ["ok"]
    sql.run("update trunkline.installation set schema_version = 99")
    found = only(check("version"))
    assert "version 99" in found.cause
    assert found.remedy == "Upgrade the package."
    assert statuses(check("consumers")) == ["unchecked"]


def test_a_missing_schema(check, empty_dsn):
    assert "trunkline install" in only(check("version", dsn=empty_dsn)).remedy
    for name in ("vacuum", "bloat", "upkeep", "consumers", "dead-letters"):
        assert statuses(check(name, dsn=empty_dsn)) == ["unchecked"]


def test_functions_from_an_older_package(check, sql):
    sql.run("drop function trunkline.overview")
    assert "trunkline install" in only(check("consumers")).remedy


def test_fsync_off(check):
    found = only(check("durability"))  # the tests' own server runs that way
    assert found.cause.startswith("fsync is off")
    assert "command line" in found.remedy


def test_on_neon_only_synchronous_commit_matters(check, dsn):
    neon = "-c neon.tenant_id=de200bd42b49cc1814412c7e592dd6e9"
    assert "Neon" in only(check("durability", dsn=make_conninfo(dsn, options=neon)), "ok").cause
    hasty = make_conninfo(dsn, options=f"{neon} -c synchronous_commit=off")
    assert only(check("durability", dsn=hasty)).cause.startswith("synchronous_commit is off")


@pytest.mark.parametrize("scope", ["database {}", "role app in database {}"])
def test_synchronous_commit_off(check, sql, scope):
    scope = scope.format(sql.value("select current_database()"))
    sql.run(f"alter {scope} set synchronous_commit = off")
    _, found = check("durability")
    assert f"synchronous_commit is off for {scope}" in found.cause
    follow(found, "alter", sql)
    assert len(check("durability")) == 1


def test_settings_in_the_dsn(check, dsn):
    hasty = make_conninfo(dsn, options="-c synchronous_commit=off -c trunkline.notify=off")
    assert "DSN's options" in check("durability", dsn=hasty)[1].remedy
    assert statuses(check("listen", dsn=hasty)) == ["warning"]


def test_an_unlogged_queue(check, client):
    client.create_queue("cache", storage="unlogged")
    assert "unlogged queues: cache" in only(check("durability"), "warning").cause


def test_a_pooler_is_named_and_never_asked_to_listen(check, pooled_dsn, monkeypatch):
    execute, tags = psycopg.Cursor.execute, []

    def noting(cursor, *arguments, **options):
        tags.append(execute(cursor, *arguments, **options).statusmessage)
        return cursor

    monkeypatch.setattr(psycopg.Cursor, "execute", noting)
    assert statuses(check("listen")) == ["ok"]
    found = only(check("listen", dsn=pooled_dsn))
    assert tags.count("LISTEN") == 1  # the first check's
    assert "leads to a pooler" in found.cause
    assert "listen_dsn" in found.remedy
    assert statuses(check("consumers", dsn=pooled_dsn)) == ["ok"]


def test_a_proxy_is_judged_by_whether_notifications_arrive(check, dsn):
    with Renumbering(dsn) as proxy:
        assert statuses(check("listen", dsn=proxy.dsn)) == ["ok"]
    with Renumbering(dsn, notifies=False) as proxy:
        assert "never reached" in only(check("listen", dsn=proxy.dsn)).cause
