"""The calls of the engine's statistics."""

from trunkline.async_client import AsyncClient
from trunkline.monitor.records import DeadLetterCause, Overview, VacuumHolder


class AsyncMonitor(AsyncClient):
    """A client that can also read the statistics."""

    async def overview(self, queue: str | None = None) -> list[Overview]:
        return await self._records(Overview, "overview", queue=queue)

    async def vacuum_holders(self) -> list[VacuumHolder]:
        return await self._records(VacuumHolder, "vacuum_holders")

    async def dead_letter_causes(self, queue: str) -> list[DeadLetterCause]:
        return await self._records(DeadLetterCause, "dead_letter_causes", queue=queue)
