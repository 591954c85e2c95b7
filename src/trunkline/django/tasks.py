"""A backend for Django's Tasks framework: `django.tasks`, or on Django 5.2 `django_tasks`."""

import logging
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from importlib import import_module
from inspect import isfunction
from time import monotonic
from typing import TYPE_CHECKING, Any

import django
import msgspec
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils import timezone
from django.utils.module_loading import autodiscover_modules

from trunkline._sync.client.client import Client
from trunkline.client.calls import process_name
from trunkline.django.queues import create_queues
from trunkline.logs import escape_traceback
from trunkline.models import Message, Queue
from trunkline.worker import Reject, Retry
from trunkline.worker.run.outcomes import Snooze, logger, traceback_of

if TYPE_CHECKING or django.VERSION >= (6, 0):
    from django.tasks import base, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
else:
    from django_tasks import base, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend

__all__ = ["TrunklineBackend", "task_backends"]

_OPTIONS = ("DATABASE", "MODULES", "QUEUE_OPTIONS")
_DEPLOYMENT = timedelta(hours=1)  # how long a task may wait, at no cost, for code that has it
_WARN_EVERY = 60.0
_warned: dict[str, float] = {}  # when, by task

# The framework logs each failed task's exception, which may quote its message.
logging.getLogger(signals.__package__).addFilter(escape_traceback)


class TaskCall(msgspec.Struct, omit_defaults=True):
    """The body of a task's message."""

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    priority: int = 0
    run_after: datetime | None = None


def _level(priority: int) -> int:
    """Django's -100 to 100 as the engine's -2 to 2. Only the default maps to the default."""
    return (priority > 0) + (priority >= 50) - (priority < 0) - (priority <= -50)


def _find_task(message: Message[TaskCall]) -> "base.Task[Any, Any]":
    """Nothing is imported or called on a message's word, unless it was decorated as a task."""
    path = message.body.task
    module_name, _, name = path.rpartition(".")
    found = getattr(sys.modules.get(module_name), "__dict__", {}).get(name)
    if isinstance(found, base.Task):
        return found
    # Newer code may have added it, or made a task of a plain function.
    if path.partition(".")[0] not in sys.stdlib_module_names and (
        found is None or isfunction(found)
    ):
        raise _unknown(message)
    raise Reject(f"{path!r} is not decorated with @task")


def _unknown(message: Message[TaskCall]) -> Exception:
    """Leave it to a newer worker. If none comes, it starts to fail where people look."""
    path, due = message.body.task, message.body.run_after or message.sent_at
    due = timezone.make_aware(due) if timezone.is_naive(due) else due
    waited = datetime.now(UTC) - max(due, message.sent_at)
    reason = (
        f"This worker has no task {path!r}. Define it with @task in an app's tasks.py, "
        "or name its module in the backend's MODULES option."
    )
    if monotonic() >= _warned.get(path, -_WARN_EVERY) + _WARN_EVERY:
        if len(_warned) >= 1000:
            _warned.clear()
        _warned[path] = monotonic()
        logger.warning("%r waits for another worker. %.400s", message, reason)
    if waited > _DEPLOYMENT:
        return Retry(reason)
    return Snooze(after=min(max(waited.total_seconds() / 10, 1), 30))


def _update(result: object, **fields: object) -> None:
    """A result is a frozen dataclass, which backends are expected to change all the same."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


class TrunklineBackend(BaseTaskBackend):
    """Enqueues on Django's own connection, so a task commits or rolls back with `atomic()`."""

    supports_defer = True
    supports_async_task = True
    supports_priority = True
    supports_get_result = False

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        where = f"TASKS[{alias!r}]"
        if not self.queues:
            raise ImproperlyConfigured(f"{where} must list its QUEUES, for workers to find them.")
        if unknown := self.options.keys() - _OPTIONS:
            raise ImproperlyConfigured(
                f"{where} has no option {min(unknown)!r}. The options are {', '.join(_OPTIONS)}."
            )
        options = self.options.get("QUEUE_OPTIONS", {})
        if unknown := options.keys() - self.queues:
            raise ImproperlyConfigured(
                f"{where} has {min(unknown)!r} in QUEUE_OPTIONS, not QUEUES."
            )
        self.database: str = self.options.get("DATABASE", DEFAULT_DB_ALIAS)
        self.declared = {
            name: Queue(name, TaskCall, **options.get(name, {})) for name in self.queues
        }

    def create_queues(self) -> None:
        """Create the queues that are missing, and apply QUEUE_OPTIONS."""
        create_queues(self.database, list(self.declared.values()))

    def import_tasks(self) -> None:
        autodiscover_modules("tasks")
        if urls := getattr(settings, "ROOT_URLCONF", None):  # views import what they enqueue
            import_module(urls)
        for module in self.options.get("MODULES", ()):
            import_module(module)

    def enqueue(
        self, task: "base.Task[Any, Any]", args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "base.TaskResult[Any, Any]":
        self.validate_task(task)
        result = self._result(task, args, kwargs, timezone.now())  # refuses what is not JSON
        priority, due = int(task.priority), task.run_after
        id = Client(connections[self.database]).send(
            self.declared[task.queue_name],
            TaskCall(task.module_path, list(result.args), dict(result.kwargs), priority, due),
            priority=_level(priority) or None,
            deliver_at=timezone.make_aware(due) if due and timezone.is_naive(due) else due,
        )
        _update(result, id=f"{task.queue_name}:{id}")
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def run(self, message: Message[TaskCall]) -> None:
        """The worker's handler. An exception goes on to the worker, which retries the task."""
        call = message.body
        task = _find_task(message).using(
            backend=self.alias,
            queue_name=message.queue,
            priority=call.priority,
            run_after=call.run_after,
        )
        sent_at = message.sent_at if settings.USE_TZ else timezone.make_naive(message.sent_at)
        result = self._result(task, call.args, call.kwargs, sent_at)
        now = timezone.now()
        _update(
            result,
            id=f"{message.queue}:{message.id}",
            status=base.TaskResultStatus.RUNNING,
            started_at=now,
            last_attempted_at=now,
            # Django counts attempts by this list. Who made the earlier ones is not recorded.
            worker_ids=[""] * (message.attempt - 1) + [process_name()],
        )
        signals.task_started.send(type(self), task_result=result)
        context: list[Any] = [base.TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = task.call(*context, *call.args, **call.kwargs)
        except BaseException as error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            trace = traceback_of(error)
            errors = [base.TaskError(exception_class_path=path, traceback=trace)]
            self._finish(result, status=base.TaskResultStatus.FAILED, errors=errors)
            raise
        self._finish(result, status=base.TaskResultStatus.SUCCESSFUL, _return_value=value)

    def _finish(self, result: object, **fields: object) -> None:
        """A receiver that fails must not make a finished task run again."""
        _update(result, finished_at=timezone.now(), **fields)
        signals.task_finished.send_robust(type(self), task_result=result)

    def _result(
        self,
        task: "base.Task[Any, Any]",
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        enqueued_at: datetime,
    ) -> "base.TaskResult[Any, Any]":
        return base.TaskResult(
            task=task,
            id="",
            status=base.TaskResultStatus.READY,
            enqueued_at=enqueued_at,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=list(args),
            kwargs=dict(kwargs),
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
