"""The tables and the queues. `python models.py` creates them."""

import os
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import URL, DateTime, create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from trunkline import Client, Queue, schema


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    reference: Mapped[str] = mapped_column(primary_key=True)
    customer: Mapped[str]
    cents: Mapped[int]
    invoiced_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    announced_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


@dataclass
class OrderPlaced:
    reference: str
    customer: str
    cents: int


invoices = Queue("invoices", OrderPlaced, backoff=timedelta(minutes=1))
webhooks = Queue("webhooks", OrderPlaced, backoff=timedelta(seconds=30), max_attempts=8)


def url_of(dsn: str) -> URL:
    return make_url(dsn).set(drivername="postgresql+psycopg")


def migrate(dsn: str) -> None:
    schema.install(dsn)
    engine = create_engine(url_of(dsn))
    with engine.begin() as connection:
        Base.metadata.create_all(connection)
        for queue in (invoices, webhooks):
            Client(connection).create_queue(queue)
    engine.dispose()


if __name__ == "__main__":
    migrate(os.environ["TRUNKLINE_DSN"])
