"""What all of a worker's consumers share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trunkline.worker.connections import AsyncConnections
from trunkline.worker.fetch.isolation import Isolation
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.transaction.blocks import Transactions


@dataclass(frozen=True)
class Services:
    name: str
    driver: AsyncConnections
    leases: Leases
    transactions: Transactions
    isolation: Isolation
    on_change: Callable[[Any], None]  # takes the consumer, after each of its calls
    on_failure: Callable[[], None]  # a message may have died
    on_crash: Callable[[BaseException], None]  # the worker cannot go on
    reports_dead: Callable[[], bool]
