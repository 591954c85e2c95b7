"""Runs Django's commands on the project beside this file, in processes of their own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.django.in_process import database


class Project:
    def __init__(self, dsn):
        self.database = database(dsn)
        self.settings = {}
        self.directory = Path(__file__).parent / "project"

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "django", *arguments, "--settings=settings"],
            cwd=self.directory,
            env=os.environ
            | {"DATABASE": json.dumps(self.database), "OVERRIDES": json.dumps(self.settings)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def manage(self, *arguments, code=0):
        with self.start(*arguments) as process:
            output = process.communicate()[0]
        assert process.returncode == code, output
        return output

    def run(self, program, code=0):
        imports = "from shop.tasks import *; from django.db import transaction\n"
        return self.manage("shell", "-v0", "-c", imports + program, code=code)

    @contextmanager
    def running(self, *arguments):
        """A worker, which must end cleanly on SIGTERM when the block does."""
        with self.start("trunkline_worker", *arguments) as process:
            try:
                yield process
            finally:
                process.terminate()
                output = process.stdout.read()
        assert process.returncode == 0, output

    def work(self, *arguments, code=0):
        return self.manage("trunkline_worker", "--until-empty", *arguments, code=code)


@pytest.fixture
def project(dsn, sql):
    """The project as `migrate` leaves it, with a table for its tasks to write in."""
    sql.run("create table done (n serial, value jsonb, pid int default pg_backend_pid())")
    sql.client.create_queue("default", max_attempts=2, backoff=0)
    sql.client.create_queue("mail")
    return Project(dsn)


@pytest.fixture
def new_project(empty_dsn):
    return Project(empty_dsn)


@pytest.fixture
def done(sql):
    return lambda: sql.column("select value from done order by n")
