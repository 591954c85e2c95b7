"""Single calls do not deadlock, break a limit or fail each other, however they overlap.

Each race is staged: a third transaction holds a lock until the calls wait where they should.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support import ids, refused, wait_for
from trunkline import schema


@pytest.fixture
def start(sql):
    """Starts a query on a connection, and returns its future once it has ended or waits."""
    with ThreadPoolExecutor(4) as pool:

        def started(session, query, params=None):
            future = pool.submit(lambda: session.connection.execute(query, params).fetchall())
            blocked = "select pg_blocking_pids(%s) <> '{}'"
            wait_for(lambda: future.done() or sql.value(blocked, session.pid))
            return future

        yield started
        sql.run("""select pg_cancel_backend(pid) from pg_stat_activity
                   where datname = current_database() and usename = user
                     and pid <> pg_backend_pid()""")


@pytest.fixture
def pgmq(sql, dsn):
    schema.install(dsn, pgmq=True)
    sql.run("select pgmq.create('q')")


def outcome(future):
    """Returns the SQLSTATE that a call ended with, or ok."""
    try:
        future.result(30)
    except psycopg.Error as error:
        return error.sqlstate
    return "ok"


IDS = "'q', %(ids)s::bigint[]"
HELD = f"{IDS}, %(receipts)s::bigint[]"
ON_MESSAGES = [
    f"trunkline.ack_batch({HELD})",
    f"trunkline.retry_batch({HELD})",
    f"trunkline.settle({HELD}, '{{ack,retry,reject,ack,ack}}')",
    f"trunkline.settle({HELD}, '{{release,ack,ack,retry,reject}}')",
    f"trunkline.extend_batch({HELD})",
    f"trunkline.cancel_batch({IDS})",
    "trunkline.purge('q')",
    f"pgmq.delete({IDS})",
    f"pgmq.archive({IDS})",
    f"pgmq.set_vt({IDS}, 60)",
]
ORDERS = [(0, 1, 2, 3, 4), (4, 3, 2, 1, 0), (0, 3, 2, 1, 4)]
LANES = {
    "express": [{}] * 5,
    "timed": [{"priority": 1}] * 5,
    "timed first": [{"priority": 1}, {"key": "a"}, {}, {}, {}],
    "alternating": [{}, {"key": "a"}, {"ttl": 600}, {}, {"dedupe": "d"}],
}


def arrays(messages, order):
    chosen = [messages[n] for n in order]
    return {"ids": ids(chosen), "receipts": [message.receipt for message in chosen]}


def lease_five(sql, lanes, **options):
    sql.client.purge("q")
    sql.client.purge_dead_letters("q")
    for sent in lanes:
        sql.client.send("q", 0, **sent)
    return sorted(sql.client.receive("q", 5, **options), key=lambda message: message.id)


def free_ids(sql, table):
    return sql.column(f"select id from trunkline.{table} order by id for update skip locked")


@pytest.mark.usefixtures("pgmq")
@pytest.mark.parametrize("lanes", LANES.values(), ids=LANES)
def test_every_call_locks_messages_in_id_order(sql, connect, start, lanes):
    """While it waits for one it holds all before that and none after, so no two can deadlock."""
    holder, caller = connect(), connect()
    for call, order, held in itertools.product(ON_MESSAGES, ORDERS, (1, 3)):
        messages = lease_five(sql, lanes)
        holder.begin().run("select trunkline.hold('q', %s, %s)", *key_of(messages[held]))
        running = start(caller, f"select {call}", arrays(messages, order))
        free = free_ids(sql, "message")
        holder.commit()
        assert outcome(running) == "ok"
        assert free == ids(messages[held + 1 :]), (call, order)


def key_of(message):
    return message.id, message.receipt


@pytest.mark.usefixtures("pgmq")
@pytest.mark.parametrize("lanes", ["express", "alternating"])
def test_no_two_calls_deadlock_though_messages_change_lanes_meanwhile(sql, connect, start, lanes):
    holder, one, other = connect(), connect(), connect()
    for n, (first, second) in enumerate(itertools.product(ON_MESSAGES, repeat=2)):
        messages = lease_five(sql, LANES[lanes])
        assert len(holder.begin().client.extend_batch(messages[2:4])) == 2
        races = [
            start(one, f"select {first}", arrays(messages, ORDERS[n % 3])),
            start(other, f"select {second}", arrays(messages, ORDERS[(n + 1) % 3])),
        ]
        assert not any(race.done() for race in races)
        holder.commit()
        assert [outcome(race) for race in races] == ["ok", "ok"], (first, second)


ON_LETTERS = [
    "trunkline.redrive('q')",
    f"trunkline.redrive({IDS})",
    "trunkline.purge_dead_letters('q')",
    f"trunkline.purge_dead_letters({IDS})",
    f"trunkline.ack_batch({HELD})",
]


def test_no_two_calls_on_dead_letters_deadlock(sql, connect, start):
    holder, one, other = connect(), connect(), connect()
    sql.client.configure_queue("q", max_attempts=1)
    for n, (first, second) in enumerate(itertools.product(ON_LETTERS, repeat=2)):
        messages = lease_five(sql, LANES["alternating"], lease=0)
        assert sql.client.receive("q", 5) == []
        holder.begin().run(
            "select from trunkline.dead_letter where id = %s for update", messages[2].id
        )
        races = [
            start(one, f"select {first}", arrays(messages, ORDERS[1 + n % 2])),
            start(other, f"select {second}", arrays(messages, ORDERS[n % 2])),
        ]
        free = free_ids(sql, "dead_letter")
        holder.commit()
        assert [outcome(race) for race in races] == ["ok", "ok"], (first, second)
        assert free == ids(messages[3:]), (first, second)


def test_a_late_ack_and_a_redrive_do_not_deadlock_over_the_living_and_the_dead(sql, connect, start):
    holder, one, other = connect(), connect(), connect()
    sql.client.configure_queue("q", max_attempts=1)
    for first, second in itertools.permutations([*ON_LETTERS[1::3], *ON_MESSAGES[2:7]], 2):
        messages = lease_five(sql, LANES["alternating"], lease=0)
        sql.client.extend_batch(messages[::2], lease=60)
        assert sql.client.receive("q", 5) == []
        holder.begin().run("select trunkline.hold('q', %s, %s)", *key_of(messages[2]))
        holder.run("select from trunkline.dead_letter where id = %s for update", messages[3].id)
        races = [
            start(one, f"select {first}", arrays(messages, ORDERS[1])),
            start(other, f"select {second}", arrays(messages, ORDERS[0])),
        ]
        holder.commit()
        assert [outcome(race) for race in races] == ["ok", "ok"], (first, second)


# Each call that may meet the drop of `q`, with how it ends if the drop is first.
AGAINST_A_DROP = {
    "select trunkline.send('q', '0')": "TL001",
    "select trunkline.send('q', '0', key => 'k', dedupe => 'e', ttl => '1h')": "TL001",
    "select trunkline.send_batch('q', '{1,2}')": "TL001",
    "select trunkline.receive('q', 5)": "TL001",
    "select trunkline.pop('q')": "TL001",
    f"select trunkline.ack_batch({HELD})": "TL001",
    f"select trunkline.reject_batch({HELD})": "TL001",
    "select trunkline.publish('news', '0')": "ok",
    "select trunkline.prepare_wait('{source,q}')": "TL001",
    "select trunkline.heartbeat('w', '{source,q}', '{1,1}')": "ok",
    "select trunkline.upkeep()": "ok",
    "select trunkline.overview()": "ok",
    "select trunkline.reject('source', id, receipt) from trunkline.receive('source')": "ok",
    "select pgmq.send('q', '0')": "42P01",
    "select pgmq.read('q', 30, 1)": "42P01",
    "select * from pgmq.q_q": "42P01",
    "insert into pgmq.q_q (vt, message) values (now(), '0') returning 1": "42P01",
    "update pgmq.q_q set read_ct = 2 returning 1": "42P01",
    "delete from pgmq.q_q returning 1": "42P01",
    "delete from pgmq.a_q returning 1": "42P01",
}
DROP = "select trunkline.drop_queue('q')"


def furnish(sql):
    """Makes `q` afresh, with rows in many tables. Returns the arrays of its leased messages."""
    client = sql.client
    sql.run("select pgmq.create('q')")
    client.configure_queue("q", rate_limit=1000, archive=True)
    client.create_queue("source", dead_letter_queue="q")
    client.send("source", 0)
    sql.run("select trunkline.bind(q, 'news') from unnest('{q,source}'::text[]) q")
    client.send_batch("q", range(8), keys=list("abcdefga"), dedupes=list("abcdwxyz"))
    first, second, *held = client.receive("q", 4)
    client.ack(first)
    client.reject(second)
    client.send("q", 0, ttl=0)
    return arrays(held, (0, 1))


def leftovers(sql):
    """Returns the tables that have rows of a queue that is gone, and the relations of one."""
    tables = sql.column("""
        select c.oid::regclass::text from pg_class c join pg_attribute a on a.attrelid = c.oid
        where c.relnamespace = 'trunkline'::regnamespace and c.relkind = 'r'
          and a.attname = 'queue_id'""")
    assert len(tables) > 10
    queues = sql.column("select id from trunkline.queue")
    orphans = "select count(*) > 0 from {} where queue_id <> all(%s::integer[])"
    return [table for table in tables if sql.value(orphans.format(table), queues)] + sql.column("""
        select relname from pg_class where relname ~ '^([qa]_q|(ids|wakeup)_[0-9]+)$'
          and not exists (select from trunkline.queue q where oid in (q.ids, q.wakeup))""")


@pytest.mark.usefixtures("pgmq")
def test_a_call_that_waits_for_a_drop_finds_no_queue(sql, connect, start):
    dropper, caller = connect(), connect()
    for call, expected in AGAINST_A_DROP.items():
        held = furnish(sql)
        assert dropper.begin().value(DROP)
        running = start(caller, call, held)
        dropper.commit()
        assert (outcome(running), leftovers(sql)) == (expected, []), call


@pytest.mark.usefixtures("pgmq")
def test_a_drop_that_waits_for_a_call_leaves_nothing_behind(sql, connect, start):
    """The transaction goes on to every other call, and so takes its locks in many orders."""
    dropper, caller = connect(), connect()
    for call in AGAINST_A_DROP:
        held = furnish(sql)
        caller.begin().connection.execute(call, held)
        drop = start(dropper, DROP)
        if not drop.done():
            for later in AGAINST_A_DROP:
                caller.connection.execute(later, held)
        caller.commit()
        assert (drop.result(30), leftovers(sql)) == ([(True,)], []), call


@pytest.mark.usefixtures("pgmq")
def test_a_call_that_queues_behind_a_waiting_drop_does_not_deadlock(sql, connect, start):
    """The call may hold a view or a row that the drop needs. The drop then lets it go first."""
    sender, dropper, caller = connect(), connect(), connect()
    for call, expected in AGAINST_A_DROP.items():
        held = furnish(sql)
        sender.begin().client.send("q", 0)
        drop = start(dropper, DROP)
        running = start(caller, call, held)
        sender.commit()
        assert outcome(running) in ("ok", expected), call
        assert (drop.result(30), leftovers(sql)) == ([(True,)], []), call


@pytest.mark.usefixtures("pgmq")
@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_upkeep_removes_what_a_drop_could_not_see(sql, connect, start, isolation):
    sender, dropper = connect(), connect()
    furnish(sql)
    sender.begin().client.send_batch("q", range(300), ttl=0, dedupes=[str(n) for n in range(300)])
    drop = start(dropper.begin(isolation), DROP)
    sender.commit()
    assert drop.result(30) == [(True,)]
    dropper.commit()
    assert leftovers(sql)

    sql.client.create_queue("other")
    sql.client.send("other", 0, ttl=0)
    wait_for(lambda: not any(sql.column("select more from trunkline.upkeep(100)")))
    assert leftovers(sql) == []
    assert len(sql.client.dead_letters("other")) == 1


@pytest.mark.parametrize("limit", [{"rate_limit": 5, "rate_period": 3600}, {"max_leased": 5}])
@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_a_snapshot_from_before_the_first_claim_cannot_pass_a_limit(sql, connect, isolation, limit):
    sql.client.configure_queue("q", **limit)
    sql.client.send_batch("q", range(5))
    old = connect().begin(isolation)
    assert old.client.peek("q")
    sql.client.send_batch("q", range(5), priority=1)
    assert len(sql.client.receive("q", 10)) == 5
    with refused("40001"):
        old.run("select trunkline.receive('q', 10)")


@pytest.mark.parametrize("options", [{}, {"archive": True}, {"max_leased": 50}], ids=str)
def test_serializable_keyed_acks_do_not_fail_each_other(sql, connect, options):
    sql.client.configure_queue("q", **options)
    sessions = [connect() for _ in range(8)]
    sql.client.send_batch("q", range(160), keys=[f"key {n % 8}" for n in range(160)])
    for turn in range(20):
        messages = sql.client.receive("q", 8)
        assert [message.body for message in messages] == list(range(8 * turn, 8 * turn + 8))
        for session, message in zip(sessions, messages, strict=True):
            session.begin("serializable")
            assert session.value("select trunkline.hold('q', %s, %s)", *key_of(message))
        for session, message in zip(sessions, messages, strict=True):
            assert session.value("select trunkline.ack('q', %s, %s)", *key_of(message))
        for session in sessions:
            session.commit()
    assert sql.client.peek("q") == []


def bind_queues(sql, topic, first, last):
    for low in range(first, last + 1, 250):
        sql.run(
            "select trunkline.create_queue('q' || n), trunkline.bind('q' || n, %s) "
            "from generate_series(%s::integer, %s) n",
            topic,
            low,
            min(low + 249, last),
        )


PUBLISH = "select count(*) from trunkline.publish(%s, '0')"


def test_wide_publishes_fit_the_default_lock_table_or_say_why_not(sql, connect):
    assert sql.value("show max_locks_per_transaction") == "64"
    bind_queues(sql, "#", 1, 1000)
    bind_queues(sql, "wide", 1001, 7500)
    assert sql.value(PUBLISH, "wide") == 7500

    publishers = [connect() for _ in range(20)]
    for publisher in publishers:
        assert publisher.begin().value(PUBLISH, "narrow") == 1000
    for publisher in publishers:
        publisher.commit()

    with refused("TL005", "max_locks_per_transaction"):
        for publisher in publishers:
            publisher.begin().value(PUBLISH, "wide")
    for publisher in publishers:
        publisher.rollback()
    assert sql.value("select count(*) from trunkline.message") == 7500 + 20 * 1000
