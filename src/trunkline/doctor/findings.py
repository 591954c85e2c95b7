"""What a check is given, and what it answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, LiteralString

from psycopg import Connection
from psycopg.rows import namedtuple_row

from trunkline import Client
from trunkline.records import Overview


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "problem", "unchecked"]
    cause: str
    remedy: str | None = None


Findings = Iterator[Finding]


@dataclass
class Patient:
    """The database. `patience` is how long anything may be held or overdue before it counts."""

    connect: Callable[[], Connection[Any]]
    connection: Connection[Any]
    patience: timedelta

    def rows(self, query: LiteralString, *parameters: object) -> list[Any]:
        cursor = self.connection.cursor(row_factory=namedtuple_row)
        return cursor.execute(query, parameters or None).fetchall()

    def setting(self, name: str) -> str | None:
        value: str | None = self.rows("select current_setting(%s, true)", name)[0][0]
        return value

    def since(self, time: datetime) -> timedelta:
        return self._now - time

    @cached_property
    def _now(self) -> datetime:
        now: datetime = self.rows("select clock_timestamp()")[0][0]
        return now

    @cached_property
    def is_standby(self) -> bool:
        return bool(self.rows("select pg_is_in_recovery()")[0][0])

    @cached_property
    def client(self) -> Client:
        return Client(self.connection)

    @cached_property
    def queues(self) -> list[Overview]:
        """Those that this role may monitor."""
        return self.client.overview()
