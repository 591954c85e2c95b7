"""How `trunkline doctor` reports. The checks themselves are tested in tests/doctor."""

import json
import shlex

from tests.cli.test_messages import ESCAPED, NOISY


def test_a_healthy_database(run, client):
    result = run("doctor", "--skip", "durability")  # the tests' server has fsync off
    assert [row[0] for row in result.rows[:-2]] == ["ok"] * 7
    assert result.stdout.endswith("\n0 problems, 0 warnings.\n")
    assert run("doctor", "--skip", "nothing").returncode == 2


def test_problems(run, client):
    client.send_batch("q", [1, 2])
    client.reject(client.receive("q")[0], error=NOISY)
    result = run("doctor")
    assert result.returncode == 4
    assert ESCAPED in result.stdout
    assert "trunkline dead redrive q" in result.stdout

    findings = json.loads(run("doctor", "--json", "--patience", "0").stdout)
    problems = {finding["check"] for finding in findings if finding["status"] == "problem"}
    assert problems >= {"durability", "upkeep"}
    assert all(list(finding) == ["check", "status", "cause", "remedy"] for finding in findings)


def test_a_remedy_runs_as_written_whatever_the_queues_name(run, client):
    client.create_queue(name := "-it's odd")
    client.send(name, 1)
    client.pause(name)
    findings = json.loads(run("doctor", "--patience", "0", "--json").stdout)
    [remedy] = [found["remedy"] for found in findings if found["check"] == "consumers"]
    assert run(*shlex.split(remedy)[1:]).returncode == 0
    assert not client.describe_queue(name).paused
