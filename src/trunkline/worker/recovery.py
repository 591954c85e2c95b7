"""Riding out a database that is away."""

import asyncio
import math
import os
import random
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from trunkline.errors import PermissionDenied, QueueNotFound, TrunklineError
from trunkline.worker.run.outcomes import logger

TRANSIENT = (
    psycopg.OperationalError,
    psycopg.errors.ReadOnlySqlTransaction,  # from the old primary, after a failover
    psycopg.errors.InternalError_,  # from a call that met a queue just as it was dropped
    OSError,
)
FAILURES = (TrunklineError, psycopg.Error, OSError)
"""All the ways in which a call can fail."""
REFUSED = (QueueNotFound, PermissionDenied)
"""These concern one queue, though they fail the whole of a call that names several."""


def connection_defaults(dsn: str, timeout: float) -> dict[str, Any]:
    """libpq's settings to find the primary and notice a dead peer, less those the user set."""
    seconds = min(math.ceil(timeout), 3600)
    defaults = {
        "target_session_attrs": "read-write",
        "connect_timeout": min(seconds, 5),
        "keepalives_idle": seconds,
        "keepalives_interval": min(seconds, 5),
        "tcp_user_timeout": 2000 * seconds,
    }
    given = set(conninfo_to_dict(dsn)) | {
        option.keyword.decode()
        for option in psycopg.pq.Conninfo.get_defaults()
        if option.envvar and option.envvar.decode() in os.environ
    }
    return {name: value for name, value in defaults.items() if name not in given}


def is_pooled(connection: psycopg.BaseConnection[Any]) -> bool:
    """The driver prepares statements only when it has found no pooler."""
    return connection.prepare_threshold is None


def cancelled_by_program() -> TrunklineError:
    return TrunklineError("A handler, or other code in the program, cancelled the worker's tasks.")


class Backoff:
    def __init__(self, task: str) -> None:
        self._task = task
        self._failures = 0

    def reset(self) -> None:
        self._failures = 0

    async def pause(self, error: Exception) -> None:
        await asyncio.sleep(self.after(error))

    def after(self, error: Exception) -> float:
        """Log a failure, and return the seconds to wait."""
        seconds = min(0.05 * 2 ** min(self._failures, 10), 5) * random.uniform(0.5, 1)
        self._failures += 1
        logger.warning("Could not %s, and will try again in %.2f s: %r", self._task, seconds, error)
        return seconds
