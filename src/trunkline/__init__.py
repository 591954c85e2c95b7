"""Trunkline: a message queue that lives inside PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from trunkline.errors import (
    BatchTooLarge,
    BodyTooLarge,
    InvalidArgument,
    InvalidBody,
    LeaseLost,
    NoQueueBound,
    PermissionDenied,
    QueueNotFound,
    SchemaMismatch,
    SchemaMissing,
    TrunklineError,
)

if TYPE_CHECKING:
    from trunkline._sync.client.client import Client
    from trunkline.client.client import AsyncClient
    from trunkline.models import Message, Queue
    from trunkline.worker import Reject, Retry, Worker

__all__ = [
    "AsyncClient",
    "BatchTooLarge",
    "BodyTooLarge",
    "Client",
    "InvalidArgument",
    "InvalidBody",
    "LeaseLost",
    "Message",
    "NoQueueBound",
    "PermissionDenied",
    "Queue",
    "QueueNotFound",
    "Reject",
    "Retry",
    "SchemaMismatch",
    "SchemaMissing",
    "TrunklineError",
    "Worker",
]

# Loaded on first use, so that the command line starts without the database driver.
_LAZY = {
    "AsyncClient": "client.client",
    "Client": "_sync.client.client",
    "Message": "models",
    "Queue": "models",
    "Reject": "worker",
    "Retry": "worker",
    "Worker": "worker",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'trunkline' has no attribute {name!r}")
        return getattr(import_module(f"trunkline.{_LAZY[name]}"), name)
