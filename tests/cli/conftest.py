import json
import os
import sys
from subprocess import CompletedProcess

import pytest

from trunkline.cli import main


@pytest.fixture(autouse=True)
def no_database_named(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PG") or name in ("TRUNKLINE_DSN", "DATABASE_URL"):
            monkeypatch.delenv(name)


class Result(CompletedProcess):
    @property
    def json(self):
        assert self.returncode == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def rows(self):
        """The words of each line."""
        assert self.returncode == 0, self.stderr
        return [line.split() for line in self.stdout.splitlines()]


@pytest.fixture
def run(no_database_named, dsn, monkeypatch, capfd, tmp_path):
    """Runs a command in this process, with no terminal, on the test's database."""
    monkeypatch.setenv("TRUNKLINE_DSN", dsn)

    def run_command(*arguments, stdin=b""):
        (tmp_path / "stdin").write_bytes(stdin)
        with (tmp_path / "stdin").open() as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stream)
            patch.setattr(sys, "argv", ["trunkline", *map(str, arguments)])
            with pytest.raises(SystemExit) as ended:
                main()
        out, err = capfd.readouterr()
        code = ended.value.code
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        return Result(arguments, code, out, err)

    return run_command
