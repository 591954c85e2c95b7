"""`manage.py trunkline_worker`: run the project's tasks, and a Worker's handlers."""

import asyncio
import logging
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

import psycopg
from django.core.management.base import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string

from trunkline.django.worker import prepare
from trunkline.errors import QueueNotFound, SchemaMissing, TrunklineError
from trunkline.worker import Worker


class Command(BaseCommand):
    help = "Run the Tasks queues, and a Worker's handlers, until Ctrl-C or SIGTERM."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("app", nargs="?", metavar="MODULE:APP", help="A Worker, as in shop.jobs:app.")
        tasks = parser.add_mutually_exclusive_group().add_argument
        tasks("--queue", action="append", help="A Tasks queue to run. Repeatable. Default: all.")
        tasks("--no-tasks", action="store_const", const=[], dest="queue", help="Run no tasks.")
        add("--concurrency", type=int, default=4, help="Threads for each Tasks queue. Default: 4.")
        add("--database", default=DEFAULT_DB_ALIAS, choices=tuple(connections), help="Its alias.")
        add("--until-empty", action="store_true", help="Exit once no message is available.")

    def handle(self, *_: Any, **options: Any) -> None:
        logger = logging.getLogger("trunkline")
        if not logger.hasHandlers():  # LOGGING says nothing of it
            logger.addHandler(logging.StreamHandler())
            logger.setLevel(logging.INFO if options["verbosity"] else logging.WARNING)
        app = _load(options["app"]) if options["app"] else Worker()
        try:
            prepare(
                app,
                database=options["database"],
                task_queues=options["queue"],
                concurrency=options["concurrency"],
            )
            if not app._registrations:
                raise CommandError(
                    "There is nothing to run. Name a Worker as MODULE:APP, or set a BACKEND in "
                    "TASKS to trunkline.django.tasks.TrunklineBackend."
                )
            connections.close_all()  # any that the checks opened would idle for good
            with suppress(KeyboardInterrupt):  # being told to stop is how this command ends
                asyncio.run(app.run(until_empty=options["until_empty"]))
        except SchemaMissing as error:
            raise CommandError("Trunkline is not installed. Run `manage.py migrate`.") from error
        except QueueNotFound as error:
            raise CommandError(f"{error}. `manage.py migrate` creates Tasks queues.") from error
        except (TrunklineError, psycopg.OperationalError) as error:
            raise CommandError(error) from error


def _load(target: str) -> Worker:
    try:
        app = import_string(target.replace(":", "."))
    except ImportError as error:
        raise CommandError(f"Cannot load {target}: {error}") from error
    if not isinstance(app, Worker):
        raise CommandError(f"{target} is of type {type(app).__name__}, and not a Worker.")
    return app
