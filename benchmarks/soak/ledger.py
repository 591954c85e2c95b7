"""When each message was due to be sent, and how often it was delivered."""

from typing import NamedTuple

import numpy as np


class Balance(NamedTuple):
    delivered: int
    repeated: int
    waiting: int
    lost: int


class Ledger:
    """Indexed by id. Both queues count ids from 1, and untouched pages take no memory."""

    def __init__(self, capacity: int) -> None:
        self._due_ns = np.zeros(capacity + 1, np.int64)
        self._deliveries = np.zeros(capacity + 1, np.uint8)

    def sent(self, ids: list[int], due: float) -> None:
        self._due_ns[ids] = round(due * 1e9)

    def handled(self, entries: bytes) -> tuple[int, float | None]:
        """Take in part of a worker's log. Returns its length, and its p99 latency in ms."""
        ids, started_ns = np.frombuffer(entries, np.int64).reshape(-1, 2).T
        np.add.at(self._deliveries, ids, np.uint8(1))
        if not len(ids):
            return 0, None
        return len(ids), float(np.quantile(started_ns - self._due_ns[ids], 0.99)) / 1e6

    def balance(self, stored: list[int]) -> Balance:
        """What became of the messages sent, given the ids still queued."""
        sent = self._due_ns > 0
        undelivered = sent & (self._deliveries == 0)
        waiting = int(undelivered[stored].sum())
        delivered = int(sent.sum() - undelivered.sum())
        repeated = int(self._deliveries.sum(dtype=np.int64)) - delivered
        return Balance(delivered, repeated, waiting, int(undelivered.sum()) - waiting)
