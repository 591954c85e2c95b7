"""The engine's statistics, for the command line, the doctor and the dashboard."""

from trunkline.monitor.client_async import AsyncMonitor
from trunkline.monitor.client_sync import Monitor
from trunkline.monitor.records import DeadLetterCause, Overview, VacuumHolder

__all__ = ["AsyncMonitor", "DeadLetterCause", "Monitor", "Overview", "VacuumHolder"]
