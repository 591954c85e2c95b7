"""Whole servers, each with the ordinary role `app` and its database `shop`."""

import shutil
import subprocess
from contextlib import ExitStack

from tests.support import Sql, wait_for
from trunkline.local import account, temporary_postgres


class Cluster(ExitStack):
    def __init__(self, settings=None, version=None, empty=False):
        super().__init__()
        settings = {"fsync": "off"} | (settings or {})
        self.server = self.enter_context(temporary_postgres(settings, version))
        self.files = self.server.data_dir / "cluster"
        self.dsn = f"postgresql://app:app-secret@127.0.0.1:{self.server.port}/shop"
        self.admin_dsn = self.server.dsn.removesuffix("postgres") + "shop"
        if not empty:
            with Sql(self.server.dsn) as admin:
                admin.run("create role app login password 'app-secret'")
                admin.run("create database shop owner app")

    def directory(self, name):
        """A new directory that the server's account can write in."""
        path = self.server.data_dir / name
        path.mkdir(mode=0o700)
        account.hand_over(path)
        return path

    def run(self, program, *arguments, cwd="/"):
        """Run one of the server's programs under its account."""
        done = subprocess.run(
            [self.server.bin_dir / program, *arguments],
            capture_output=True,
            text=True,
            **account.process_options() | {"cwd": cwd},
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def restart_on(self, backup):
        self.server.stop("immediate")
        shutil.rmtree(self.files)
        backup.rename(self.files)
        self.server.start()


def wait_until_held_up(watcher, locker):
    """Whoever locks all tables either waits for a lock, or has let go and sleeps."""
    state = "select wait_event in ('relation', 'PgSleep') from pg_stat_activity where pid = %s"
    wait_for(lambda: watcher.value(state, locker.pid))


def spend_transaction_ids(dsn):
    """Take this server's transaction ids well past those of a new one."""
    with Sql(dsn) as sql:
        sql.run("""
            do $$ begin
                for i in 1..20000 loop perform pg_current_xact_id(); commit; end loop;
            end $$
        """)
