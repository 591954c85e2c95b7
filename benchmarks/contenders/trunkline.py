"""Trunkline, on its defaults but for concurrency."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import psycopg

from benchmarks.contenders.base import (
    QUEUE,
    Awaited,
    FeatureContender,
    Handler,
    HandlerContender,
    run_until,
)
from benchmarks.payloads import Body
from trunkline import AsyncClient, Client, Message, Queue, Worker, schema

CONCURRENCY = 24


class Trunkline(FeatureContender, HandlerContender):
    unfinished_sql = "select id from trunkline.message"
    newest_first = "queue_id desc, timed desc, store desc, id desc"

    def version(self) -> str:
        return f"Trunkline {version('trunkline')}"

    async def install(self) -> None:
        schema.install(self.dsn)
        async with self.connected():
            await self.client.create_queue(QUEUE)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with AsyncClient(self.dsn) as self.client:
            yield

    async def send(self, body: Body) -> int:
        return await self.client.send(QUEUE, body)

    async def send_batch(self, bodies: list[Body], delay: int | None = None) -> list[int]:
        return await self.client.send_batch(QUEUE, bodies, delay=delay)

    async def receive(self, count: int, lease: int | None = None) -> list[Message]:
        messages = await self.client.receive(QUEUE, count, lease=lease)
        for message in messages:
            message.body  # noqa: B018  # decoded on first use, where PGMQ's client decodes at once
        return messages

    async def ack(self, message: Message) -> None:
        await self.client.ack(message)

    async def ack_batch(self, messages: list[Message]) -> None:
        await self.client.ack_batch(messages)

    async def purge(self) -> None:
        await self.client.purge(QUEUE)

    async def statistics(self) -> None:
        await self.client.stats(QUEUE)

    async def send_keyed(self, bodies: list[Body], keys: list[str]) -> None:
        await self.client.send_batch(QUEUE, bodies, keys=keys)

    async def receive_keyed(self, count: int) -> list[Message]:
        return await self.receive(count)

    async def archive_batch(self, messages: list[Message]) -> None:
        await self.client.ack_batch(messages, archive=True)

    async def subscribe(self, queue: str, pattern: str) -> None:
        await self.client.create_queue(queue)
        await self.client.bind(queue, pattern)

    async def publish(self, topic: str, bodies: list[Body]) -> int:
        if len(bodies) == 1:
            return len(await self.client.publish(topic, bodies[0]))
        return sum(map(len, (await self.client.publish_batch(topic, bodies)).values()))

    def ids_of(self, messages: list[Message]) -> list[int]:
        return [message.id for message in messages]

    def send_within(self, conn: psycopg.Connection[Any], body: Body) -> None:
        Client(conn).send(QUEUE, body)

    async def work(self, handler: Handler, stop: asyncio.Event, *, for_latency: bool) -> None:
        await self._run(QUEUE, handler, stop, CONCURRENCY)

    async def work_concurrently(self, handler: Handler, stop: asyncio.Event, limit: int) -> None:
        await self._run(QUEUE, handler, stop, limit)

    async def work_plain(self, handler: Callable[[Any], None], stop: asyncio.Event) -> None:
        await self._run(QUEUE, handler, stop, CONCURRENCY)

    async def work_in_batches(self, handler: Handler, stop: asyncio.Event) -> None:
        app = Worker(self.dsn)
        app.batch_handler(QUEUE, max_messages=1_000, concurrency=4)(handler)
        await run_until(stop, app.run(), app.stop)

    async def work_typed(self, handler: Handler, stop: asyncio.Event, kind: type) -> None:
        await self._run(Queue(QUEUE, kind), handler, stop, CONCURRENCY)

    async def work_writing(
        self, statement: str, done: Callable[[int], None], stop: asyncio.Event, connections: int
    ) -> None:
        async def handler(message: Message) -> None:
            async with message.transaction() as conn:
                await conn.execute(statement, [message.id])
            done(message.id)

        await self._run(QUEUE, handler, stop, CONCURRENCY, max_transactions=connections)

    async def _run(
        self, queue: Any, handler: Any, stop: asyncio.Event, concurrency: int, **options: int
    ) -> None:
        app = Worker(self.dsn, **options)
        app.handler(queue, concurrency=concurrency)(handler)
        await run_until(stop, app.run(), app.stop)


class SyncTrunkline(Trunkline):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        with Client(self.dsn) as client:
            self.client = Awaited(client)
            yield
