"""The queues of a run, and what its consumers are to do with each message."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, Literal, NamedTuple

import msgspec
import psycopg

from faults.history import Delivery, Ended, History, Started
from trunkline import Client, Message, Queue

LEASE = 2.0
ISOLATION_LEVELS = ("read committed", "repeatable read", "serializable")
ADD_EFFECT = "insert into faults_effect values (%s, %s)"

Plan = Literal["ack", "retry once", "slow", "reject", "exhaust"]


class Body(msgspec.Struct, gc=False):
    serial: int
    note: str = "an order for a customer, of about the size of a small event"


Messages = Sequence[Message[Body]]


@dataclass(frozen=True)
class Stream:
    name: str
    share: float  # of all messages
    keyed: float  # the share of its messages that have a key
    transactional: bool  # whether its acks commit with a row of faults_effect

    @property
    def queue(self) -> Queue[Body]:
        return Queue(self.name, Body, lease=LEASE, max_attempts=8, backoff=0.05, max_backoff=0.2)


BULK = Stream("faults_bulk", 0.92, keyed=0, transactional=False)
KEYED = Stream("faults_keyed", 0.06, keyed=1, transactional=False)
LEDGER = Stream("faults_ledger", 0.01, keyed=0.5, transactional=True)
MANUAL = Stream("faults_manual", 0.01, keyed=0.5, transactional=True)
STREAMS = (BULK, KEYED, LEDGER, MANUAL)


def plan_of(message: Message[Body]) -> Plan:
    return plan(message.body.serial, message.attempt)


def plan(serial: int, attempt: int) -> Plan:
    """The plans are spread evenly over the serials."""
    lot = serial * 2654435761 % 10007
    if lot >= 130:
        return "ack"
    if lot >= 30:
        return "retry once" if attempt == 1 else "ack"
    return "slow" if lot >= 25 else "reject" if lot >= 3 else "exhaust"


def record_start(
    history: History, messages: Messages, asked_at: Sequence[float], lease: float | None
) -> None:
    deliveries = [
        Delivery(message.body.serial, message.id, message.receipt, message.key, at)
        for message, at in zip(messages, asked_at, strict=True)
    ]
    history.record(Started(monotonic(), messages[0].queue, lease, deliveries))


def record_end(history: History, messages: Messages, done: Messages) -> None:
    serials, receipts = [m.body.serial for m in messages], [m.receipt for m in messages]
    history.record(Ended(serials, receipts, [m.body.serial for m in done]))


def set_up(dsn: str) -> None:
    """Start from nothing, in a database that has the engine."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("drop table if exists faults_effect")
        connection.execute("create table faults_effect (serial bigint, receipt bigint)")
        for stream in STREAMS:
            Client(connection).drop_queue(stream.name)
            Client(connection).create_queue(stream.queue)


class Remains(NamedTuple):
    """What the database holds at the end."""

    live: list[int]
    dead: list[int]
    effects: list[tuple[int, int]]  # each serial, and the receipt that it was acked with


def read_remains(dsn: str) -> Remains:
    with psycopg.connect(dsn, autocommit=True) as connection:
        client = Client(connection)
        effects = connection.execute("select serial, receipt from faults_effect").fetchall()
        return Remains(list(_serials(client.peek)), list(_serials(client.dead_letters)), effects)


def _serials(read_page: Any) -> Iterator[int]:
    for stream in STREAMS:
        page = read_page(stream.name, max_messages=10_000)
        while page:
            yield from (record.body["serial"] for record in page)
            page = read_page(stream.name, after_id=page[-1].id, max_messages=10_000)
