"""PGMQ: its own Python clients, and a hand-batched loop in place of the worker it lacks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import asyncpg
import msgspec
import orjson
import psycopg
from pgmq import AsyncPGMQueue, Message, PGMQueue, install
from psycopg.types.json import Jsonb

from benchmarks.contenders.base import (
    POLL,
    QUEUE,
    Awaited,
    FeatureContender,
    Handler,
    HandlerContender,
)
from benchmarks.payloads import Body

# Also tried: 1, 2 and 8 loops, and batches of 250, 500 and 5,000. All were slower.
LOOPS = 4
LOOP_BATCH = 1_000
WRITING_BATCH = 100

Rows = list[asyncpg.Record]
HandleRows = Callable[[Rows, asyncpg.Connection], Awaitable[None]]


class Job(msgspec.Struct, gc=False):
    id: int
    body: Any  # an empty handler does not read it, and Trunkline would not decode it either


class Pgmq(FeatureContender, HandlerContender):
    """The async client as it ships: each call borrows a connection and opens a transaction."""

    unfinished_sql = f"select msg_id as id from pgmq.q_{QUEUE}"
    conn: Any = None

    def version(self) -> str:
        return f"PGMQ {install.get_embedded_sql_version()} (client {version('pgmq')})"

    async def install(self) -> None:
        with psycopg.connect(self.dsn) as conn:
            conn.execute(install.get_embedded_install_sql())
            conn.execute("select pgmq.create(%s)", [QUEUE])

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.client = AsyncPGMQueue(conn_string=self.dsn, init_extension=False)
        await self.client.init()
        yield
        await self.client.close()

    async def send(self, body: Body) -> int:
        return await self.client.send(QUEUE, body, conn=self.conn)

    async def send_batch(self, bodies: list[Body], delay: int | None = None) -> list[int]:
        return await self.client.send_batch(QUEUE, bodies, delay=delay, conn=self.conn)

    async def receive(self, count: int, lease: int | None = None) -> list[Message]:
        return await self.client.read_batch(QUEUE, lease, count, conn=self.conn)

    async def ack(self, message: Message) -> None:
        await self.client.delete(QUEUE, message.msg_id, conn=self.conn)

    async def ack_batch(self, messages: list[Message]) -> None:
        await self.client.delete_batch(QUEUE, self.ids_of(messages), conn=self.conn)

    async def purge(self) -> None:
        await self.client.purge(QUEUE, conn=self.conn)

    async def statistics(self) -> None:
        await self.client.metrics(QUEUE, conn=self.conn)

    async def send_keyed(self, bodies: list[Body], keys: list[str]) -> None:
        headers = [{"x-pgmq-group": key} for key in keys]
        await self.client.create_fifo_index(QUEUE)
        await self.client.send_batch(QUEUE, bodies, headers=headers)

    async def receive_keyed(self, count: int) -> list[Any]:
        """The client has no method for this read."""
        rows = await self.client.pool.fetch(
            "select msg_id, message from pgmq.read_grouped_head($1, 30, $2)", QUEUE, count
        )
        return [SimpleNamespace(msg_id=msg_id, message=orjson.loads(body)) for msg_id, body in rows]

    async def archive_batch(self, messages: list[Message]) -> None:
        await self.client.archive_batch(QUEUE, self.ids_of(messages))

    async def subscribe(self, queue: str, pattern: str) -> None:
        await self.client.create_queue(queue)
        await self.client.bind_topic(pattern, queue)

    async def publish(self, topic: str, bodies: list[Body]) -> int:
        if len(bodies) == 1:
            return await self.client.send_topic(topic, bodies[0])
        return len(await self.client.send_batch_topic(topic, bodies))

    def ids_of(self, messages: list[Message]) -> list[int]:
        return [message.msg_id for message in messages]

    def send_within(self, conn: psycopg.Connection[Any], body: Body) -> None:
        conn.execute("select pgmq.send(%s, %s)", [QUEUE, Jsonb(body)])

    async def work(self, handler: Handler, stop: asyncio.Event, *, for_latency: bool) -> None:
        async def handle(rows: Rows, conn: asyncpg.Connection) -> None:
            for msg_id, message in rows:
                await handler(Job(msg_id, message))

        await self._loops(handle, stop)

    async def work_plain(self, handler: Callable[[Any], None], stop: asyncio.Event) -> None:
        async def handle(rows: Rows, conn: asyncpg.Connection) -> None:
            for msg_id, message in rows:
                handler(Job(msg_id, message))

        await self._loops(handle, stop)

    async def work_in_batches(self, handler: Handler, stop: asyncio.Event) -> None:
        async def handle(rows: Rows, conn: asyncpg.Connection) -> None:
            await handler([Job(msg_id, message) for msg_id, message in rows])

        await self._loops(handle, stop)

    async def work_typed(self, handler: Handler, stop: asyncio.Event, kind: type) -> None:
        decode = msgspec.json.Decoder(kind).decode

        async def handle(rows: Rows, conn: asyncpg.Connection) -> None:
            for msg_id, message in rows:
                await handler(Job(msg_id, decode(message)))

        await self._loops(handle, stop)

    async def work_concurrently(self, handler: Handler, stop: asyncio.Event, limit: int) -> None:
        """Two loops fill the slots, while the others read and delete."""
        slots = asyncio.Semaphore(limit)

        async def lane(rows: Iterator[asyncpg.Record]) -> None:
            async with slots:
                for msg_id, message in rows:
                    await handler(Job(msg_id, message))

        async def handle(rows: Rows, conn: asyncpg.Connection) -> None:
            shared = iter(rows)
            await asyncio.gather(*(lane(shared) for _ in range(limit // 2)))

        await self._loops(handle, stop)

    async def work_writing(
        self, statement: str, done: Callable[[int], None], stop: asyncio.Event, connections: int
    ) -> None:
        insert = statement % "$1"

        async def handle(rows: Rows, conn: asyncpg.Connection) -> None:
            for msg_id, _ in rows:
                async with conn.transaction():
                    await conn.execute(insert, msg_id)
                    await conn.execute("select pgmq.delete($1, $2::bigint)", QUEUE, msg_id)
                done(msg_id)

        loops = (self._loop(handle, stop, WRITING_BATCH, delete=False) for _ in range(connections))
        await asyncio.gather(*loops)

    async def _loops(self, handle: HandleRows, stop: asyncio.Event) -> None:
        await asyncio.gather(*(self._loop(handle, stop, LOOP_BATCH) for _ in range(LOOPS)))

    async def _loop(
        self, handle: HandleRows, stop: asyncio.Event, batch: int, delete: bool = True
    ) -> None:
        """Straight on asyncpg, which spares the client's transactions and unused columns."""
        conn = await asyncpg.connect(self.dsn)
        while not stop.is_set():
            rows = await conn.fetch(
                "select msg_id, message from pgmq.read($1, 30, $2)", QUEUE, batch
            )
            if not rows:
                await asyncio.sleep(POLL)
                continue
            await handle(rows, conn)
            if delete:
                await conn.execute(
                    "select count(*) from pgmq.delete($1, $2::bigint[])",
                    QUEUE,
                    [row[0] for row in rows],
                )
        await conn.close()


class SyncPgmq(Pgmq):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        client = PGMQueue(conn_string=self.dsn, init_extension=False)
        client.pool.wait()
        self.client = Awaited(client)
        yield
        client.close()


class HeldPgmq(Pgmq):
    """The async client handed one autocommit connection, so that a call is one round trip."""

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with super().connected(), self.client.pool.acquire() as self.conn:
            yield
