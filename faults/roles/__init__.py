"""The programs that a run keeps going. Each is `python -m faults.roles ROLE`."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import psycopg

from faults.history import History
from faults.patience import OUTAGE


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
            except OUTAGE as error:
                print(repr(error), flush=True)
                self.stopping.wait(0.1)
