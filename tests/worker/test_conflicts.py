"""Serialization failures and deadlocks, which are no message's fault."""

import psycopg
import pytest

from tests.drivers.activity import OTHERS
from tests.support import wait_for
from trunkline import Client, QueueNotFound, Retry

STRICT = ["repeatable read", "serializable"]
CONFLICT = "do $$ begin raise serialization_failure; end $$"


def set_default(sql, level):
    database = sql.connection.info.dbname
    sql.run(f"alter database {database} set default_transaction_isolation = '{level}'")


def counters(sql):
    sql.run("create table counter as select id, 0 as n from generate_series(1, 2) id")
    sql.client.configure_queue("q", max_attempts=1)


@pytest.mark.parametrize("level", STRICT)
def test_processes_that_contend_for_a_row_spend_no_attempt(sql, spawn, level):
    counters(sql)
    set_default(sql, level)
    sql.client.send_batch("q", [[1]] * 100, keys=[f"k{n % 10}" for n in range(100)])
    workers = [spawn(name, "--until-empty") for name in ("counting_task", "counting_thread")]
    assert [worker.wait(120) for worker in workers] == [0, 0]
    assert sql.value("select n from counter where id = 1") == 100
    assert (sql.client.peek("q"), sql.client.dead_letters("q")) == ([], [])
    assert not any("Could not" in worker.output for worker in workers)


@pytest.mark.parametrize("name", ["counting_task", "counting_thread"])
@pytest.mark.parametrize("conflict", ["serialization failure", "deadlock"])
def test_the_loser_runs_again_on_the_same_attempt(sql, connect, spawn, name, conflict):
    counters(sql)
    if conflict != "deadlock":
        set_default(sql, "repeatable read")
    rival = connect()
    rival.run("begin")
    rival.run("update counter set n = n + 10 where id = 2")
    sql.client.send("q", [1, 2])
    worker = spawn(name, "--until-empty")
    wait_for(lambda: sql.value(f"select count(*) {OTHERS} and wait_event = 'transactionid'"))
    if conflict == "deadlock":  # whoever has waited longer finds it, and gives way
        rival.run("update counter set n = n where id = 1")
    rival.commit()
    assert worker.wait(60) == 0
    assert worker.output.count("attempt 1") == 2
    assert (sql.column("select n from counter order by id"), sql.client.peek("q")) == ([1, 11], [])


def test_a_conflict_in_a_batch_or_under_another_error_spends_nothing(app, sql, drain):
    runs = []

    @app.batch_handler("q", max_messages=2, max_wait=10)
    def handle(batch):
        runs.append([message.attempt for message in batch])
        if len(runs) == 1:
            try:
                with batch[0].transaction() as connection:
                    connection.execute(CONFLICT)
            except psycopg.Error as error:
                raise RuntimeError("the booking failed") from error

    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send_batch("q", [1, 2])
    drain()
    assert (runs, sql.client.peek("q"), sql.client.dead_letters("q")) == ([[1, 1]] * 2, [], [])


@pytest.mark.parametrize("how", ["retry", "another error", "elsewhere"])
def test_what_the_handler_does_itself_still_counts(app, sql, connect, drain, how):
    @app.handler("q")
    def handle(message):
        if how == "elsewhere":
            connect().run(CONFLICT)
        try:
            with message.transaction() as connection:
                connection.execute(CONFLICT)
        except psycopg.Error:
            if how == "retry":
                raise Retry from None
        raise RuntimeError

    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", 1)
    drain()
    assert [letter.attempt for letter in sql.client.dead_letters("q")] == [1]


def test_endless_conflicts_are_logged_and_a_stop_gives_the_message_back(app, sql, start, caplog):
    @app.handler("q")
    def handle(message):
        with message.transaction() as connection:
            connection.execute(CONFLICT)

    sql.client.send("q", 1)
    running = start(app)
    wait_for(lambda: "met conflict 10" in caplog.text)
    app.stop()
    running.result(timeout=20)
    assert [(m.state, m.attempt, m.errors) for m in sql.client.peek("q")] == [("ready", 0, [])]


@pytest.mark.parametrize("route", ["dsn", "pooled_dsn"])
def test_own_calls_are_read_committed_and_a_handlers_are_not(request, app, sql, drain, route):
    sql.run("""
        create table seen (level text);
        create function note() returns trigger language plpgsql as $$ begin
            insert into public.seen values (current_setting('transaction_isolation'));
            return null;
        end $$;
        create trigger note after insert or update on trunkline.message
        for each row execute function note()""")
    set_default(sql, "serializable")
    app.dsn, levels = request.getfixturevalue(route), []

    @app.handler("q")
    def handle(message):
        levels.extend(sql.column("select distinct level from seen"))
        with message.transaction() as connection:
            levels.extend(connection.execute("show transaction_isolation").fetchone())

    with Client(app.dsn) as client:
        with pytest.raises(QueueNotFound):
            client.send("nope", 1)
        client.send("q", 1)
    drain()
    assert levels == ["read committed", "serializable"]
