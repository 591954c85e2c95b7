"""What mypy and pyright make of a user's program."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("program.py")


def output_of(checker, *arguments):
    command = [sys.executable, "-m", checker, *arguments, PROGRAM]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def mypy():
    findings = map(json.loads, output_of("mypy", "--strict", "--output=json").splitlines())
    return {found["line"]: found["message"] for found in findings}


def pyright():
    # With --outputjson it does not ask the network for its newest version.
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))
    findings = report["generalDiagnostics"]
    return {found["range"]["start"]["line"] + 1: found["message"] for found in findings}


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_just_the_wrong_lines_are_errors(checker):
    lines = PROGRAM.read_text().splitlines()
    wrong = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    found = checker()
    assert found.keys() == wrong, found
