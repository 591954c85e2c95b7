"""The Citus cluster that TRUNKLINE_TEST_CITUS_DSN leads to, and fresh databases on it."""

import itertools
import os
import secrets
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support import wait_for
from trunkline import schema

VARIABLE = "TRUNKLINE_TEST_CITUS_DSN"
DSN = os.environ.get(VARIABLE)
SHARDS = 4


class Cluster:
    """`dsn` is a superuser's URL for the coordinator. The nodes must trust each other."""

    def __init__(self, dsn, stack):
        self.dsn = dsn
        self.port = urlsplit(dsn).port
        self._stack = stack
        self._prefix = f"trunkline_{secrets.token_hex(3)}"
        self._numbers = itertools.count(1)
        self._templates = {}
        with psycopg.connect(dsn) as admin:
            self.nodes = admin.execute(
                "select nodename, nodeport from pg_dist_node order by groupid"
            ).fetchall()
        self.everywhere(
            "do $$ begin create role app login password 'app-secret';"
            "exception when duplicate_object then end $$"
        )

    def admin_dsn(self, node, database=None):
        url = urlsplit(self.dsn)
        netloc = f"{url.netloc.rpartition('@')[0]}@{node[0]}:{node[1]}"
        return url._replace(netloc=netloc, path=f"/{database}" if database else url.path).geturl()

    def app_dsn(self, database):
        return f"postgresql://app:app-secret@{urlsplit(self.dsn).hostname}:{self.port}/{database}"

    def everywhere(self, *commands, database=None):
        for node in self.nodes:
            with psycopg.connect(self.admin_dsn(node, database), autocommit=True) as admin:
                admin.execute("set citus.enable_ddl_propagation = off")
                for command in commands:
                    admin.execute(command)

    @contextmanager
    def databases(self):
        """Yields a function that makes a database, with Citus and perhaps the engine."""
        with ExitStack() as stack:

            def create(installed=True):
                if installed not in self._templates:
                    self._templates[installed] = self._template(installed)
                return self.app_dsn(stack.enter_context(self._copy(self._templates[installed])))

            yield create

    @contextmanager
    def _copy(self, template):
        name = f"{self._prefix}_{next(self._numbers)}"
        self.everywhere(
            f"create database {name} owner app template {template} strategy file_copy",
            f"alter database {name} set citus.shard_count = {SHARDS}",
            f"alter database {name} set search_path = public, cluster_wide, pg_catalog",
        )
        try:
            yield name
        finally:
            self.everywhere(f"alter database {name} allow_connections false")
            wait_for(lambda: self._drop(name), timeout=60)

    def _drop(self, name):
        """Citus's daemon may connect just as the others are thrown out."""
        try:
            self.everywhere(f"drop database if exists {name} with (force)")
        except psycopg.errors.ObjectInUse:
            return False
        return True

    def _template(self, installed):
        name = self._stack.enter_context(self._copy("template0"))
        self.everywhere("create extension citus", database=name)
        coordinator, *workers = self.nodes
        with psycopg.connect(self.admin_dsn(coordinator, name), autocommit=True) as admin:
            admin.execute("select citus_set_coordinator_host(%s, %s)", coordinator)
            for worker in workers:
                admin.execute("select citus_add_node(%s, %s)", worker)
            admin.execute(Path(__file__).with_name("cluster_wide.sql").read_text())
        if installed:
            schema.install(self.app_dsn(name), citus=True)
        # Citus keeps a daemon connected to each database that it is in.
        self.everywhere(
            f"alter database {name} allow_connections false",
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity "
            f"where datname = '{name}'",
        )
        return name


@contextmanager
def connected(dsn):
    with ExitStack() as stack:
        yield Cluster(dsn, stack)
