"""Writing to pgmq.q_<queue> and pgmq.a_<queue>, alone and beside other transactions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.facades.reading import live, read, send
from tests.support import refused


def race(first, second, observer, statement):
    """Run a statement on `second` that has to wait for `first` to commit."""
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(second.column, statement)
        observer.wait_until_blocked(second)
        first.commit()
        return waiting.result()


def test_an_insert_needs_a_vt_and_copy_is_an_insert(sql):
    with refused("23502", "vt"):
        sql.run("insert into pgmq.q_q (message) values ('1')")
    with sql.connection.cursor().copy("copy pgmq.q_q (vt, message) from stdin") as copy:
        copy.write("2000-01-01\t1\n2000-01-01\t2\n")
    assert sql.rows("select message, read_ct from pgmq.read('q', 9, 9)") == [(1, 1), (2, 1)]


def test_an_update_keeps_the_receipt_the_key_and_the_text_of_the_body(sql):
    sql.run("select trunkline.send('q', '{\"b\": 1,  \"a\": 2}', key => 'k')")
    [message] = sql.client.receive("q")
    sql.run("update pgmq.q_q set headers = '{\"seen\": true}', enqueued_at = '2020-01-01 Z'")
    sql.client.release(message)
    [again] = sql.client.receive("q")
    assert (again.raw_body, again.key) == (message.raw_body, "k")
    assert (again.headers, again.sent_at.year) == ({"seen": True}, 2020)


def test_a_message_moves_to_the_group_that_an_update_gives_it(sql):
    send(sql, "a"), send(sql, "a")
    assert read(sql, function="read_grouped_head") == [1]
    sql.run("""update pgmq.q_q set headers = '{"x-pgmq-group": "b"}' where msg_id = 1""")
    send(sql, "b")
    assert read(sql, function="read_grouped_head") == [2]


@pytest.mark.parametrize("change", ["delete from pgmq.q_q", "update pgmq.q_q set read_ct = 0"])
def test_a_write_never_takes_a_message_from_a_reader_who_came_first(sql, connect, change):
    send(sql)
    reader = connect().begin()
    assert read(reader) == [1]
    with refused("40001"):
        race(reader, connect(), sql, f"{change} where vt <= now() returning msg_id")
    assert sql.column("select read_ct from pgmq.q_q") == [1]


@pytest.mark.parametrize("table", ["pgmq.q_q", "pgmq.a_q"])
def test_racing_writes_lose_no_update_and_delete_once(sql, connect, table):
    send(sql), send(sql)
    sql.run("select pgmq.archive('q', 1)")
    first, second = connect(), connect()
    count = f"update {table} set read_ct = read_ct + 1"
    first.begin().run(count)
    with refused("40001"):
        race(first, second, sql, f"{count} returning read_ct")

    assert sql.value(f"{count} returning read_ct") == 2

    first.begin().run(f"delete from {table}")
    assert race(first, second, sql, f"delete from {table} returning msg_id") == []


def test_claims_written_by_hand_and_reads_take_each_message_once(sql, connect):
    sql.run("select pgmq.send_batch('q', array_fill('1'::jsonb, '{400}'))")
    chosen = """msg_id = any(array(
        select msg_id from pgmq.q_q where vt <= now() order by 1 limit 3 for update skip locked))"""
    claims = [
        f"update pgmq.q_q set vt = now() + interval '1 hour' where {chosen} returning msg_id",
        f"delete from pgmq.q_q where {chosen} returning msg_id",
        "select msg_id from pgmq.read('q', 3600, 3)",
        "select msg_id from pgmq.pop('q', 3)",
    ]

    def drain(connection, claim):
        return [msg_id for batch in iter(lambda: connection.column(claim), []) for msg_id in batch]

    with ThreadPoolExecutor(len(claims)) as threads:
        taken = threads.map(drain, [connect() for _ in claims], claims)
        assert sorted(msg_id for ids in taken for msg_id in ids) == list(range(1, 401))


def test_the_dead_letter_recipe_moves_a_message_in_one_transaction(sql, connect):
    sql.run("select pgmq.create('q_dlq')")
    send(sql), send(sql)
    recipe = """
        select pgmq.send('q_dlq', message), pgmq.archive('q', msg_id)
        from pgmq.read('q', 0, 1) where read_ct > 15
    """
    for _ in range(15):
        assert sql.rows(recipe) == []
    mover = connect().begin()
    assert mover.rows(recipe) == [(1, True)]
    assert (live(sql), live(sql, "q_dlq")) == ([1, 2], [])
    mover.rollback()
    assert mover.rows(recipe) == [(2, True)]
    assert (live(sql), live(sql, "q_dlq")) == ([2], [2])
    assert sql.rows("select msg_id, read_ct from pgmq.a_q") == [(1, 16)]
    assert sql.client.dead_letters("q") == []
