"""The PGMQ facade."""

from importlib.metadata import version

import psycopg

from benchmarks.contenders.base import QUEUE
from benchmarks.contenders.pgmq import Pgmq
from trunkline import schema


class Facade(Pgmq):
    """PGMQ's own client and SQL, on Trunkline."""

    def version(self) -> str:
        return f"Trunkline {version('trunkline')}"

    async def install(self) -> None:
        schema.install(self.dsn, pgmq=True)
        with psycopg.connect(self.dsn) as conn:
            conn.execute("select pgmq.create(%s)", [QUEUE])
