"""What `migrate` does."""

import psycopg

from tests.support import Sql
from trunkline import Client, schema


def test_migrate_installs_and_then_keeps_the_schema_current(new_project, empty_dsn):
    assert "manage.py migrate" in new_project.work(code=1)
    new_project.manage("migrate")
    with Sql(empty_dsn) as sql:
        queues = [(queue.name, queue.max_attempts) for queue in sql.client.list_queues()]
        assert queues == [("default", 2), ("mail", 10)]
        sql.client.send("mail", "kept")

        # As an older release would have left it.
        schema.install(empty_dsn, pgmq=True)
        sql.run("drop function trunkline.peek, pgmq.purge_queue")
        new_project.manage("migrate")
        assert sql.value("select to_regproc('pgmq.purge_queue') is not null")

        new_project.manage("migrate", "trunkline", "zero")
        assert [message.body for message in sql.client.peek("mail")] == ["kept"]


def test_another_kind_of_database_is_left_alone(new_project):
    assert "trunkline.0001_initial... OK" in new_project.manage("migrate", "--database=lite")


def test_sqlmigrate_prints_sql_that_installs(new_project, empty_dsn):
    script = new_project.manage("sqlmigrate", "trunkline", "0001")
    with psycopg.connect(empty_dsn, autocommit=True) as connection:
        assert connection.execute("select to_regnamespace('trunkline')").fetchone() == (None,)
        connection.execute(script)
        assert Client(connection).list_queues() == []
