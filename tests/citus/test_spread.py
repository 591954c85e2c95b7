import asyncio
import random
from collections import defaultdict

import pytest

from tests.support import ids, refused, wait_for
from trunkline import Worker, schema


@pytest.fixture(autouse=True)
def spread(sql):
    assert sql.value("select trunkline.spread_queue('q', 3)")


def drain(sql, queue="q"):
    received = []
    while messages := sql.client.receive(queue, 1000):
        received += messages
    return received


def test_the_parts_are_on_several_shards_and_nodes(sql, shards):
    parts = shards.of("q")
    assert len({part.shardid for part in parts}) == 3
    assert len({part.nodeport for part in parts}) > 1
    assert not sql.value("select trunkline.spread_queue('q', 3)")
    assert sql.column("select name from trunkline.list_queues()") == ["q"]


def test_each_key_keeps_its_order_across_a_move(sql, shards):
    rng = random.Random(1)
    sent, handled = defaultdict(list), defaultdict(list)
    for round in range(2):
        keys = [f"k{rng.randrange(12)}" for _ in range(60)]
        bodies = [f'"{round} {n}"' for n in range(60)]
        batch = "select trunkline.send_batch('q', %s::json[], keys => %s)"
        for key, id, body in zip(keys, sql.column(batch, bodies, keys), bodies, strict=True):
            sent[key].append((id, body.strip('"')))
        sent["k0"].append((sql.client.send("q", "single", key="k0"), "single"))
        shards.move(shards.of("q")[round].shardid)

    while messages := drain(sql):
        assert len({message.key for message in messages}) == len(messages)
        for message in messages:
            handled[message.key].append((message.id, message.body))
        assert sorted(sql.client.ack_batch(messages)) == sorted(ids(messages))
    assert handled == sent
    assert {id % 3 for messages in sent.values() for id, _ in messages} == {0, 1, 2}


def test_counts_pages_and_dead_letters_cover_every_part(sql):
    sent = sorted(sql.client.send("q", n) for n in range(40))
    assert sql.rows("select ready, sent from trunkline.stats('q')") == [(40, 40)]
    assert sql.rows("select ready, sent from trunkline.overview()") == [(40, 40)]
    assert sql.column("select id from trunkline.peek('q', %s, 9)", sent[4]) == sent[5:14]
    assert {sql.value("select state from trunkline.explain('q', %s)", id) for id in sent} == {
        "ready"
    }

    messages = drain(sql)
    sql.client.reject_batch(messages, error="no")
    assert sql.column("select id from trunkline.dead_letters('q')") == sent
    assert sql.rows("select cause, letters, examples from trunkline.dead_letter_causes('q')") == [
        ("no", 40, sent[:-6:-1])
    ]
    assert len(sql.rows("select * from trunkline.claim_dead_letter('{q}')")) == 1
    assert sql.value("select trunkline.redrive('q', %s::bigint[])", sent[:10]) == 10
    assert sql.value("select trunkline.redrive('q')") == 30
    assert sql.value("select trunkline.purge('q')") == 40


def test_a_dedupe_key_has_one_part(sql):
    first = [sql.client.send("q", 1, dedupe=f"d{n}") for n in range(12)]
    again = "select trunkline.send_batch('q', %s::json[], dedupes => %s)"
    assert sql.column(again, ["2"] * 12, [f"d{n}" for n in range(12)]) == first


def test_exchange_settles_on_each_part_and_reports_stale_receipts(sql):
    for n in range(30):
        sql.client.send("q", n)
    stale, *held = drain(sql)
    fresh = sql.client.send("q", "fresh")
    rows = sql.rows(
        "select id, attempt from trunkline.exchange('q', %s::bigint[], %s::bigint[])",
        ids([stale, *held]),
        [0, *(message.receipt for message in held)],
    )
    assert rows == [(stale.id, None), (fresh, 1)]
    assert sorted(sql.column("select id from trunkline.peek('q')")) == sorted([stale.id, fresh])


def test_options_topics_replay_and_upkeep_reach_every_part(sql):
    sql.run("select trunkline.create_queue('dead'), trunkline.bind('q', 'a.#')")
    sql.client.configure_queue("q", archive=True, dead_letter_queue="dead")
    for n in range(20):
        sql.client.publish("a.b", n)
    sql.client.pause("q")
    assert drain(sql) == []
    sql.client.resume("q")
    sql.client.ack_batch(drain(sql))
    assert sql.value("select replayed from trunkline.replay('q')") == 20
    assert sorted(message.body for message in drain(sql)) == list(range(20))
    for n in range(20):
        sql.client.send("q", n, ttl=0)
    sql.run("select trunkline.upkeep()")
    assert len(drain(sql, "dead")) == 20


def test_a_worker_empties_every_part(dsn, sql):
    sent = {sql.client.send("q", n) for n in range(60)}
    handled = []
    worker = Worker(dsn)

    @worker.handler("q")
    def handle(message):
        handled.append(message.id)
        if len(handled) == len(sent):
            worker.stop()

    asyncio.run(worker.run())
    assert set(handled) == sent
    wait_for(lambda: not sql.rows("select from trunkline.peek('q')"))


def test_a_guarded_exchange_reaches_every_part(sql):
    sent = {sql.client.send("q", n) for n in range(30)}
    exchange = "select * from trunkline.exchange_guarded('q', %s::bigint[], %s::bigint[], 4)"
    held, received = [], []
    while held := sql.rows(exchange, ids(held), [message.receipt for message in held]):
        received += ids(held)
    assert sorted(received) == sorted(sent)
    assert sql.client.peek("q") == []


def test_a_wait_ends_for_a_message_on_any_part(sql):
    wait = "select queue from trunkline.prepare_wait('{q}')"
    for key in map(str, range(8)):
        assert sql.column(wait) == []
        sql.client.send("q", 1, key=key)
        assert sql.column(wait) == ["q"]
        assert len(sql.client.pop("q")) == 1
        drain(sql)


def test_pgmq_can_use_it_but_for_groups(dsn, sql):
    schema.install(dsn, pgmq=True)
    sql.run("select pgmq.create('q')")
    sent = sorted(sql.value("select pgmq.send('q', to_jsonb(%s::integer))", n) for n in range(20))
    assert sorted(sql.column("select msg_id from pgmq.q_q")) == sent
    with refused("TL002", "spread .* groups"):
        sql.run("select pgmq.read_grouped('q', 30, 1)")
    read = []
    while more := sql.column("select msg_id from pgmq.read('q', 30, 99)"):
        read += more
    assert sorted(read) == sent
    assert sql.value("select pgmq.archive('q', %s::bigint)", sent[0])
    assert sorted(sql.column("select pgmq.delete('q', %s::bigint[])", sent)) == sent[1:]


def test_upkeep_removes_what_an_old_snapshot_hid_from_a_drop(sql, connect):
    dropper = connect().begin("repeatable read")
    assert dropper.client.peek("q") == []
    for n in range(20):
        sql.client.send("q", n)
    dropper.client.drop_queue("q")
    dropper.commit()
    assert sql.value("select count(*) from trunkline.message") == 20
    sql.client.upkeep()
    assert sql.value("select count(*) from trunkline.message") == 0


def test_dropping_it_leaves_nothing(sql):
    for n in range(20):
        sql.client.send("q", n)
    assert sql.value("select trunkline.drop_queue('q')")
    for table in ("message", "home", "part"):
        assert sql.value(f"select count(*) from trunkline.{table}") == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("configure_queue('q', max_leased => 5)", "spread .* max_leased"),
        ("configure_queue('q', rate_limit => 5)", "spread .* rate_limit"),
        ("send('q', '1', key => 'a', dedupe => 'b')", "spread .* different dedupe key"),
        ("spread_queue('q', 2)", "not spread"),
        ("spread_queue('q', 1000)", "from 2 to"),
        ("spread_queue('used', 2)", "has had no message"),
        ("ack_batch('q', '{1,2}', '{1}')", "receipts"),
        ("send_batch('q', '{1,2}', keys => '{a}')", "keys"),
    ],
)
def test_what_would_span_parts_is_refused(sql, call, cause):
    sql.run("select trunkline.create_queue('used'), trunkline.send('used', '1')")
    with refused("TL002", cause):
        sql.run(f"select trunkline.{call}")
