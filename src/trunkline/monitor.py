"""Other names for the clients, and the records that their monitoring methods return."""

from trunkline._sync.client.client import Client as Monitor
from trunkline.client.client import AsyncClient as AsyncMonitor
from trunkline.records import DeadLetterCause, Overview, Sample, VacuumHolder, WorkerInfo

__all__ = [
    "AsyncMonitor",
    "DeadLetterCause",
    "Monitor",
    "Overview",
    "Sample",
    "VacuumHolder",
    "WorkerInfo",
]
