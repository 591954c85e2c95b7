"""What a fault is, and what it has to work with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import psycopg

from faults.crew import Crew
from faults.history import History
from faults.patience import wait_for
from faults.sending import A_FEW, Counts, Shipment


@dataclass(frozen=True)
class Scene:
    dsn: str
    crew: Crew
    history: History
    rng: Random

    def hold(self, longest: float = 1.5) -> None:
        """Let a fault last for a while."""
        time.sleep(self.rng.uniform(0.2, longest))

    def connect(self) -> psycopg.Connection:
        return wait_for("a connection", lambda: psycopg.connect(self.dsn, autocommit=True))

    def shipment(self, counts: Counts = A_FEW) -> Shipment:
        return Shipment(self.history, self.rng, counts)


Repair = Callable[[], None]
Fault = Callable[[Scene], Repair | None]
"""Returns when the fault is over. What it returns, if anything, is called after the recovery."""
