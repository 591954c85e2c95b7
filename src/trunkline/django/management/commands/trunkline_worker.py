"""`manage.py trunkline_worker`: run the project's tasks, and a Worker's handlers."""

import logging
import os
from argparse import ArgumentParser
from functools import partial
from typing import Any

import django
import psycopg
from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS, connections

from trunkline.django.worker import prepare
from trunkline.errors import InvalidArgument, QueueNotFound, SchemaMissing, TrunklineError
from trunkline.humanize import parse_duration
from trunkline.loading import load_worker
from trunkline.logs import stderr_handler
from trunkline.worker import Worker
from trunkline.worker.process import serve


class Command(BaseCommand):
    help = "Run the Tasks queues, and a Worker's handlers, until Ctrl-C or SIGTERM."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("app", nargs="?", metavar="MODULE:APP", help="A Worker, as in shop.jobs:app.")
        tasks = parser.add_mutually_exclusive_group().add_argument
        tasks("--queue", action="append", help="A Tasks queue to run. Repeatable. Default: all.")
        tasks("--no-tasks", action="store_const", const=[], dest="queue", help="Run no tasks.")
        add("--concurrency", type=int, default=4, help="Threads for each Tasks queue. Default: 4.")
        add("--timeout", type=parse_duration, help="The longest run of a task, as in 30s or 5m.")
        add("--database", default=DEFAULT_DB_ALIAS, choices=tuple(connections), help="Its alias.")
        add("--listen-dsn", help="The server's own address, when DATABASES leads to a pooler.")
        add("--processes", type=int, help="Supervise this many processes.")
        add("--reload", action="store_true", help="Restart when a .py file changes.")
        add("--health-port", type=int, help="Serve a health check over HTTP.")
        add("--health-host", default="127.0.0.1", help="The address of the health check.")
        add("--until-empty", action="store_true", help="Exit once no message is ready.")

    def handle(self, *_: Any, **options: Any) -> None:
        _log_to_stderr(options["verbosity"])
        connections.close_all()  # any that the checks opened would idle for good
        names = ("verbosity", "listen_dsn", "database", "concurrency", "timeout")
        needed = {name: options[name] for name in names}
        port = options["health_port"]
        try:
            serve(
                partial(_load, options["app"], task_queues=options["queue"], **needed),
                processes=options["processes"],
                reload=options["reload"],
                until_empty=options["until_empty"],
                health_address=None if port is None else (options["health_host"], port),
                is_command=getattr(self, "_called_from_command_line", False),
            )
        except SchemaMissing as error:
            raise CommandError("Trunkline is not installed. Run `manage.py migrate`.") from error
        except QueueNotFound as error:
            raise CommandError(f"{error}. `manage.py migrate` creates Tasks queues.") from error
        except (TrunklineError, psycopg.OperationalError) as error:
            raise CommandError(error) from error


def _log_to_stderr(verbosity: int) -> None:
    logger = logging.getLogger("trunkline")
    if not logger.hasHandlers():  # LOGGING says nothing of it
        logger.addHandler(stderr_handler())
        logger.setLevel(logging.INFO if verbosity else logging.WARNING)


def _load(target: str | None, verbosity: int, listen_dsn: str | None, **options: Any) -> Worker:
    if not apps.ready:  # in a supervised process
        django.setup()
        _log_to_stderr(verbosity)
    app = load_worker(target) if target else Worker()
    app.listen_dsn = listen_dsn or os.environ.get("TRUNKLINE_LISTEN_DSN") or app.listen_dsn
    if not prepare(app, **options).queues:
        raise InvalidArgument(
            "There is nothing to run. Name a Worker as MODULE:APP, or set a BACKEND in "
            "TASKS to trunkline.django.tasks.TrunklineBackend."
        )
    return app
