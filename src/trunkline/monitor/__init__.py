"""The engine's statistics. See docs/monitoring.md."""

from trunkline.monitor.client_async import AsyncMonitor
from trunkline.monitor.client_sync import Monitor
from trunkline.monitor.records import DeadLetterCause, Overview, Sample, VacuumHolder, WorkerInfo

__all__ = [
    "AsyncMonitor",
    "DeadLetterCause",
    "Monitor",
    "Overview",
    "Sample",
    "VacuumHolder",
    "WorkerInfo",
]
