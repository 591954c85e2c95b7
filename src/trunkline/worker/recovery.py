"""Riding out a database that is away."""

import asyncio
import random

import psycopg

from trunkline.worker.outcomes import logger

# Read-only is what a connection to the old primary says after a failover.
TRANSIENT = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction, OSError)


class Backoff:
    def __init__(self, task: str) -> None:
        self._task = task
        self._failures = 0

    def reset(self) -> None:
        self._failures = 0

    async def pause(self, error: Exception) -> None:
        seconds = min(0.05 * 2 ** min(self._failures, 10), 5) * random.uniform(0.5, 1)
        self._failures += 1
        logger.warning("Could not %s, and will try again in %.2f s: %r", self._task, seconds, error)
        await asyncio.sleep(seconds)
