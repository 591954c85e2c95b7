"""Graphile Worker. It runs on Node, so driver.js does each job and keeps the time."""

import asyncio
import json
import subprocess
from collections.abc import Sequence
from typing import Any

from benchmarks import payloads
from benchmarks.contenders.base import POLL, QUEUE, Contender
from benchmarks.contenders.graphile import node
from benchmarks.process import TIME_LIMIT

# The settings of its performance guide, but for a local queue of 10,000: 500 drained at about 60%
# of this rate, and 2,000 at 75%. More concurrency or a completion delay of 25 ms added nothing.
THROUGHPUT = {
    "concurrentJobs": 24,
    "maxPoolSize": 25,
    "localQueue": {"size": 10_000},
    "completeJobBatchDelay": 0,
    "failJobBatchDelay": 0,
}
# Concurrency 1 or 4, with or without a local queue, gave the same median. Putting completions off
# gave the lowest 99th percentile.
LATENCY = {"concurrentJobs": 1, "completeJobBatchDelay": 250}


class Graphile(Contender):
    unfinished_sql = "select id from graphile_worker._private_jobs"

    def version(self) -> str:
        return f"Graphile Worker {node.installed_worker()} (Node {node.version(node.prepare())})"

    async def install(self) -> None:
        await self._drive("install")

    async def load(self, count: int, batch: int) -> float:
        return await self._drive("load", bodies=payloads.pool(), count=count, batch=batch)

    async def drain(self, count: int) -> tuple[float, Sequence[int]]:
        return await self._drive(
            "drain", settings=THROUGHPUT, count=count, sql=self.newest_unfinished_sql, poll=POLL
        )

    async def trickle(self, gaps: Sequence[float]) -> None:
        await self._drive("trickle", bodies=payloads.pool(), gaps=gaps)

    async def listen(self, count: int) -> list[tuple[int, int]]:
        return await self._drive("listen", settings=LATENCY, count=count)

    async def _drive(self, job: str, **arguments: Any) -> Any:
        driver = await asyncio.to_thread(
            subprocess.run,
            [node.prepare(), node.PROJECT / "driver.js", job],
            input=json.dumps({"dsn": self.dsn, "queue": QUEUE, **arguments}).encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=TIME_LIMIT / 2,  # before this process is ended, which would orphan Node
        )
        return json.loads(driver.stdout)
