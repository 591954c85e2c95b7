"""The demo's application: orders, and a handler that writes an invoice for each."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

from trunkline import Client, Message, Queue, Worker, schema

_TABLES = """
    create table orders (id integer primary key, total numeric, currency text);
    create table rates (currency text primary key, in_euros numeric);
    create table invoices (order_id integer, euros numeric(9, 2), attempt integer);
    insert into rates values ('EUR', 1);
"""


@dataclass
class Invoice:
    order_id: int


INVOICES = Queue("invoices", Invoice, lease=2, max_attempts=3, backoff=0.2, archive=True)


async def write_invoice(message: Message[Invoice]) -> None:
    async with message.transaction() as connection:
        cursor = await connection.execute(
            "select currency, total * in_euros from orders left join rates using (currency) "
            "where id = %s",
            [message.body.order_id],
        )
        [(currency, euros)] = await cursor.fetchall()
        if euros is None:
            raise LookupError(f"no exchange rate for {currency}")
        await connection.execute(
            "insert into invoices values (%s, %s, %s)",
            [message.body.order_id, euros, message.attempt],
        )


class Shop:
    """Writes on one connection and reads on another, so that it reads only what has committed."""

    def __init__(
        self, dsn: str, writer: psycopg.Connection[Any], reader: psycopg.Connection[Any]
    ) -> None:
        self.dsn = dsn
        self.writer = writer
        self.reader = reader
        self.client = Client(reader)

    def place_order(self, order_id: int, total: int, currency: str = "EUR") -> int:
        """Insert an order and send its message, and return the message's id."""
        with self.writer.transaction():
            self.writer.execute(
                "insert into orders values (%s, %s, %s)", [order_id, total, currency]
            )
            return Client(self.writer).send(INVOICES, Invoice(order_id))

    def work(self) -> None:
        """Run a worker until no message is live, so through every lease and backoff."""
        app = Worker(self.dsn)
        app.handler(INVOICES)(write_invoice)

        async def run() -> None:
            running = asyncio.create_task(app.run())
            while self.client.peek(INVOICES) and not running.done():
                await asyncio.sleep(0.05)
            app.stop()
            await running

        asyncio.run(run())


@contextmanager
def open_shop(dsn: str) -> Iterator[Shop]:
    schema.install(dsn)
    with (
        psycopg.connect(dsn, autocommit=True) as writer,
        psycopg.connect(dsn, autocommit=True) as reader,
    ):
        writer.execute(_TABLES)
        Client(writer).create_queue(INVOICES)
        yield Shop(dsn, writer, reader)
