"""Fit a Worker to a Django project: its database, its tasks and its care of connections."""

from asyncio import _get_running_loop
from collections.abc import Callable, Collection
from inspect import isawaitable
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, reset_queries
from psycopg import pq
from psycopg.conninfo import make_conninfo

from trunkline.client.drivers.refusals import not_postgresql
from trunkline.django.backends import task_backends_on
from trunkline.errors import InvalidArgument
from trunkline.models import Duration
from trunkline.worker import Worker
from trunkline.worker.registration import is_async


def dsn_of(database: str = DEFAULT_DB_ALIAS) -> str:
    """The DSN of an entry in DATABASES, with its libpq options and its `assume_role`."""
    connection = connections[database]
    if connection.vendor != "postgresql":
        raise not_postgresql(connection.vendor)
    keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    parts = {k: v for k, v in connection.get_connection_params().items() if k in keywords}
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parts["options"] = f"{parts.get('options', '')} -c role={escaped}".lstrip()
    return make_conninfo(**parts)


def prepare(
    app: Worker,
    *,
    database: str = DEFAULT_DB_ALIAS,
    task_queues: Collection[str] | None = None,
    concurrency: int = 4,
    timeout: Duration | None = None,
) -> Worker:
    """Add the Tasks queues named, by default all, and treat each message as Django does a request.

    Call it once. `concurrency` and `timeout` are for the Tasks queues.
    """
    if app.dsn is None:
        app.dsn = dsn_of(database)
    backends = {name: b for b in task_backends_on(database) for name in sorted(b.queues)}
    for name in backends if task_queues is None else task_queues:
        if name not in backends:
            raise InvalidArgument(
                f"{name!r} is not in the QUEUES of a Trunkline backend on database {database!r}."
            )
        backend = backends[name]
        backend.import_tasks()
        app.handler(backend.declared[name], concurrency=concurrency, timeout=timeout)(backend.run)
    app.wrap_calls(_as_request)
    return app


def _as_request(function: Callable[..., Any]) -> Callable[..., Any]:
    if is_async(function):
        return _in_task(function)

    async def off_the_loop(*arguments: Any) -> None:
        if isawaitable(result := await sync_to_async(function)(*arguments)):
            await result

    def wrapped(*arguments: Any) -> Any:
        if _get_running_loop():  # a hook for start-up or shut-down, where the ORM would refuse
            return _in_task(off_the_loop)(*arguments)
        reset_queries()
        close_old_connections()
        try:
            return function(*arguments)
        finally:
            close_old_connections()

    return wrapped


def _in_task(function: Callable[..., Any]) -> Callable[..., Any]:
    """As under ASGI, the ORM gets a thread that ends with the call, so no connection can stay."""

    async def wrapped(*arguments: Any) -> Any:
        async with ThreadSensitiveContext():
            try:
                return await function(*arguments)
            finally:
                await sync_to_async(connections.close_all)()

    return wrapped
