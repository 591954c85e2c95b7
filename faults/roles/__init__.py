"""The programs that a run keeps going. Each is `python -m faults.roles ROLE`."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import psycopg

from faults.history import History
from faults.patience import OUTAGE

# Citus gives XX000 when it loses a node during a commit.
_CITUS_COMMIT = re.compile(
    r"(?s)(connection|socket).*while executing command on|could not commit transaction for shard"
)


@dataclass(frozen=True)
class Part:
    """What a process is given to play its role."""

    dsn: str
    history: History
    rng: Random
    rate: float  # the messages that each producer sends in a second
    stopping: threading.Event

    def repeat(self, step: Callable[[psycopg.Connection], None]) -> None:
        """Take steps until asked to stop, and connect again after each outage."""
        while not self.stopping.is_set():
            try:
                with psycopg.connect(self.dsn, autocommit=True) as connection:
                    while not self.stopping.is_set():
                        step(connection)
            except (*OUTAGE, psycopg.errors.InternalError_) as error:
                if not isinstance(error, OUTAGE) and not _CITUS_COMMIT.search(str(error)):
                    raise
                print(repr(error), flush=True)
                self.stopping.wait(0.1)
