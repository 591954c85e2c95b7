"""Fixtures that run one test on both clients, and on each thing that a client can be given."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from trunkline import AsyncClient, Client, schema
from trunkline.local import temporary_postgres


class Blocking:
    """A sync or async object, whose methods all return their results."""

    def __init__(self, target, loop):
        self.target = target
        self._loop = loop

    def __getattr__(self, name):
        attribute = getattr(self.target, name)
        if not inspect.iscoroutinefunction(attribute):
            return attribute
        return lambda *args, **options: asyncio.run_coroutine_threadsafe(
            attribute(*args, **options), self._loop
        ).result()


class Api:
    """Opens connections, pools and clients that are all sync or all async, and closes them."""

    def __init__(self, is_async, loop, stack):
        self.is_async = is_async
        self._loop = loop
        self._stack = stack

    def _own(self, target):
        owned = Blocking(target, self._loop)
        self._stack.callback(owned.close)
        return owned

    def connection(self, dsn, **options):
        kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
        return self._own(Blocking(kind, self._loop).connect(dsn, **options))

    def pool(self, dsn, size=2, **options):
        kind = AsyncConnectionPool if self.is_async else ConnectionPool
        pool = self._own(kind(dsn, min_size=1, max_size=size, open=False, kwargs=options))
        pool.open(wait=True)
        return pool

    def client(self, source):
        kind = AsyncClient if self.is_async else Client
        return self._own(kind(source.target if isinstance(source, Blocking) else source))

    def client_on(self, kind, dsn):
        if kind == "connection":
            return self.client(self.connection(dsn, autocommit=True))
        return self.client(self.pool(dsn) if kind == "pool" else dsn)


@pytest.fixture(params=["sync", "async"])
def api(request, new_database):  # asks for the databases so that they outlive its connections
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    with ExitStack() as stack:
        yield Api(request.param == "async", loop, stack)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(params=["dsn", "connection", "pool"])
def source_kind(request):
    return request.param


@pytest.fixture
def any_client(api, source_kind, dsn, sql):
    return api.client_on(source_kind, dsn)


@pytest.fixture
def background():
    """Starts a call in a thread, and returns its future."""
    with ThreadPoolExecutor(16) as executor:
        yield executor.submit


@pytest.fixture(scope="session")
def spare_server():
    """A server that a test may restart, with the engine installed."""
    with temporary_postgres({"fsync": "off"}) as server:
        schema.install(server.dsn)
        yield server
