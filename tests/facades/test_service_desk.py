"""The worked example prints what its page shows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "service_desk"


@pytest.mark.parametrize("facade", ["pgmq", "mq"])
def test_the_morning_goes_as_shown(dsn, facade):
    command = [sys.executable, EXAMPLE / "desk.py", facade]
    printed = subprocess.check_output(command, env=os.environ | {"TRUNKLINE_DSN": dsn}, text=True)
    assert f"```text\n{printed}```" in (EXAMPLE / "README.md").read_text()
