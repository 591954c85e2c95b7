"""Upkeep run by pg_cron, with no worker."""

import pytest

from tests.support import Sql, ids, wait_for
from trunkline import schema
from trunkline.local import temporary_postgres

SETTINGS = {
    "fsync": "off",
    "shared_preload_libraries": "pg_cron",
    "cron.database_name": "postgres",
    "cron.use_background_workers": "on",
}


def test_pg_cron_sends_ticks_and_expires_messages(sql):
    if not sql.rows("select from pg_available_extensions where name = 'pg_cron'"):
        pytest.skip("this PostgreSQL has no pg_cron; on Debian 12, install postgresql-15-cron")

    with temporary_postgres(SETTINGS) as server:
        schema.install(server.dsn)
        with Sql(server.dsn) as admin:
            admin.client.create_queue("q")
            admin.client.send("q", "stale", ttl=0)
            admin.client.schedule("s", "q", "@yearly", "tick")
            admin.run("update trunkline.schedule set next_tick = next_tick - interval '1 year'")
            admin.run("create extension pg_cron")
            # '* * * * *' would keep the test waiting for up to a minute.
            admin.run("select cron.schedule('upkeep', '@reboot', 'select trunkline.upkeep()')")
        server.restart()
        with Sql(server.dsn) as admin:
            ended = "select * from cron.job_run_details where end_time is not null"
            job = wait_for(lambda: admin.rows(ended))[0]
            assert job.status == "succeeded", job.return_message
            assert ids(admin.client.dead_letters("q")) == [1]
            assert [message.body for message in admin.client.receive("q", 9)] == ["tick"]
