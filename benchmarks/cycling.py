"""The send, receive, acknowledge cycle that several scenarios time."""

import itertools
import time

from benchmarks import payloads
from benchmarks.contenders.base import ClientContender
from benchmarks.model import check_count, check_delivered

WARM_UP = 0.2  # share of a measurement's length, run first and not counted


def describe(batch: int) -> str:
    return "one at a time" if batch == 1 else f"batches of {batch:,}"


class Cycle:
    """Cycles messages through a connected contender, and remembers them for `check`."""

    def __init__(self, contender: ClientContender, size: int = payloads.TYPICAL) -> None:
        self._contender = contender
        self._bodies = payloads.stream(size)
        self._sent = 0
        self._received: list[int] = []

    async def turn(self, batch: int) -> None:
        contender = self._contender
        if batch == 1:
            await contender.send(next(self._bodies))
            messages = await contender.receive(1)
            check_count("received", len(messages), 1)
            await contender.ack(messages[0])
        else:
            await contender.send_batch(list(itertools.islice(self._bodies, batch)))
            messages = await contender.receive(batch)
            await contender.ack_batch(messages)
        self._sent += batch
        self._received += contender.ids_of(messages)

    async def rate(self, batch: int, seconds: float) -> float:
        """Messages a second, once warm."""
        await self._run_for(batch, seconds * WARM_UP)
        return await self._run_for(batch, seconds)

    def check(self, left: int = 0) -> None:
        """As many came out as went in, none twice, and only `left` remain in the database."""
        check_delivered(self._received, self._sent)
        check_count("left over", self._contender.count_unfinished(), left)

    async def _run_for(self, batch: int, seconds: float) -> float:
        started, before = time.perf_counter(), self._sent
        while (elapsed := time.perf_counter() - started) < seconds:
            await self.turn(batch)
        return (self._sent - before) / elapsed
