# Generated from monitor/client_async.py by tools/generate_sync.py. Edit that file.
"""The calls of the engine's statistics."""

from trunkline.client import Client
from trunkline.monitor.records import DeadLetterCause, Overview, VacuumHolder


class Monitor(Client):
    """A client that can also read the statistics."""

    def overview(self, queue: str | None = None) -> list[Overview]:
        return self._records(Overview, "overview", queue=queue)

    def vacuum_holders(self) -> list[VacuumHolder]:
        return self._records(VacuumHolder, "vacuum_holders")

    def dead_letter_causes(self, queue: str) -> list[DeadLetterCause]:
        return self._records(DeadLetterCause, "dead_letter_causes", queue=queue)
