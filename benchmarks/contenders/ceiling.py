"""What a worker is held against: a handler's work with no queue, or the engine with no worker."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import msgspec
import psycopg

from benchmarks.contenders.base import POLL, QUEUE, Handler
from benchmarks.contenders.trunkline import Trunkline
from trunkline.client.drivers.portable import bigints

LOOPS = 3
EXCHANGE = (
    "select id, receipt, body::text "
    "from trunkline.exchange(%s, %s::bigint[], %s::bigint[], max_messages => 2000)"
)


class Job(msgspec.Struct, gc=False):
    id: int
    body: Any


class BareDriver(Trunkline):
    """Hand-batched loops on psycopg, with no threads, lease renewal or handling of failure."""

    async def work_plain(self, handler: Callable[[Any], None], stop: asyncio.Event) -> None:
        async def handle(rows: list[Any]) -> None:
            for id, _, body in rows:
                handler(Job(id, body))

        await asyncio.gather(*(self._loop(handle, stop) for _ in range(LOOPS)))

    async def work_typed(self, handler: Handler, stop: asyncio.Event, kind: type) -> None:
        decode = msgspec.json.Decoder(kind).decode

        async def handle(rows: list[Any]) -> None:
            for id, _, body in rows:
                await handler(Job(id, decode(body)))

        await asyncio.gather(*(self._loop(handle, stop) for _ in range(LOOPS)))

    async def _loop(self, handle: Handler, stop: asyncio.Event) -> None:
        rows: list[Any] = []
        async with await psycopg.AsyncConnection.connect(self.dsn, autocommit=True) as conn:
            while not stop.is_set():
                acks = [bigints([row[column] for row in rows]) for column in (0, 1)]
                rows = await (await conn.execute(EXCHANGE, [QUEUE, *acks], binary=True)).fetchall()
                await (handle(rows) if rows else asyncio.sleep(POLL))


class Ceiling:
    """No queue at all."""

    def __init__(self, dsn: str) -> None:
        self.dsn = dsn

    def version(self) -> str:
        return f"psycopg {version('psycopg')}"

    async def install(self) -> None:
        """There is nothing to install."""

    async def repeat(
        self, work: Callable[[int], Awaitable[object]], count: int, concurrency: int
    ) -> float:
        """The seconds that `concurrency` tasks take to call `work` with each number."""
        numbers = iter(range(count))

        async def lane() -> None:
            for number in numbers:
                await work(number)

        started = time.perf_counter()
        await asyncio.gather(*(lane() for _ in range(concurrency)))
        return time.perf_counter() - started

    async def write(self, statement: str, count: int, concurrency: int) -> float:
        """The seconds that psycopg takes to run `statement` in `count` transactions."""
        connect = psycopg.AsyncConnection.connect
        idle = [await connect(self.dsn, autocommit=True) for _ in range(concurrency)]

        async def work(number: int) -> None:
            conn = idle.pop()
            async with conn.transaction():
                await conn.execute(statement, [number])
            idle.append(conn)

        seconds = await self.repeat(work, count, concurrency)
        for conn in idle:
            await conn.close()
        return seconds
