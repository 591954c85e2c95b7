"""Procrastinate, on psycopg."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.jobs import Job

from benchmarks.contenders.base import QUEUE, Handler, PythonContender
from benchmarks.payloads import Body

# Concurrency from 4 to 64 drains about alike. Deleting finished jobs helps a little.
THROUGHPUT = {"concurrency": 16, "delete_jobs": "successful"}
LATENCY = {"concurrency": 4}  # a lower 99th percentile than 1


class Procrastinate(PythonContender):
    unfinished_sql = "select id from procrastinate_jobs where status <> 'succeeded'"

    def version(self) -> str:
        return f"Procrastinate {version('procrastinate')}"

    async def install(self) -> None:
        async with self.connected():
            await self.app.schema_manager.apply_schema_async()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.app = App(connector=PsycopgConnector(conninfo=self.dsn))
        async with self.app.open_async():
            self.deferrer = self.app.configure_task(QUEUE)
            yield

    async def send(self, body: Body) -> None:
        await self.deferrer.defer_async(**body)

    async def send_batch(self, bodies: list[Body]) -> None:
        await self.deferrer.batch_defer_async(*bodies)

    def body_of(self, job: Job) -> Body:
        return job.task_kwargs

    async def work(self, handler: Handler, stop: asyncio.Event, *, for_latency: bool) -> None:
        async def task(context: JobContext, **body: Any) -> None:
            await handler(context.job)

        async with self.connected():
            self.app.task(name=QUEUE, pass_context=True)(task)
            settings = LATENCY if for_latency else THROUGHPUT
            async with asyncio.TaskGroup() as tasks:
                worker = tasks.create_task(self.app.run_worker_async(**settings))
                await stop.wait()
                worker.cancel()  # its documented graceful stop
