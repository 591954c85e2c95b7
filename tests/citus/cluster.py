"""The Citus cluster that TRUNKLINE_TEST_CITUS_DSN leads to, and fresh databases on it."""

import itertools
import os
import secrets
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support import Sql, wait_for
from trunkline import schema
from trunkline.local.binaries import find_bin_dir

VARIABLE = "TRUNKLINE_TEST_CITUS_DSN"
DSN = os.environ.get(VARIABLE)
SHARDS = 3  # and Trunkline takes one more

# Changes when a test has made or altered anything that dropping its queues does not undo.
SHAPE = """
    select row(
           (select sum(xmin::text::bigint) from pg_proc), (select count(*) from pg_class),
           (select count(*) from pg_namespace), (select count(*) from pg_default_acl),
           (select count(*) from pg_trigger), (select count(*) from pg_cast),
           (select sum(placementid) from pg_dist_placement),
           (select count(*) from pg_dist_node where shouldhaveshards),
           (select array_agg(c.relacl::text || c.reloptions::text order by c.oid) from pg_class c
            where c.relnamespace = 'trunkline'::regnamespace),
           (select array_agg(s.setconfig::text) from pg_db_role_setting s, pg_database d
            where d.oid = s.setdatabase and d.datname = current_database()),
           (select array_agg(i) from trunkline.installation i)
    )::text
"""
RESET = """
    set lock_timeout = '2s';
    select trunkline.drop_queue(name) from trunkline.list_queues();
    alter table trunkline.queue alter id restart
"""
END_SESSIONS = "select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{}'"


class Cluster:
    """`dsn` is a superuser's URL for the coordinator. The nodes must trust each other."""

    def __init__(self, dsn, stack):
        self.dsn = dsn
        self.port = urlsplit(dsn).port
        self._prefix = f"trunkline_{secrets.token_hex(3)}"
        self._numbers = itertools.count(1)
        self._templates = {}
        self._names = set()
        self._spare = []
        self._shape = None
        with Sql(dsn) as admin:
            self.nodes = admin.rows("select nodename, nodeport from pg_dist_node order by groupid")
            roles = admin.column("select rolname from pg_roles")
        self.everywhere(
            "do $$ begin create role app login password 'app-secret';"
            "exception when duplicate_object then end $$"
        )
        stack.callback(self._clean_up, [*roles, "app"])

    @cached_property
    def bin_dir(self):
        with Sql(self.dsn) as admin:
            return find_bin_dir(admin.connection.info.server_version // 10000)

    def admin_dsn(self, node, database=None):
        url = urlsplit(self.dsn)
        netloc = f"{url.netloc.rpartition('@')[0]}@{node[0]}:{node[1]}"
        return url._replace(netloc=netloc, path=f"/{database}" if database else url.path).geturl()

    def app_dsn(self, database):
        return f"postgresql://app:app-secret@{urlsplit(self.dsn).hostname}:{self.port}/{database}"

    def everywhere(self, *commands, database=None):
        for node in self.nodes:
            with Sql(self.admin_dsn(node, database)) as admin:
                admin.run("set citus.enable_ddl_propagation = off")
                for command in commands:
                    admin.run(command)

    @contextmanager
    def databases(self):
        """Yields a function that gives the DSN of a database with Citus, and perhaps the engine."""
        with ExitStack() as stack:

            def create(installed=True):
                name = self._spare.pop() if installed and self._spare else self._new(installed)
                stack.callback(self._recycle if installed else self._drop, name)
                return self.app_dsn(name)

            yield create

    def _new(self, installed):
        if installed not in self._templates:
            self._templates[installed] = self._template(installed)
        name = self._copy(self._templates[installed])
        if installed and not self._shape:
            with Sql(self.app_dsn(name)) as sql:
                self._shape = sql.value(SHAPE)
        return name

    def _recycle(self, name):
        """A database takes seconds to make on every node, so one that is as new is used again."""
        with Sql(self.dsn) as admin:
            admin.run(END_SESSIONS.format(name) + " and backend_type = 'client backend'")
        with suppress(psycopg.Error), Sql(self.app_dsn(name)) as sql:
            sql.run(RESET)
            if sql.value(SHAPE) == self._shape:
                self._spare.append(name)
        if name not in self._spare:
            self._drop(name)

    def _copy(self, template):
        name = f"{self._prefix}_{next(self._numbers)}"
        self._names.add(name)
        self.everywhere(
            f"create database {name} owner app template {template} strategy file_copy",
            f"alter database {name} set citus.shard_count = {SHARDS}",
            f"alter database {name} set search_path = public, cluster_wide, pg_catalog",
        )
        return name

    def _drop(self, name):
        def dropped():
            # Citus's daemon may connect just as the others are thrown out.
            with suppress(psycopg.errors.ObjectInUse):
                self.everywhere(f"drop database if exists {name} with (force)")
                return True

        self.everywhere(f"alter database {name} allow_connections false")
        self._names.remove(name)
        wait_for(dropped, timeout=30)

    def _template(self, installed):
        name = self._copy("template0")
        self.everywhere("create extension citus", database=name)
        coordinator, *workers = self.nodes
        with Sql(self.admin_dsn(coordinator, name)) as admin:
            admin.run("select citus_set_coordinator_host(%s, %s)", *coordinator)
            for worker in workers:
                admin.run("select citus_add_node(%s, %s)", *worker)
            if not installed:  # so that Citus knows the role, and lets it create anything
                admin.run(
                    "create table owned (id integer); alter table owned owner to app;"
                    "select create_distributed_table('owned', 'id'); drop table owned"
                )
            admin.run(Path(__file__).with_name("cluster_wide.sql").read_text())
        if installed:
            schema.install(self.app_dsn(name), citus=True)
        # Citus keeps a daemon connected to each database that it is in.
        self.everywhere(f"alter database {name} allow_connections false", END_SESSIONS.format(name))
        return name

    def _clean_up(self, roles):
        for name in list(self._names):
            self._drop(name)
        with Sql(self.dsn) as admin:
            made = admin.column(
                "select oid::regrole::text from pg_roles where rolname <> all(%s)", roles
            )
        self.everywhere(*(f"drop role if exists {role}" for role in made))


@contextmanager
def connected(dsn):
    with ExitStack() as stack:
        yield Cluster(dsn, stack)
