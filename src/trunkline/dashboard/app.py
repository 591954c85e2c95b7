"""The application: its routes, behind its guard."""

from collections.abc import Iterable

import psycopg
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from trunkline.client.drivers.sources import AsyncSource
from trunkline.dashboard.database import Database
from trunkline.dashboard.guard import Authorize, Guard
from trunkline.dashboard.pages import Pages
from trunkline.dashboard.passwords import RandomPassword
from trunkline.dashboard.rendering import show_error
from trunkline.errors import TrunklineError


class Dashboard:
    """An ASGI application, to serve by itself or to mount under any prefix.

    It needs `password`, `authorize` or both, and a request must pass each that is given. It
    answers to `localhost`, to IP addresses and to the names in `allowed_hosts`.
    """

    def __init__(
        self,
        source: AsyncSource,
        *,
        password: str | RandomPassword | None = None,
        authorize: Authorize | None = None,
        allowed_hosts: Iterable[str] = (),
        read_only: bool = True,
    ) -> None:
        self._database = Database(source)
        pages = Pages(self._database, read_only)
        # Every page is at one depth and every link is relative, so no prefix needs to be known.
        # Names go in the query, because a path cannot carry one such as "..".
        routes = [
            Route("/", pages.queues),
            Route("/queue", pages.queue),
            Route("/messages", pages.messages),
            Route("/message", pages.message),
            Route("/dead-letters", pages.dead_letters),
            Route("/workers", pages.workers),
            Route("/metrics", pages.metrics),
            Route("/pause", pages.pause, methods=["POST"]),
            Route("/resume", pages.resume, methods=["POST"]),
            Route("/redrive", pages.redrive, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("trunkline.dashboard", "static")])),
        ]
        handlers = dict.fromkeys((HTTPException, TrunklineError, psycopg.Error), show_error)
        app = Starlette(routes=routes, exception_handlers=handlers)
        self._guard = Guard(app, password, authorize, allowed_hosts, read_only)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guard(scope, receive, send)

    async def close(self) -> None:
        """Close the connections that it opened to a DSN."""
        await self._database.close()
