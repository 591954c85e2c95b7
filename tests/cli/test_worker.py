"""`trunkline worker`: finding the Worker and its database, and logging."""

import pytest

from tests.cli.commands import refusal, trunkline

JOBS = """
import logging, os
from trunkline import Worker

app = Worker(os.environ.get("OWN_DSN"))
idle = Worker()
number = 7

@app.handler("q")
def handle(message):
    logging.getLogger("shop").info("got %s", message.body)
    print(message.body if message.body.isalpha() else int(message.body))
"""


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/jobs.py").write_text(JOBS)
    (tmp_path / "broken.py").write_text("import no_such_dependency")

    def run(*arguments, **env):
        return trunkline("worker", "--until-empty", *arguments, env=env, cwd=tmp_path)

    return run


@pytest.mark.parametrize("winner", ["option", "own", "environment"])
def test_the_option_beats_the_workers_dsn_which_beats_the_environment(worker, client, dsn, winner):
    client.send("q", "hello")
    loser = f"{dsn}_missing"
    arguments, env = {
        "option": (["--dsn", dsn], {"OWN_DSN": loser, "TRUNKLINE_DSN": loser}),
        "own": ([], {"OWN_DSN": dsn, "TRUNKLINE_DSN": loser}),
        "environment": ([], {"TRUNKLINE_DSN": dsn}),
    }[winner]
    result = worker("shop.jobs:app", *arguments, **env)
    assert (result.returncode, result.stdout) == (0, "hello\n"), result.stderr
    assert "INFO shop: got hello" in result.stderr
    assert client.peek("q") == []


def test_a_body_cannot_drive_the_terminal_or_forge_a_log_line(worker, client, dsn):
    client.send("q", "\x1b[2J\r\x9b\nforged")
    log = worker("shop.jobs:app", "--dsn", dsn).stderr
    assert r"got \x1b[2J\r\x9b" in log
    assert "ValueError: invalid literal" in log
    assert all(line.isprintable() and not line.startswith("forged") for line in log.split("\n"))


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("shop.jobs", "MODULE:APP"),
        ("shop/jobs.py:app", "MODULE:APP"),
        ("shop.jobs.py:app", "Leave out the .py"),
        ("store.jobs:app", "no module 'store.jobs'"),
        ("shop.jobs:ap", "has no 'ap'. Did you mean shop.jobs:app"),
        ("shop.jobs:number", "of type int, and not a Worker"),
        ("shop.jobs:app", "No database is named"),
    ],
)
def test_a_bad_target_is_one_line(worker, target, complaint):
    assert complaint in refusal(worker(target))


def test_an_error_inside_the_module_keeps_its_traceback(worker):
    result = worker("broken:app")
    assert result.returncode == 1
    assert 'broken.py", line 1' in result.stderr
    assert "No module named 'no_such_dependency'" in result.stderr


def test_a_worker_that_cannot_start_says_why(worker, dsn, empty_dsn):
    assert "no handlers" in refusal(worker("shop.jobs:idle", "--dsn", dsn))
    ended = worker("shop.jobs:app", "--dsn", dsn)
    missing = ended.stderr.splitlines()[-1]
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    assert 'queue "q" does not exist. Create it with `trunkline queue create`' in missing
    assert "trunkline install" in refusal(worker("shop.jobs:app", "--dsn", empty_dsn))
