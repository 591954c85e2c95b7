import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest


@pytest.fixture
def open_dir():
    """A directory that `nobody` can enter, which pytest's own tmp_path is not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


@pytest.fixture
def python(open_dir):
    """Start a Python process on some source. It is ended before `open_dir` is removed."""
    with ExitStack() as stack:

        def start(source, *args, **options):
            process = subprocess.Popen(
                [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, args)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                **options,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start
