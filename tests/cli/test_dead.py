"""`trunkline dead`."""

import pytest

from tests.support import ids
from trunkline import Client


@pytest.fixture(autouse=True)
def letters(client):
    client.send_batch("q", range(4))
    for message, error in zip(client.receive("q", 4), ["slow", "[b]ad", "slow", None], strict=True):
        client.reject(message, error=error)


def test_list(run):
    def listed(*options):
        return [letter["id"] for letter in run("dead", "list", "q", "--json", *options).json]

    assert listed() == [1, 2, 3, 4]
    assert listed("--error-contains", "slow") == [1, 3]
    assert listed("--id", "4,2", "--id", "9") == [2, 4]
    assert [row[-2] for row in run("dead", "list", "q").rows[1:]] == ["slow", "[b]ad", "slow", "-"]


def test_redrive(run, client):
    assert run("dead", "redrive", "q", "--error-contains", "slow", "--json").json["redriven"] == 2
    assert ids(client.peek("q")) == [1, 3]
    assert run("dead", "redrive", "q", "--error-contains", "slow").returncode == 3
    partly = run("dead", "redrive", "q", "--id", "2,3")
    assert (partly.returncode, partly.stdout) == (3, "1 dead letter of q redriven.\n")
    assert run("dead", "redrive", "q", "--json").json["redriven"] == 1


def test_purge(run, client):
    for choice, extent in {
        (): "every dead letter (4)",
        ("--id", "1,9"): "1 dead letter from",
        ("--error-contains", "slow"): "2 dead letters with 'slow'",
    }.items():
        refused = run("dead", "purge", "q", *choice)
        assert refused.returncode == 5
        assert extent in refused.stderr
    for unset in ("--id", "--error-contains"):
        assert run("dead", "purge", "q", "--yes", unset, "").returncode == 2
    run("dead", "purge", "q", "--yes", "--id", "2")
    run("dead", "purge", "q", "--yes", "--error-contains", "slow")
    assert ids(client.dead_letters("q")) == [4]
    assert run("dead", "purge", "q", "--yes", "--json").json["purged"] == 1


def test_causes(run, client):
    assert run("dead", "causes", "q").rows[1][::3] == ["2", "slow"]
    assert run("dead", "redrive", "q", "--cause", "slow", "--id", "1").returncode == 2
    assert [run("dead", "redrive", "q", "--cause", "slow").returncode for _ in "12"] == [0, 3]
    assert ids(client.peek("q")) == [1, 3]


def test_looking_up_ids_reads_no_other_letters(sql):
    sql.client.send_batch("q", range(500))
    sql.client.reject_batch(sql.client.receive("q", 500), error="other")
    read = "select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = %s"
    before = sql.begin().value(read, "dead_letter")
    found = Client(sql.connection).dead_letters_by_id("q", [4, 3, 0, 2], error_contains="slow")
    assert ids(found) == [3]
    assert sql.value(read, "dead_letter") - before == 3
