"""Consuming by hand: receives, and acks that commit with their effects."""

import os
from time import monotonic

from psycopg import Connection

from faults.history import History
from faults.workload import ADD_EFFECT, MANUAL, Messages, plan_of, record_end, record_start
from trunkline import Client

_BATCH = 20


def receive(history: History, connection: Connection, lease: float) -> Messages:
    """Lease messages, outside any transaction."""
    asked_at, name = monotonic(), f"consumer:{os.getpid()}"
    if messages := Client(connection).receive(MANUAL.queue, _BATCH, lease=lease, consumer=name):
        record_start(history, messages, [asked_at] * len(messages), lease)
    return messages


def receive_uncommitted(history: History, connection: Connection, began_at: float) -> Messages:
    """Lease messages in a transaction, whose snapshot is no older than `began_at`."""
    if messages := Client(connection).receive(MANUAL.queue, _BATCH):
        record_start(history, messages, [began_at] * len(messages), None)
    return messages


def settle(history: History, connection: Connection, messages: Messages) -> None:
    """Do with each message as its plan says, in the caller's transaction."""
    client = Client(connection)
    done = [message for message in messages if plan_of(message) in ("ack", "slow")]
    rejected = [message for message in messages if plan_of(message) == "reject"]
    record_end(history, messages, done)
    acked = client.ack_batch(done)
    effects = [(message.body.serial, message.receipt) for message in done if message.id in acked]
    connection.cursor().executemany(ADD_EFFECT, effects)
    client.reject_batch(rejected)
    client.retry_batch([message for message in messages if message not in done + rejected])
