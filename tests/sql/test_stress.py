"""Senders and receivers on real threads, with late commits, rollbacks and lapsing leases."""

import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.support import wait_for

SENDERS, RECEIVERS, TRANSACTIONS = 3, 4, 120


def send(sql, seed, keyed):
    """Returns the key of each message that it committed, by id. No other sender uses its keys."""
    rng, sent = random.Random(seed), {}
    for _ in range(TRANSACTIONS):
        sql.begin()
        size = rng.choice([1, 1, 3, 10] if keyed else [1, 5, 150])
        keys = [f"{seed} {rng.randrange(4)}" if keyed else None for _ in range(size)]
        options = {"keys": keys, "delay": rng.choice([0, 0, 0, 0.01])} if keyed else {}
        ids = sql.client.send_batch("q", [0] * size, **options)
        sql.run("select pg_sleep(%s)", rng.choice([0, 0, 0.003, 0.03]))
        if rng.random() < 0.1:
            sql.rollback()
        else:
            sql.commit()
            sent.update(zip(ids, keys, strict=True))
    return sent


def consume(sql, seed, stop):
    """Records each committed delivery and settling in the transaction that made it."""
    rng = random.Random(seed)
    receive = """
        with got as (select * from trunkline.receive('q', %s, %s::interval, per_key => %s))
        insert into delivery select id, receipt, attempt, key, %s, clock_timestamp(), leased_until
        from got returning id, receipt"""
    settle = """
        insert into settling
        select id, h.receipt, %(outcome)s, statement_timestamp()
        from trunkline.settle('q', %(ids)s, %(receipts)s, %(outcomes)s) s (id)
        join unnest(%(ids)s::bigint[], %(receipts)s::bigint[]) h (id, receipt) using (id)"""
    held = []
    while not stop.is_set():
        sql.begin()
        outcome = rng.choice(["ack"] * 8 + ["retry", "release", None])
        if held and outcome:
            ids, receipts = map(list, zip(*held, strict=True))
            outcomes = {"outcome": outcome, "outcomes": [outcome] * len(ids)}
            sql.connection.execute(settle, {"ids": ids, "receipts": receipts, **outcomes})
        if rng.random() < 0.5:
            sql.commit()
            sql.begin()
        size, per_key = rng.choice([1, 10, 100]), rng.choice([1, 1, 4])
        held = sql.rows(receive, size, rng.choice(["5 ms", "100 ms"]), per_key, rng.getrandbits(60))
        sql.run("select pg_sleep(%s)", rng.choice([0, 0, 0, 0.02]))
        if rng.random() < 0.1:
            sql.rollback()
            held = []
        else:
            sql.commit()


@pytest.mark.parametrize("keyed", [False, True], ids=["express", "keyed"])
def test_every_message_is_acknowledged_once_and_in_turn(sql, connect, keyed):
    sql.client.configure_queue("q", max_attempts=1000, backoff=0.001, max_backoff=0.01)
    sql.run("""
        create table delivery (id bigint, receipt bigint, attempt integer, key text, call bigint,
                               at timestamptz, until timestamptz, primary key (id, receipt));
        create table settling (id bigint, receipt bigint, outcome text, at timestamptz,
                               primary key (id, receipt))""")
    stop, sent = threading.Event(), {}
    with ThreadPoolExecutor(SENDERS + RECEIVERS) as pool:
        receivers = [pool.submit(consume, connect(), n, stop) for n in range(RECEIVERS)]
        try:
            for sender in [pool.submit(send, connect(), n, keyed) for n in range(SENDERS)]:
                sent |= sender.result()
            empty = "select count(*) = 0 from trunkline.message"
            wait_for(lambda: any(r.done() for r in receivers) or sql.value(empty), timeout=30)
        finally:
            stop.set()
            for receiver in receivers:
                receiver.result()

    assert sql.column("select id from settling where outcome = 'ack' order by id") == sorted(sent)

    history = sql.rows("""
        select d.*, s.outcome, s.at as settled, least(d.until, s.at) as ended
        from delivery d left join settling s using (id, receipt) order by d.at, d.id""")
    by_message, by_key = defaultdict(list), defaultdict(list)
    for delivery in history:
        by_message[delivery.id].append(delivery)
        if keyed:
            by_key[delivery.key].append(delivery)

    for deliveries in by_message.values():
        assert deliveries[-1].outcome == "ack", "delivered after its ack"
        for earlier, later in pairwise(deliveries):
            assert earlier.ended <= later.at, "two leases on one message"
            assert later.attempt == earlier.attempt + (earlier.outcome != "release")

    for deliveries in by_key.values():
        for earlier, later in pairwise(deliveries):
            assert earlier.call == later.call or earlier.ended <= later.at, "two holders of one key"
        for first, second in pairwise(sorted({d.id for d in deliveries})):
            calls, acked = {d.call for d in by_message[first]}, by_message[first][-1].settled
            for delivery in by_message[second]:
                assert delivery.call in calls or acked <= delivery.at, "delivered out of turn"
