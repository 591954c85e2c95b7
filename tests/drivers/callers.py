"""Each library's way of holding a connection and a transaction, behind one sync interface."""

import asyncio
import inspect
from contextlib import ExitStack, contextmanager
from functools import partial

import asyncpg
import psycopg
import sqlalchemy
from asgiref.sync import async_to_sync
from django import db
from django.db import transaction
from psycopg.rows import dict_row
from psycopg.types.json import set_json_dumps, set_json_loads
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

from tests.django.in_process import django_on
from trunkline import AsyncClient, Client


def own_codec(_):
    raise AssertionError("the user's JSON codec was used")


class OwnRecord(asyncpg.Record):
    def __iter__(self):
        raise AssertionError("the user's record class was used")


class Caller(ExitStack):
    """`source` is what the client is given. `client` makes a new one for every call."""

    kind = Client

    def __init__(self):
        super().__init__()
        self._runner = self.enter_context(asyncio.Runner())

    def do(self, function, *args, **options):
        async def awaited(awaitable):
            return await awaitable

        result = function(*args, **options)
        return self._runner.run(awaited(result)) if inspect.isawaitable(result) else result

    @property
    def client(self):
        return _Calls(self)

    @contextmanager
    def within(self, manager):
        if not hasattr(manager, "__aenter__"):
            with manager:
                yield
            return
        self.do(manager.__aenter__)
        try:
            yield
        except BaseException as error:
            self.do(manager.__aexit__, type(error), error, error.__traceback__)
            raise
        self.do(manager.__aexit__, None, None, None)

    def transaction(self):
        return self.within(self.source.transaction())

    def savepoint(self):
        return self.transaction()

    def execute(self, query):
        self.do(self.source.execute, query)

    def recover(self):
        """End the transaction that a failed call began, if the library begins them unasked."""


class _Calls:
    def __init__(self, caller):
        self._caller = caller

    def __getattr__(self, name):
        return partial(self._caller.do, getattr(self._caller.kind(self._caller.source), name))


class Psycopg(Caller):
    def __init__(self, dsn, shape):
        super().__init__()
        self.kind = AsyncClient if shape == "async" else Client
        connect = psycopg.AsyncConnection.connect if shape == "async" else psycopg.connect
        self.source = self.do(connect, dsn, autocommit=True, row_factory=dict_row)
        self.callback(self.do, self.source.close)
        set_json_loads(own_codec, self.source)
        set_json_dumps(own_codec, self.source)


class Asyncpg(Caller):
    kind = AsyncClient

    def __init__(self, dsn, shape):
        super().__init__()
        self.source = self.do(self._open, dsn, shape)

    async def _open(self, dsn, shape):
        async def set_codecs(connection):
            for name in ("json", "jsonb"):
                codec = {"encoder": own_codec, "decoder": own_codec, "schema": "pg_catalog"}
                await connection.set_type_codec(name, **codec)

        if shape == "connection":
            connection = await asyncpg.connect(dsn, record_class=OwnRecord)
            self.callback(self.do, connection.close)
            await set_codecs(connection)
            return connection
        pool = await asyncpg.create_pool(dsn, min_size=1, max_size=1, init=set_codecs)
        self.callback(self.do, pool.close)
        if shape == "pool":
            return pool
        proxy = await pool.acquire()
        self.callback(self.do, pool.release, proxy)
        return proxy


class SqlAlchemy(Caller):
    def __init__(self, dsn, driver, shape):
        super().__init__()
        is_async = driver in ("asyncpg", "psycopg_async")
        self.kind = AsyncClient if is_async else Client
        create = aio.create_async_engine if is_async else sqlalchemy.create_engine
        url = dsn.replace("postgresql:", f"postgresql+{driver}:")
        self.engine = create(url, json_serializer=own_codec, json_deserializer=own_codec)
        self.callback(self.do, self.engine.dispose)
        if shape == "engine":
            self.source = self.engine
            return
        sessions = (aio.async_sessionmaker if is_async else orm.sessionmaker)(self.engine)
        scoped = aio.async_scoped_session if is_async else orm.scoped_session
        shapes = {
            "connection": self.engine.connect,
            "session": sessions,
            "scoped": lambda: scoped(sessions, scopefunc=lambda: "one scope"),
        }
        self.source = self.do(shapes[shape])
        self.callback(self.do, self.source.close)

    @contextmanager
    def transaction(self):
        """There is no begin(): the first statement must start it."""
        try:
            yield
        except BaseException:
            self.do(self.source.rollback)
            raise
        self.do(self.source.commit)

    def savepoint(self):
        return self.within(self.source.begin_nested())

    def execute(self, query):
        self.do(self.source.execute, sqlalchemy.text(query))

    def recover(self):
        if self.source is not self.engine:
            self.do(self.source.rollback)


class Django(Caller):
    def __init__(self, dsn, shape):
        super().__init__()
        self.enter_context(django_on(dsn))
        self.kind = AsyncClient if shape == "async" else Client
        self.source = db.connections["binding"] if shape == "alias" else db.connection

    def do(self, function, *args, **options):
        call = async_to_sync(function) if inspect.iscoroutinefunction(function) else function
        return call(*args, **options)

    def transaction(self):
        return transaction.atomic(self.source.alias)

    def execute(self, query):
        with self.source.cursor() as cursor:
            cursor.execute(query)


_JOINING = [
    (Psycopg, "sync"),
    (Psycopg, "async"),
    (Asyncpg, "connection"),
    (Asyncpg, "proxy"),
    (SqlAlchemy, "psycopg", "connection"),
    (SqlAlchemy, "psycopg", "session"),
    (SqlAlchemy, "psycopg2", "scoped"),
    (SqlAlchemy, "asyncpg", "connection"),
    (SqlAlchemy, "asyncpg", "session"),
    (SqlAlchemy, "psycopg_async", "scoped"),
    (Django, "default"),
    (Django, "alias"),
    (Django, "async"),
]
_POOLS = [(Asyncpg, "pool"), (SqlAlchemy, "psycopg2", "engine"), (SqlAlchemy, "asyncpg", "engine")]


def _named(callers):
    return {"-".join([kind.__name__.lower(), *shape]): (kind, shape) for kind, *shape in callers}


JOINING, POOLS = _named(_JOINING), _named(_POOLS)


def open_caller(name, dsn):
    kind, shape = (JOINING | POOLS)[name]
    return kind(dsn, *shape)
