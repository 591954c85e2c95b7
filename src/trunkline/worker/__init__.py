"""The worker: runs handlers for the messages of one or more queues."""

from trunkline.worker.app import Worker
from trunkline.worker.health import Health
from trunkline.worker.run.outcomes import Reject, Retry

__all__ = ["Health", "Reject", "Retry", "Worker"]
