"""Running the command line as a user does."""

import os
import subprocess
import sys

# -P leaves the current directory off the path, as the installed script does.
TRUNKLINE = [sys.executable, "-P", "-m", "trunkline"]


def trunkline(*arguments, env=None, cwd=None):
    return subprocess.run(
        [*TRUNKLINE, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
    )


def refusal(result):
    """The one line of a command that failed."""
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    return line
