"""The backend for Django's Tasks framework."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from msgspec.structs import replace

from trunkline import Client

BACKEND = {"BACKEND": "trunkline.django.tasks.TrunklineBackend"}

ENQUEUES = """
import asyncio, contextlib, datetime
with contextlib.suppress(KeyError), transaction.atomic():
    note.enqueue("rolled back")
    raise KeyError
with transaction.atomic():
    for priority in (-100, -1, 0, 1, 100):
        note.using(priority=priority).enqueue(priority)
    note.enqueue((1, "50%"), by="name")
note.using(run_after=datetime.datetime(2100, 1, 1, tzinfo=datetime.UTC)).enqueue("later")
asyncio.run(note_async.aenqueue("async"))
with contextlib.suppress(TypeError):
    note.enqueue(object())
"""


def test_tasks_commit_with_atomic_and_run_in_order(project, sql, done):
    assert project.run(ENQUEUES).splitlines()[-2:] == ["default:8 READY", "mail:1 READY"]
    project.work("--queue=default", "--concurrency=1")
    assert done() == [100, 1, 0, [[1, "50%"], {"by": "name"}], -1, -100]
    [later] = sql.client.peek("default")
    assert later.available_at == datetime(2100, 1, 1, tzinfo=UTC)
    project.work()
    assert done()[6:] == ["async"]


def test_a_task_that_fails_is_retried_and_signals_each_attempt(project, sql, done):
    for times in (1, 2):
        sql.client.send("default", {"task": "shop.tasks.fail", "args": [times]})
    output = project.work("--concurrency=1").splitlines()
    assert sorted(done()) == [[f"default:{id}", attempt] for id in (1, 2) for attempt in (1, 2)]
    states = [line.removeprefix("default:1 ") for line in output if line.startswith("default:1 ")]
    assert states == ["RUNNING", "FAILED RuntimeError", "RUNNING", "SUCCESSFUL"]
    [letter] = sql.client.dead_letters("default", error_contains="not yet")
    assert (letter.id, letter.reason) == (2, "exhausted")


def test_a_message_can_run_only_a_task_and_imports_nothing(project, sql, done):
    paths = ["os.getcwd", "shop.tasks.write", "shop.tasks.connection"]
    sql.client.send_batch("default", [*({"task": path, "args": [1]} for path in paths), "?"])
    sql.client.send("default", {"task": "shop.unloaded.elsewhere"})
    sql.run("update trunkline.message set sent_at = now() - interval '2 hours'")
    assert "was imported" not in project.work()
    letters = sql.client.dead_letters("default")
    assert [d.id for d in letters if d.reason == "exhausted"] == [2, 5]
    assert [d.id for d in letters if d.reason == "rejected"] == [1, 3, 4]
    assert "MODULES" in letters[-1].errors[0]["error"]
    assert done() == []

    options = {"MODULES": ["shop.unloaded"]}
    queues = ["default", "mail"]
    project.settings["TASKS"] = {"default": BACKEND | {"QUEUES": queues, "OPTIONS": options}}
    sql.client.redrive("default")
    project.work()
    assert done() == ["elsewhere"]


def test_a_task_that_only_newer_code_has_spends_no_attempt(project, sql):
    sql.client.configure_queue("default", max_attempts=1)
    paths = ["shop.tasks.added", "shop.added.task", "shop.tasks.write"]
    sql.client.send_batch("default", [{"task": path} for path in paths])
    sql.run("update trunkline.message set sent_at = now() - interval '10 minutes'")
    output = project.work()
    assert [output.count(f"This worker has no task {path!r}") for path in paths] == [1, 1, 1]
    left = [(m.state, m.attempt, m.errors) for m in sql.client.peek("default")]
    assert left == [("delayed", 0, [])] * 3


def test_an_option_that_leaves_the_settings_is_reset_and_one_set_by_hand_stays(
    new_project, empty_dsn
):
    def migrate(**options):
        given = {"QUEUES": ["default", "mail"], "OPTIONS": {"QUEUE_OPTIONS": {"mail": options}}}
        new_project.settings["TASKS"] = {"default": BACKEND | given}
        new_project.manage("migrate")

    migrate(rate_limit=1, rate_period=60, max_attempts=None, dead_letter_queue="default", lease=5)
    with Client(empty_dsn) as client:
        client.configure_queue("mail", max_leased=3)
        migrate(lease=5, dead_letters_block_key=True)
        default, mail = client.list_queues()
    kept = {"lease": timedelta(seconds=5), "dead_letters_block_key": True, "max_leased": 3}
    assert mail == replace(default, name="mail", created_at=mail.created_at, **kept)
    assert "No changes" in new_project.manage("makemigrations", "--check", "trunkline")


def test_naive_times_are_in_the_projects_zone(project, sql, done):
    project.settings |= {"USE_TZ": False, "TIME_ZONE": "Asia/Tokyo"}
    project.run(
        "import datetime\n"
        "for year in (2000, 2100):\n"
        "    note.using(run_after=datetime.datetime(year, 1, 1, 9)).enqueue(year)"
    )
    project.work()
    [later] = sql.client.peek("default")
    assert (done(), later.available_at) == ([2000], datetime(2100, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"QUEUES": []}, "must list its QUEUES"),
        ({"OPTIONS": {"DATABSE": "x"}}, "no option 'DATABSE'"),
        ({"OPTIONS": {"QUEUE_OPTIONS": {"typo": {}}}}, "'typo' in QUEUE_OPTIONS"),
    ],
)
def test_wrong_settings_are_named(project, given, words):
    project.settings["TASKS"] = {"default": BACKEND | given}
    assert words in project.work(code=1)


def test_migrate_creates_a_chain_of_dead_letter_queues(new_project, empty_dsn):
    names = list("abcdefg")
    options = {name: {"dead_letter_queue": next_} for name, next_ in pairwise(names)}
    options["g"] = {"storage": "unlogged"}
    given = {"QUEUES": [*names, "default", "mail"], "OPTIONS": {"QUEUE_OPTIONS": options}}
    new_project.settings["TASKS"] = {"default": BACKEND | given}
    for _ in range(2):
        new_project.manage("migrate")
    with Client(empty_dsn) as client:
        assert [client.describe_queue(name).dead_letter_queue for name in names] == [
            *names[1:],
            None,
        ]
        assert client.describe_queue("g").storage == "unlogged"
