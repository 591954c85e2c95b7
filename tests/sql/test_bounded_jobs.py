"""Calls are bounded in bytes as well as rows, and those whose job is a whole queue are linear."""

import base64
import random

import pytest

from tests.sql.clock import HOUR
from tests.sql.piles import Rig, assert_flat

# One does not compress at all. The other does, but counts at its full size.
NOISE = base64.b64encode(random.Random(0).randbytes(75_000)).decode()
BODIES = {"noise": NOISE, "compressible": NOISE[:2500] * 40}
FIT = 5  # how many of them the scaled budgets allow
COUNTS = (20, 200)


@pytest.fixture
def rig(sql, connect):
    return Rig(sql, connect)


@pytest.fixture(params=BODIES)
def body(request, rig):
    room = FIT * len(NOISE) + 1000
    rig.scale(byte_budget=room, result_bytes=room)
    return BODIES[request.param]


def count(rig, table):
    return rig.sql.value(f"select count(*) from trunkline.{table}")


def upkeep(rig, task):
    [row] = rig.sql.rows("select done, more from trunkline.upkeep() where task = %s", task)
    return row


@pytest.mark.parametrize("forwarding", [False, True], ids=["kept", "forwarded"])
def test_burial_copies_a_budget_of_bytes(rig, body, forwarding):
    rig.client.create_queue("letters")

    def scene(size):
        rig.client.configure_queue("q", dead_letter_queue="letters" if forwarding else None)
        rig.client.send_batch("q", [body] * size, ttl=0)
        rig.client.send("q", "unrelated")
        costs = {}
        assert upkeep(rig, "expired messages") == (FIT, True)
        for n, call in enumerate(("receive", "pop"), 2):
            costs[call], _ = rig.meter(f"select from trunkline.{call}('q')")
            assert len(rig.client.peek("q", after_id=size - 1)) == 2
            assert rig.client.stats("q", exact=True).ready == size + 1 - n * FIT
            assert rig.cut_short()
        while not (messages := rig.client.receive("q")):
            assert rig.cut_short()
        assert [message.body for message in messages] == ["unrelated"]
        assert not rig.cut_short()
        return costs

    assert_flat(*rig.at_each(COUNTS, scene))


@pytest.mark.parametrize("options", [{}, {"priority": 1}, {"key": "k"}], ids=str)
def test_a_receive_or_a_page_returns_a_budget_of_bytes(rig, body, options):
    def scene(size):
        costs = {}

        def take(name, call):
            costs[name], rows = rig.meter(f"select id, length(body::text) from trunkline.{call}")
            assert len(rows) == FIT, name

        rig.client.send_batch("q", [body] * size, **options)
        take("peek", "peek('q', 0, 10)")
        if "key" not in options:
            take("pop", "pop('q', 10)")
        take("receive", "receive('q', 10, per_key => 10, lease => '0')")
        assert not rig.cut_short()
        rig.client.reject_batch(rig.client.receive("q", 10, per_key=10))
        rig.client.reject_batch(rig.client.receive("q", 10, per_key=10))
        take("dead_letters", "dead_letters('q', 0, 1000)")
        rig.client.redrive("q")
        rig.sql.run(
            "select trunkline.cancel_batch('q', array_agg(id), true) from trunkline.message"
        )
        take("archived", "archived('q', 0, 1000)")
        assert rig.sql.value("select replayed from trunkline.replay('q')") == FIT
        return costs

    assert_flat(*rig.at_each(COUNTS, scene))


def test_schedules_send_a_budget_of_bytes(rig, body):
    rig.client.schedule("s", "q", "* * * * *", body, missed="all")
    rig.clock.advance(HOUR)
    rounds = []
    while not rounds or rounds[-1][1]:
        rounds.append(upkeep(rig, "scheduled messages"))
        assert count(rig, "message") == sum(sent for sent, _ in rounds)
    assert max(sent for sent, _ in rounds) == FIT + 1
    assert count(rig, "message") == 60


def test_retention_deletes_a_budget_of_bytes(rig):
    rig.scale(byte_budget=len(NOISE))
    rig.client.send_batch("q", [NOISE] * 30)
    rig.sql.run("select trunkline.cancel_batch('q', array_agg(id), true) from trunkline.message")
    rig.configure("retention => '1 minute'")
    rig.clock.advance(HOUR)
    assert upkeep(rig, "trimmed archive") == (8, True)
    assert count(rig, "archive") == 22


def test_a_timeout_in_upkeep_keeps_what_the_earlier_tasks_did(rig):
    rig.client.schedule("s", "q", "* * * * *", "tick")
    rig.client.send("q", "expired", ttl=0)
    rig.clock.advance(HOUR)
    rig.sql.run("""
        create function public.stall() returns trigger language plpgsql as
            'begin perform pg_sleep(600); end';
        create trigger stall before insert on trunkline.dead_letter execute function public.stall();
        set statement_timeout = '2s'""")
    tasks = {
        row.task: (row.done, row.more) for row in rig.sql.rows("select * from trunkline.upkeep()")
    }
    rig.sql.run("reset statement_timeout")
    assert tasks["scheduled messages"] == (1, False)
    assert tasks["expired messages"] == (0, True)
    assert [message.body for message in rig.client.peek("q")] == ["expired", "tick"]


def for_each(cost, size):
    """Returns the cost of a thousand."""
    return 1000 * cost / size


@pytest.mark.parametrize("many_keys", [False, True], ids=["one key", "many keys"])
def test_purge_is_linear(rig, many_keys):
    """test_bounded.py also purges a million keys."""

    def scene(size):
        rig.sends(size, many_keys=many_keys, key="k")
        cost, rows = rig.meter("select trunkline.purge('q')")
        assert rows == [(size,)]
        return {"purge": for_each(cost, size)}

    assert_flat(*rig.at_each((10_000, 100_000), scene))


@pytest.mark.parametrize("call", ["redrive", "purge_dead_letters"])
def test_a_call_on_all_dead_letters_is_linear(rig, call):
    def scene(size):
        rig.letters(size)
        cost, rows = rig.meter(f"select trunkline.{call}('q')")
        assert rows == [(size,)]
        assert count(rig, "dead_letter") == 0
        return {call: for_each(cost, size)}

    assert_flat(*rig.at_each((10_000, 100_000), scene))


@pytest.mark.parametrize("many_keys", [False, True], ids=["one key", "many keys"])
def test_keyed_pops_in_one_transaction_are_linear(rig, many_keys):
    def scene(size):
        rig.sends(size, many_keys=many_keys, key="k")
        pops = 0
        with rig.sql.connection.transaction():
            before = rig.buffers()
            while pops < size:
                rig.clock.advance(1)
                popped = len(rig.client.pop("q"))
                assert popped or rig.cut_short()
                pops += popped
            return {"pop": for_each(rig.buffers() - before, size)}

    assert_flat(*rig.at_each((120, 1200), scene))
