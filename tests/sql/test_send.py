from datetime import UTC, datetime, timedelta

import pytest

from tests.support import ids, wait_for

DOCUMENTS = [
    "0",
    "false",
    "null",
    '""',
    '"123"',
    "9" * 400,
    "1.10",
    "-0.0",
    "1e400000",
    "[]",
    ' {"b": 1,\n\t"a":2, "a" : 3} ',
    r'"\u0000 \u00e9 \/ \\"',
    '"é 😀 {a,b} NULL"',
]


def received_text(sql):
    return sql.column("select body::text from trunkline.receive('q', 100)")


def test_ids_count_from_one_in_each_queue(sql):
    sql.client.create_queue("other")
    assert [sql.client.send(queue, 0) for queue in ("q", "q", "other", "q")] == [1, 2, 1, 3]


def test_a_body_may_be_untyped_json_jsonb_or_text(sql):
    for cast in ("", "::json", "::jsonb", "::text", "::varchar"):
        sql.run(f"""select trunkline.send('q', '{{"b":1,  "a":2}}'{cast})""")
    exact, normal = '{"b":1,  "a":2}', '{"a": 2, "b": 1}'
    assert received_text(sql) == [exact, exact, normal, exact, exact]


def test_bodies_come_back_byte_for_byte(sql):
    for document in DOCUMENTS:
        sql.run("select trunkline.send('q', %s)", document)
        sql.run("select trunkline.send('q', %s::json, dedupe => md5(%s))", document, document)
    assert received_text(sql) == [document for document in DOCUMENTS for _ in range(2)]
    sql.run("select trunkline.send_batch('q', %s::text[]::json[])", DOCUMENTS)
    assert received_text(sql) == DOCUMENTS


def test_bodies_stay_exact_through_death_redrive_archive_and_replay(sql):
    client = sql.client
    sql.run("select trunkline.send_batch('q', %s::text[]::json[])", DOCUMENTS)
    client.reject_batch(client.receive("q", 100))
    assert [letter.raw_body for letter in client.dead_letters("q")] == DOCUMENTS
    client.redrive("q")
    assert [message.raw_body for message in client.peek("q")] == DOCUMENTS
    client.ack_batch(client.receive("q", 100), archive=True)
    client.replay("q")
    assert received_text(sql) == DOCUMENTS


def test_every_option_can_be_named(sql):
    sql.run("""
        select trunkline.send(ttl => '1h', priority => 1, dedupe => 'd', key => 'k', delay => '1m',
                              headers => '{"h": 1}', body => '[1]', queue => 'q')
    """)
    [message] = sql.client.peek("q")
    assert (message.body, message.headers, message.key, message.priority) == ([1], {"h": 1}, "k", 1)
    assert message.available_at - message.sent_at == timedelta(minutes=1)
    assert message.expires_at - message.sent_at == timedelta(hours=1)


def test_a_batch_returns_ids_in_input_order(sql):
    assert sql.column("select trunkline.send_batch('q', '{}')") == []
    assert sql.column("select trunkline.send_batch('q', '[5:6]={1,2}')") == [1, 2]
    bodies = list(range(3, 10_003))
    assert sql.client.send_batch("q", bodies) == bodies
    assert all(message.id == message.body for message in sql.client.receive("q", 10_000))


def test_each_messages_headers_go_over_the_batchs(sql):
    sql.client.send_batch("q", [1, 2], headers={"a": 1, "b": 1}, headers_each=[{"b": 2}, None])
    sql.client.send_batch("q", [3, 4], headers_each=[None, {"c": 3}])
    headers = [message.headers for message in sql.client.receive("q", 10)]
    assert headers == [{"a": 1, "b": 2}, {"a": 1, "b": 1}, {}, {"c": 3}]


def test_a_body_of_the_largest_size_goes_through(sql):
    body = "x" * (8 * 2**20 - 2)
    sql.client.send("q", body)
    sql.client.send_batch("q", [body, 1])
    assert [message.body for message in sql.client.receive("q", 3)] == [body, body, 1]


def test_a_trigger_can_send_its_row(sql):
    sql.run("""
        create table orders (id integer);
        create function announce() returns trigger language plpgsql as $$
            begin perform trunkline.send('q', to_jsonb(new)); return null; end $$;
        create trigger announce after insert on orders for each row execute function announce();
        insert into orders values (1), (2)
    """)
    assert [message.body for message in sql.client.receive("q", 9)] == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(("ending", "sent"), [("commit", [1]), ("rollback", [])])
def test_a_message_exists_exactly_when_its_transaction_commits(sql, connect, ending, sent):
    sender = connect().begin()
    sender.client.send("q", 1)
    assert sql.client.receive("q") == []
    sender.run(ending)
    assert ids(sql.client.receive("q")) == sent


def test_a_savepoint_takes_back_only_its_own_send(sql):
    sql.begin().client.send("q", "kept")
    sql.run("savepoint s; select trunkline.send('q', '0'); rollback to s")
    sql.commit()
    assert [message.body for message in sql.client.receive("q", 9)] == ["kept"]


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"priority": -1}, {"delay": 0.001}])
def test_a_late_commit_is_received_however_much_has_passed_it(sql, connect, options):
    sender = connect().begin()
    sender.run("savepoint s")
    late = sender.client.send("q", "late", **options)
    for _ in range(4):
        sql.client.send_batch("q", range(500))
        assert len(sql.client.pop("q", 1000)) == 500
        assert sql.client.receive("q") == []
    sender.commit()
    assert ids(sql.client.receive("q")) == [late]


def test_senders_wait_for_no_sender_or_consumer(sql, connect):
    sql.client.send_batch("q", [1, 2], keys=["k", None])
    sql.begin().client.ack_batch(sql.client.receive("q", 2))
    for name in ("first", "second"):
        client = connect().begin().client
        assert client.send("q", 0) < client.send("q", 0, key="k", dedupe=name)


def test_a_delayed_message_comes_when_due_and_holds_up_nothing(sql):
    client = sql.client
    client.send("q", 1, delay=3600)
    client.send_batch("q", [2], delay=0.1)
    client.send("q", 3, deliver_at=datetime.now(UTC) + timedelta(seconds=0.1))
    due = {message.id: message.available_at for message in client.peek("q")}
    for expected in (2, 3):
        [message] = wait_for(lambda: sql.rows("select * from trunkline.receive('q', 1, '1h')"))
        assert message.id == expected
        assert message.leased_until - timedelta(hours=1) >= due[expected]
    assert client.receive("q") == []


def test_a_time_in_the_past_means_now(sql):
    assert sql.client.receive("q") == []
    sql.client.send("q", 1, deliver_at=datetime(2001, 1, 1, tzinfo=UTC))
    sql.client.send("q", 2, deliver_at=datetime(2001, 1, 1, tzinfo=UTC), key="k")
    assert ids(sql.client.receive("q", 9)) == [1, 2]


def test_a_delay_counts_from_the_send_and_not_from_the_transactions_start(sql):
    before = sql.begin().value("select clock_timestamp()")
    sql.client.send("q", 1, delay=60)
    assert sql.client.peek("q")[0].available_at >= before + timedelta(seconds=60)


def test_deadlines_hold_across_a_daylight_saving_change(sql):
    """The zone is made up, so that its clocks change within the next week."""
    day = datetime.now(UTC).timetuple().tm_yday
    sql.run(f"set time zone 'STD0DST,J{(day + 3) % 365 + 1},J{(day + 100) % 365 + 1}'")
    week = "7 * 86400"
    assert sql.value(f"select extract(epoch from now() + '7 days' - now()) <> {week}")
    sql.run("select trunkline.send('q', '1', delay => '7 days', ttl => '7 days')")
    sql.run("select trunkline.send_batch('q', '{2,3,4}')")
    sql.run("select trunkline.retry('q', id, receipt, '7 days') from trunkline.receive('q')")
    sql.run("select trunkline.extend('q', id, receipt, '7 days') from trunkline.receive('q')")
    sql.run("select trunkline.receive('q', lease => '7 days')")
    errors = sql.column(f"""
        select extract(epoch from deadline - sent_at) - {week}
        from trunkline.peek('q'), unnest(array[available_at, expires_at]) deadline
        where deadline is not null
    """)
    assert len(errors) == 5
    assert all(0 <= error < 600 for error in errors)
