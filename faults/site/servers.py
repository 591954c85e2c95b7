"""A primary, and perhaps a synchronous standby that can take its place."""

import secrets
import shutil
import subprocess
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from faults.patience import wait_for
from faults.site.clock import Clock
from trunkline import schema
from trunkline.local import LocalPostgres, account
from trunkline.local.datadir import HOST, DataDirectory

ROLE = "app"
_SETTINGS = {
    "max_connections": "60",
    "max_prepared_transactions": "10",
    "max_wal_size": "128MB",
    "wal_keep_size": "256MB",
    "wal_recycle": "off",  # so that a full disk reaches the log too
    "wal_retrieve_retry_interval": "100ms",
    "autovacuum_naptime": "10s",
}


class _Node(LocalPostgres):
    def __init__(self, home: Path, clock: Clock | None) -> None:
        super().__init__(home / "data", settings=_SETTINGS)
        self._clock = clock

    @property
    def bin_dir(self) -> Path:
        return self._clock.programs(super().bin_dir) if self._clock else super().bin_dir


class Servers:
    def __init__(self, homes: list[Path], clock: Clock | None) -> None:
        self._nodes = [_Node(home, clock) for home in homes]
        self._password = secrets.token_hex(16)
        self._superuser = ""
        self.ports: list[int] = []

    @property
    def primary(self) -> LocalPostgres:
        return self._nodes[0]

    def dsn_at(self, ports: list[int]) -> str:
        """An ordinary role's DSN, which lists every server."""
        return make_conninfo(
            host=",".join(HOST for _ in ports),
            port=",".join(map(str, ports)),
            user=ROLE,
            password=self._password,
            dbname=ROLE,
            sslmode="disable",
            target_session_attrs="read-write",
        )

    def ask(self, query: str) -> list[Any]:
        """Run a query as the superuser, on the primary. Returns its first column."""
        port = self.primary.port
        with psycopg.connect(self._superuser, port=port, autocommit=True) as connection:
            cursor = connection.execute(query)
            return [row[0] for row in cursor] if cursor.description else []

    def create(self) -> None:
        self.primary.start()
        self._superuser = self.primary.dsn
        self.ask(f"create role {ROLE} login password '{self._password}'")
        self.ask(f"create database {ROLE} owner {ROLE}")
        schema.install(self.dsn_at([self.primary.port]))
        if self._nodes[1:]:
            self.build_standby()
        self.ports = [node.port for node in self._nodes]

    def build_standby(self) -> None:
        """Make the other node a fresh copy of the primary, and have commits wait for it."""
        standby = self._nodes[1]
        directory = DataDirectory(standby.data_dir)
        with directory.claim():
            if directory.cluster.exists():
                shutil.rmtree(directory.cluster)
            else:
                directory.address(None)
            directory.cluster.mkdir(0o700)
            account.hand_over(directory.cluster)
        source = make_conninfo(self._superuser, port=self.primary.port)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        command = [self.primary.bin_dir / "pg_basebackup", "-d", source, "-D", directory.cluster]
        subprocess.run([*map(str, command), *options], check=True, **account.process_options())
        standby.start()
        self.ask("alter system set synchronous_standby_names = '*'")
        self.ask("select pg_reload_conf()")
        self.wait_for_standby()

    def wait_for_standby(self) -> None:
        """Return once it has every commit so far, and each later one waits for it."""
        synchronous = "select from pg_stat_replication where sync_state = 'sync'"
        wait_for("a synchronous standby", lambda: self.ask(f"select exists ({synchronous})")[0])
        self.ask("checkpoint")  # it is the checkpointer that tells backends to wait
        [written] = self.ask("select pg_current_wal_flush_lsn()::text")
        caught_up = f"select exists ({synchronous} and flush_lsn >= '{written}')"
        wait_for("the standby to catch up", lambda: self.ask(caught_up)[0])

    def promote(self) -> None:
        """Let the standby take over from a primary that has stopped."""
        self._nodes.reverse()
        if not self.ask("select pg_promote(wait_seconds => 120)")[0]:
            raise TimeoutError("waited 120 s for the promotion")

    def close(self) -> None:
        for node in self._nodes:
            node.stop("immediate")
