"""PgQueuer, on asyncpg."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import asyncpg
import orjson
from pgqueuer import Job, Queries, QueueManager

from benchmarks.contenders.base import QUEUE, Handler, PythonContender, run_until
from benchmarks.payloads import Body

# Batches of 100 to 1,000 drain within 10% of each other, and 4,000 is slower.
THROUGHPUT_BATCH = 500
LATENCY_BATCH = 1  # a little sooner than 10 or 100


class PgQueuer(PythonContender):
    unfinished_sql = "select id from pgqueuer"

    def version(self) -> str:
        return f"PgQueuer {version('pgqueuer')}"

    async def install(self) -> None:
        async with self.connected():
            await self.queries.install()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        conn = await asyncpg.connect(self.dsn)
        self.queries = Queries.from_asyncpg_connection(conn)
        yield
        await conn.close()

    async def send(self, body: Body) -> None:
        await self.queries.enqueue(QUEUE, orjson.dumps(body))

    async def send_batch(self, bodies: list[Body]) -> None:
        encoded = [orjson.dumps(body) for body in bodies]
        await self.queries.enqueue([QUEUE] * len(bodies), encoded, [0] * len(bodies))

    def body_of(self, job: Job) -> Body:
        return orjson.loads(job.payload)

    async def work(self, handler: Handler, stop: asyncio.Event, *, for_latency: bool) -> None:
        await self._run(handler, stop, LATENCY_BATCH if for_latency else THROUGHPUT_BATCH)

    async def work_concurrently(self, handler: Handler, stop: asyncio.Event, limit: int) -> None:
        await self._run(handler, stop, limit // 2, max_concurrent_tasks=limit)  # its largest batch

    async def _run(self, handler: Handler, stop: asyncio.Event, batch: int, **limits: int) -> None:
        async with self.connected():
            manager = QueueManager(self.queries)
            manager.entrypoint(QUEUE)(handler)
            await run_until(stop, manager.run(batch_size=batch, **limits), manager.shutdown.set)
