"""A plain table, to stand beside the operations that no peer has."""

import itertools
import json
from collections.abc import Mapping
from enum import Enum
from importlib.metadata import version

import psycopg

from benchmarks import payloads, timing
from benchmarks.model import Figures

BATCH = 100
_MANY = f"id between %(id)s and %(id)s + {BATCH - 1}"


class Bare(Enum):
    """Statements on one row, or on a batch."""

    INSERT = "insert into plain (body) values (%(body)s) returning id"
    INSERT_MANY = (
        f"insert into plain (body) select %(body)s from generate_series(1, {BATCH}) returning id"
    )
    SELECT = "select * from plain where id = %(id)s"
    SELECT_MANY = f"select * from plain where {_MANY}"
    COUNT = "select count(*), min(at) from plain where id <= 1000"
    UPDATE = "update plain set at = now() where id = %(id)s returning id"
    UPDATE_MANY = f"update plain set at = now() where {_MANY} returning id"
    DELETE = "delete from plain where id = %(id)s returning id"
    DELETE_MANY = f"delete from plain where {_MANY} returning id"


class Table:
    def __init__(self, dsn: str) -> None:
        self.dsn = dsn
        self._body = json.dumps(payloads.pool()[0])
        self._ids = itertools.count(1, BATCH)

    def version(self) -> str:
        return f"psycopg {version('psycopg')}"

    async def install(self) -> None:
        with psycopg.connect(self.dsn) as conn:
            conn.execute(
                "drop table if exists plain; create table plain "
                "(id bigserial primary key, at timestamptz default now(), body json)"
            )

    def fill(self) -> None:
        with psycopg.connect(self.dsn) as conn:
            conn.execute(
                "insert into plain (body) select %s from generate_series(1, 25000)", [self._body]
            )
            conn.execute("analyze plain")

    async def parameters(self) -> dict[str, object]:
        """For a statement on rows that no other has touched."""
        return {"id": next(self._ids), "body": self._body}


async def measure_bare(kinds: Mapping[str, Bare], table: Table, scale: float) -> Figures:
    """Each label's figure is the time of its kind of statement, through psycopg."""
    table.fill()
    times = {}
    with psycopg.connect(table.dsn, autocommit=True) as conn:
        for kind in Bare:

            async def call(parameters: dict[str, object], kind: Bare = kind) -> None:
                conn.execute(kind.value, parameters, prepare=True).fetchall()

            times[kind] = await timing.median_ms(call, table.parameters, scale)
    return {label: times[kind] for label, kind in kinds.items()}
