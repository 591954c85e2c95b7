"""Running the command line as a user does."""

import os
import shutil
import subprocess
import sys

import pytest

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


def certificate(directory):
    """A file for --certificate on 127.0.0.1, and one for the client to trust."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    key, chain, both = (directory / name for name in ("key", "chain", "both"))
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", chain]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    both.write_text(key.read_text() + chain.read_text())
    return both, chain
