"""Telling a program's hooks of dead letters. The database remembers which have been reported."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from trunkline.client import calls
from trunkline.client.client import AsyncClient
from trunkline.records import DeadLetter
from trunkline.worker.recovery import REFUSED, TRANSIENT, Backoff
from trunkline.worker.registration import is_async
from trunkline.worker.run.exits import in_handler, is_ctrl_c
from trunkline.worker.run.hooks import Hooks
from trunkline.worker.run.outcomes import log_failure

_LOOK_EVERY = 5.0  # for those that die elsewhere, or inside the engine
_SHORTEST_PAUSE = 0.1
_LEASE = 60.0  # how long the hooks have, and how soon a report that failed is made again
_CLAIM = calls.select_record(DeadLetter).replace("select ", "select queue, ", 1)


class Reports:
    def __init__(self, client: AsyncClient, queues: Callable[[], list[str]], hooks: Hooks) -> None:
        self._client = client
        self._queues = queues
        self._hooks = hooks
        self._likely = asyncio.Event()
        self._stopping = False

    def look_soon(self) -> None:
        self._likely.set()

    def stop(self) -> None:
        """`run` ends once the report under way is made."""
        self._stopping = True
        self._likely.set()

    async def run(self) -> None:
        backoff = Backoff("look for dead letters")
        in_handler.set(True)
        while not self._stopping:
            self._likely.clear()
            try:
                await self.report_all()
                backoff.reset()
            except TRANSIENT as error:
                await backoff.pause(error)
                continue
            await asyncio.sleep(_SHORTEST_PAUSE)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._likely.wait(), _LOOK_EVERY)

    async def report_all(self) -> None:
        with suppress(*REFUSED):  # the heartbeat finds which queue it is
            while self._hooks.dead_letter and not self._stopping and await self._report_one():
                pass

    async def _report_one(self) -> bool:
        """Returns whether there was one."""
        rows = await self._client._rows(
            _CLAIM, "claim_dead_letter", queues=self._queues(), lease=_LEASE
        )
        for queue, *columns in rows:
            [letter] = calls.read_records(DeadLetter, [columns])
            try:
                async with asyncio.timeout(_LEASE):
                    for hook in map(self._hooks.decorated, self._hooks.dead_letter):
                        if is_async(hook):
                            await hook(queue, letter)
                        else:
                            await asyncio.to_thread(hook, queue, letter)
            except BaseException as error:
                task = asyncio.current_task()
                if is_ctrl_c(error) or (task and task.cancelling()):
                    raise
                text = "Could not report dead letter %d of %r"
                log_failure(text, letter.id, queue, error=error, level=logging.ERROR)
            else:
                await self._client._value(
                    "mark_reported", queue=queue, id=letter.id, died_at=letter.died_at
                )
        return bool(rows)
