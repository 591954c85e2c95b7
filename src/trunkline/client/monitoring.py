"""Looking at messages, queues and workers, and the upkeep that keeps the figures fresh."""

from datetime import timedelta

from trunkline import records
from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import AnyQueue, name_of
from trunkline.client.drivers import Statement, columns_of
from trunkline.models import (
    Duration,
)

_HISTORY = Statement(
    calls.select_record(records.Sample).format("trunkline.history($1::text, $2::interval)"),
    ("text", "interval"),
    columns_of(records.Sample),
)


class AsyncMonitoring(AsyncBase):
    async def peek(
        self, queue: AnyQueue, *, after_id: int = 0, max_messages: int = 100
    ) -> list[records.LiveMessage]:
        """A page of live messages in any state, by id. Takes no lease."""
        page = {"after_id": after_id, "max_messages": max_messages}
        return await self._records(records.LiveMessage, "peek", queue=name_of(queue), **page)

    async def stats(self, queue: AnyQueue, *, exact: bool = False) -> records.Stats:
        """Counts by state. Past 10,000 messages they are estimates, unless `exact`."""
        return (await self._records(records.Stats, "stats", queue=name_of(queue), exact=exact))[0]

    async def explain(self, queue: AnyQueue, id: int) -> records.Explanation:
        """Why a message is where it is, and when it runs next."""
        wanted = {"queue": name_of(queue), "id": calls.NULL if id is None else id}
        return (await self._records(records.Explanation, "explain", **wanted))[0]

    async def overview(self, queue: AnyQueue | None = None) -> list[records.Overview]:
        """Counts, rates and consumers, for one queue or all."""
        name = None if queue is None else name_of(queue)
        return await self._records(records.Overview, "overview", queue=name)

    async def history(self, queue: AnyQueue, *, span: Duration = 3600) -> list[records.Sample]:
        """Up to 90 samples of a queue's counts and rates, oldest first."""
        values = [name_of(queue), timedelta(seconds=calls.seconds("span", span))]
        return calls.read_records(records.Sample, await self._driver.run(_HISTORY, values))

    async def list_workers(self, queue: AnyQueue | None = None) -> list[records.WorkerInfo]:
        name = None if queue is None else name_of(queue)
        return await self._records(records.WorkerInfo, "list_workers", queue=name)

    async def vacuum_holders(self) -> list[records.VacuumHolder]:
        return await self._records(records.VacuumHolder, "vacuum_holders")

    async def upkeep(self, batch: int | None = None) -> list[records.UpkeepTask]:
        """Do one round of upkeep. Empty if another round is running. Workers call it too."""
        return await self._records(records.UpkeepTask, "upkeep", batch=batch)
