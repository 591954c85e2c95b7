"""Each fast path leaves the same rows, and returns the same, as the general one."""

import pytest

from tests.sql.clock import SECOND, Clock

ROWS = """
    select to_jsonb(m) - 'queue_id' {hidden} from trunkline.message m
    where queue_id = (select id from trunkline.queue where name = %s) order by id
"""
# The general path moves what it leases to a timed lane. Nothing outside the engine can tell.
PLACE = "- 'timed' - 'lane' - 'due'"


@pytest.fixture
def clock(sql):
    sql.client.create_queue("fast", archive=True)
    sql.client.create_queue("general", archive=True)
    return Clock(sql)


def same_rows(sql, hidden=""):
    fast, general = (sql.column(ROWS.format(hidden=hidden), q) for q in ("fast", "general"))
    assert fast == general
    return fast


@pytest.mark.parametrize(
    "options",
    [
        "priority => 0",
        """headers => '{"a": 1}'""",
        "key => 'k'",
        "priority => -2",
        "delay => '5 s'",
        "deliver_at => '2000-01-01'",
        "ttl => '1 s', delay => '5 s'",
        "key => 'k', priority => 1, ttl => '1 hour', deliver_at => '2200-01-01'",
    ],
)
def test_a_single_send(sql, clock, options):
    body = '{"spaced":  [1.0]}'
    sent = sql.value(f"select trunkline.send('fast', %s::json, {options})", body)
    # An array with a value for each message takes the general path.
    batch = (
        f"select trunkline.send_batch('general', array[%s::json], {options}, headers_each => %s)"
    )
    assert sql.value(batch, body, [None]) == sent
    assert len(same_rows(sql)) == 1


def test_a_batch_with_no_options(sql, clock):
    bodies = "array(select to_json(n) from generate_series(1, 50) n)"
    assert sql.column(f"select trunkline.send_batch('fast', {bodies})") == sql.column(
        f"select trunkline.send_batch('general', {bodies}, keys => %s::text[])", [None] * 50
    )
    assert len(same_rows(sql)) == 50


@pytest.mark.parametrize(
    "call",
    [
        "receive(%s)",
        "receive(%s, 7, '5 s', consumer => 'me')",
        "receive(%s, 150)",
        "receive(%s, 150, max_bytes => 100)",
        "exchange(%s, '{}', '{}', 3)",
        "pop(%s)",
        "pop(%s, 7)",
    ],
)
def test_a_claim_of_express_messages(sql, clock, call):
    # A limit takes the general path, though it is never reached.
    sql.client.configure_queue("general", rate_limit=1000000)
    for queue in ("fast", "general"):
        sql.client.send_batch(queue, range(400), headers={"a": 1})
    for _ in range(3):
        fast, general = (
            sql.column(f"select to_jsonb(d) from trunkline.{call} d", q)
            for q in ("fast", "general")
        )
        assert fast == general != []
        same_rows(sql, PLACE)
        clock.advance(3 * SECOND)
    assert sql.value("select bool_and(timed = 0) from trunkline.message where queue_id = 2") or (
        "5 s" in call
    )
    archived = "select to_jsonb(a) from trunkline.archived(%s) a"
    assert sql.column(archived, "fast") == sql.column(archived, "general")


@pytest.mark.parametrize(
    "chosen", [[3], [1, 2, 3], [1, 3, 4, 9], [9, 1, 4], [2, 2, 5], [4, 5, 6, 7], [5, 11, 12]]
)
def test_an_ack_of_express_messages(sql, clock, chosen):
    """Message 6 is no longer express, 7 has a stale receipt, 11 has none, and 12 is missing."""
    acked = []
    for queue in ("fast", "general"):
        sql.client.send_batch(queue, range(11))
        held = sql.client.receive(queue, 10)
        sql.client.extend(held[5])
        if queue == "general":
            sql.client.configure_queue(queue, max_leased=99)  # An ack must then wake its consumers.
        receipts = [held[0].receipt + (id == 7) for id in chosen]
        call = "ack(%s, %s::bigint, %s" if len(chosen) == 1 else "ack_batch(%s, %s::bigint[], %s"
        given = (chosen[0], receipts[0]) if len(chosen) == 1 else (chosen, receipts)
        acked.append(sql.column(f"select trunkline.{call}, archive => false)", queue, *given))
    assert acked[0] == acked[1] != []
    assert len(same_rows(sql)) == 11 - len(set(chosen) - {7, 11, 12})
