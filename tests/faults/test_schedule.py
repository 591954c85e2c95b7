"""The short schedule: every kind of fault once, on the real engine."""

import subprocess
import sys
from itertools import islice

import pytest

from faults.catalog import KINDS, impossible, run_on_site
from faults.report import report
from faults.run import Options, schedule

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    kinds = [kind for kind in KINDS if kind not in impossible()]
    return run_on_site(kinds, tmp_path_factory.mktemp("faults"), Options(rate=500))


def test_the_contract_holds(result):
    assert not result.verdict.violations, report(result)
    for name in ("committed", "rolled back", "dead letters", "effects"):
        assert result.verdict.counts[name] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_struck_and_was_recovered_from(result, kind):
    if reason := impossible().get(kind):
        pytest.skip(reason)
    assert len(result.recoveries[kind]) == 1


def test_a_seed_decides_the_schedule():
    def steps(seed):
        return list(islice(schedule(KINDS, Options(seed, overlap=0.5)), len(KINDS)))

    assert steps(1) == steps(1) != steps(2)
    assert sorted(step[-1] for step in steps(1)) == sorted(KINDS)
    assert {len(step) for step in steps(1)} == {1, 2}


def test_the_command_runs_the_kinds_that_are_named(pytestconfig):
    def command(*arguments):
        line = [sys.executable, "-m", "faults", *arguments]
        return subprocess.run(line, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    passed, refused = command("kill-producer"), command("earthquake")
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert "| kill-producer | 1 |" in passed.stdout
    assert (refused.returncode, "earthquake" in refused.stderr) == (2, True)
