"""`manage.py trunkline_worker`, and Django's connections under it."""

import re
import shutil
from http.client import HTTPConnection

import psycopg
import pytest
from django.db import connections

from tests.django.in_process import django_on
from tests.support import wait_for
from tests.worker.proxy import Proxy
from trunkline.django.worker import dsn_of


@pytest.fixture(autouse=True)
def queues(sql):
    for name in ("q", "async"):
        sql.client.create_queue(name, backoff=0)


def test_handlers_ack_inside_atomic(project, sql, done):
    for queue in ("q", "async"):
        sql.client.send_batch(queue, ["kept", "undone"])
    sql.client.send("default", {"task": "shop.tasks.note", "args": ["a task"]})
    assert "lost its lease" not in project.work("shop.jobs:app", "--no-tasks")
    assert sorted(done()) == [["kept", 1]] * 2 + [["undone", 2]] * 2
    assert [len(sql.client.peek(queue)) for queue in ("q", "async", "default")] == [0, 0, 1]


@pytest.mark.parametrize("max_age", [0, 600])
def test_connections_last_as_they_would_for_requests(project, sql, done, max_age):
    project.database |= {"CONN_MAX_AGE": max_age, "CONN_HEALTH_CHECKS": True}
    still_open = "select distinct pid from done join pg_stat_activity using (pid)"
    with project.running("shop.jobs:app"):
        for queue in ("q", "async"):
            sql.client.send_batch(queue, [1, 2])
        wait_for(lambda: len(done()) == 4)
        wait_for(lambda: len(sql.column(still_open)) == (1 if max_age else 0))
        assert sql.value("select count(distinct pid) from done") == (3 if max_age else 4)

        sql.run(f"select pg_terminate_backend(pid, 10000) from ({still_open}) s")
        sql.client.send("q", "after")
        wait_for(lambda: ["after", 1] in done())


def test_supervised_processes_run_tasks_inside_the_workers_hooks(project, sql, done):
    calls = [{"task": "shop.tasks.note", "args": [1]}, {"task": "shop.tasks.fail", "args": [9]}]
    sql.client.send_batch("default", calls)
    project.work("shop.jobs:wrapped", "--processes=2")
    assert set(done()) == {"before", 1, "2 of default died"}
    assert len(done()) == 3


def test_hooks_and_async_middleware_use_the_orm_and_keep_no_connection(project, sql, done):
    with project.running("shop.jobs:hooked", "--no-tasks"):
        wait_for(lambda: "middleware" in done())
        wait_for(lambda: not sql.column("select pid from done join pg_stat_activity using (pid)"))
    assert done() == ["awaited", "opened", "middleware", "shut down", "closed"]


def test_a_task_times_out(project, sql):
    sql.client.configure_queue("default", max_attempts=1)
    sql.client.send("default", {"task": "shop.tasks.hang"})
    assert project.work("--timeout=50ms").count("Handling") == 2  # it never ends, so it restarts
    [letter] = sql.client.dead_letters("default")
    assert "did not finish in 0.05 s" in letter.errors[-1]["error"]


def test_it_listens_on_another_address(project, dsn):
    with Proxy(dsn) as direct, project.running("--listen-dsn", direct.dsn):
        wait_for(lambda: direct.statements)


def read_until(process, pattern):
    return next(found for line in process.stdout if (found := re.search(pattern, line)))


def test_it_reloads_and_serves_its_health(project, sql, done, tmp_path):
    project.directory = shutil.copytree(project.directory, tmp_path / "project")
    with project.running("--reload", "--health-port=0") as process:
        port = int(read_until(process, r"on 127\.0\.0\.1 port (\d+)")[1])

        def status():
            connection = HTTPConnection("127.0.0.1", port, timeout=20)
            connection.request("GET", "/")
            with connection.getresponse() as response:
                return response.status

        wait_for(lambda: status() == 200)
        with (project.directory / "shop" / "tasks.py").open("a") as module:
            module.write("@task\ndef added():\n    write('new code')\n")
        read_until(process, "Started process")  # the first
        read_until(process, "Started process")
        sql.client.send("default", {"task": "shop.tasks.added"})
        wait_for(lambda: done() == ["new code"])


def test_mistakes_are_named(project, sql):
    sql.client.drop_queue("mail")
    for arguments, words in [
        (["shop.nope:app"], "There is no module 'shop.nope'"),
        (["shop.jobs:once"], "not a Worker"),
        (["--queue=nope"], "'nope' is not in the QUEUES"),
        (["--no-tasks", "--processes=1"], "nothing to run"),
        ([], "migrate"),
    ]:
        output = project.work(*arguments, code=1)
        assert words in output.splitlines()[-1]
        assert "Traceback" not in output


def test_the_dsn_carries_the_options_and_the_role(dsn, admin_dsn):
    options = {"assume_role": "app", "options": "-c work_mem=7MB", "isolation_level": 2}
    with django_on(admin_dsn):
        connections["default"].settings_dict["OPTIONS"] = options
        derived = dsn_of()
    with psycopg.connect(derived) as connection:
        found = connection.execute("select current_user, current_setting('work_mem')").fetchone()
    assert found == ("app", "7MB")


def test_a_tasks_error_cannot_drive_the_terminal(project, sql):
    sql.client.send("default", {"task": "shop.tasks.fail", "kwargs": {"\x1b[2J": 1}})
    output = project.work()
    assert "state=FAILED" in output  # from the framework's own logger
    assert "\x1b" not in output
    errors = [line for line in output.splitlines() if line.startswith("    TypeError")]
    assert [line.split()[-1] for line in errors] == [r"'\x1b[2J'"] * 4  # two logs of two attempts
