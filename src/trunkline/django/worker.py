"""Fit a Worker to a Django project: its database, its tasks and its care of connections."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, reset_queries
from psycopg import pq
from psycopg.conninfo import make_conninfo

from trunkline.django.backends import task_backends_on
from trunkline.drivers.refusals import not_postgresql
from trunkline.errors import InvalidArgument
from trunkline.worker import Worker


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
) -> Worker:
    """Add the Tasks queues named, by default all, and treat each message as Django does a request.

    Call it once, after the last handler is registered.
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
        app.handler(backend.declared[name], concurrency=concurrency)(backend.run)
    for name, registration in app._registrations.items():
        app._registrations[name] = replace(registration, handler=_as_request(registration.handler))
    return app


def _as_request(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(handler)
    def in_thread(message: Any) -> Any:
        reset_queries()
        close_old_connections()
        try:
            return handler(message)
        finally:
            close_old_connections()

    @wraps(handler)
    async def in_task(message: Any) -> Any:
        # As under ASGI, the ORM gets a thread that ends with the message. No connection can stay.
        async with ThreadSensitiveContext():
            try:
                return await handler(message)
            finally:
                await sync_to_async(connections.close_all)()

    is_async = iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)
    return in_task if is_async else in_thread
