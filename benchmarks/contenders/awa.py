"""Awa: a Rust runtime that calls Python handlers."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import psycopg
from awa import AsyncClient, Job

from benchmarks.contenders.base import QUEUE, Handler, PythonContender
from benchmarks.payloads import Body

# Also tried: 256 and 1,024 workers with the default claim of 512, two claimers, and no deadline.
# All were 5 to 20% slower. For latency, one worker claiming one job was no sooner.
THROUGHPUT = {"max_workers": 4_096, "claim_batch_size": 2_048}
LATENCY = {"max_workers": 8}


@dataclass
class Event:
    body: Body


class Awa(PythonContender):
    unfinished_sql = "select id from awa.jobs where state <> 'completed'"

    def version(self) -> str:
        return f"Awa {version('awa-pg')}"

    async def install(self) -> None:
        async with self.connected():
            await self.client.migrate()
            await self.client.install_queue_storage()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with AsyncClient(self.dsn) as self.client:
            yield

    async def send(self, body: Body) -> None:
        await self.client.insert(Event(body), queue=QUEUE)

    async def send_batch(self, bodies: list[Body]) -> None:
        await self.client.enqueue_many_copy([Event(body) for body in bodies], queue=QUEUE)

    def body_of(self, job: Job) -> Body:
        return job.args.body

    async def work(self, handler: Handler, stop: asyncio.Event, *, for_latency: bool) -> None:
        async with self.connected():
            self.client.task(Event, queue=QUEUE)(handler)
            await self.client.start([{"name": QUEUE, **(LATENCY if for_latency else THROUGHPUT)}])
            await stop.wait()
            await self.client.shutdown()

    async def time_emptied(self, watcher: psycopg.AsyncConnection[Any]) -> float:
        """When a graceful stop has written its completions, which takes under 0.1 s.

        After a drain, Awa's job view and its statistics each take half a minute to answer.
        """
        await self.client.shutdown()
        return time.perf_counter()
