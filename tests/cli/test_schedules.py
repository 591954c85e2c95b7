"""`trunkline schedule`."""

from datetime import UTC, datetime

from tests.cli.commands import refusal


def test_create_list_and_drop(run, client):
    create = ["schedule", "create", "daily", "q", "0 9 * * *", "[1.10, 1e999, null]"]
    assert run(*create).stdout.startswith("Created daily. Next tick: ")
    assert not run(*create, "--time-zone", "Asia/Tokyo", "--missed", "all", "--json").json[
        "created"
    ]
    listed = run("schedule", "list", "--json")
    assert '"body":[1.10, 1e999, null]' in listed.stdout
    assert listed.json[0]["missed"] == "all"
    assert "Asia/Tokyo" in run("schedule", "list", "--queue", "q").rows[1]

    assert run("schedule", "drop", "daily").returncode == 5
    assert [run("schedule", "drop", "daily", "--yes").returncode for _ in "12"] == [0, 3]
    assert client.list_schedules() == []


def test_next(run):
    ticks = run("schedule", "next", "0 9 * * *", "--time-zone", "Asia/Tokyo", "-n", 2, "--json")
    assert [datetime.fromisoformat(tick).astimezone(UTC).hour for tick in ticks.json] == [0, 0]
    assert "61" in refusal(run("schedule", "next", "61 * * * *"))
    later = run("schedule", "next", "0 9 * * *", "--after", "2090-01-01T12:00Z", "-n", 1, "--json")
    assert datetime.fromisoformat(*later.json) == datetime(2090, 1, 2, 9, tzinfo=UTC)
