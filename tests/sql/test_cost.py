"""The buffers that a call touches do not grow with what else is in the queue, or was.

Each test plans on empty, analysed tables with autovacuum off, builds a condition up to a small
size and then to a large one, and compares the mean cost of every call.
"""

import itertools
from collections import defaultdict
from statistics import mean

import pytest

from tests.sql.clock import Clock

SMALL, LARGE = 2_000, 20_000
BODY = "x" * 100
DAY = 86_400


class Load:
    """Puts work through the queue `q` on one connection, and meters it."""

    def __init__(self, sql, keys=0):
        self.sql, self.client, self.clock = sql, sql.client, Clock(sql)
        self.keys = (f"key {n % keys}" for n in itertools.count()) if keys else None
        self.numbers = itertools.count()
        relations = sql.rows(
            "select oid, oid::regclass::text as name, relkind from pg_class "
            "where relnamespace = 'trunkline'::regnamespace and relkind in ('r', 'i')"
        )
        self.relations = [relation.oid for relation in relations]
        for table in (relation.name for relation in relations if relation.relkind == "r"):
            sql.run(f"alter table {table} set (autovacuum_enabled = off); analyze {table}")
        self.measure(rounds=1)

    def send(self, count, queue="q", **options):
        for start in range(0, count, 10_000):
            size = min(10_000, count - start)
            keys = self.keys and list(itertools.islice(self.keys, size))
            self.client.send_batch(queue, [BODY] * size, keys=keys, **options)

    def receive(self, count, **options):
        self.clock.advance(20)
        return self.client.receive("q", count, per_key=count, **options)

    def churn(self, count):
        for _ in range(count // 500):
            self.send(500)
            self.client.ack_batch(self.receive(500))

    def buffers(self):
        return self.sql.value(
            "select sum(pg_stat_get_xact_blocks_fetched(r))::bigint from unnest(%s::oid[]) r",
            self.relations,
        )

    def metered(self, name, call, *arguments, **options):
        self.clock.advance(3)
        with self.sql.connection.transaction():
            before = self.buffers()
            result = call(*arguments, **options)
            self.costs[name].append(self.buffers() - before)
        assert result not in ([], False), f"{name} had nothing to do"
        return result

    def round(self):
        client, metered = self.client, self.metered

        def receive(count):
            self.send(count)
            return metered(f"receive {count}", client.receive, "q", count)

        sent = metered("send", client.send, "q", BODY, key=self.keys and next(self.keys))
        metered("explain", client.explain, "q", sent)
        [message] = metered("receive 1", client.receive, "q")
        metered("extend", client.extend, message)
        metered("retry", client.retry, message, delay=0)
        metered("ack retried", client.ack, *metered("receive retried", client.receive, "q"))
        metered("ack", client.ack, *receive(1))
        metered("ack_batch dense", client.ack_batch, receive(10))
        metered("ack_batch scattered", client.ack_batch, receive(10)[::-1])

        held = receive(10)
        self.send(10)
        exchange = "select id, receipt from trunkline.exchange('q', %s, %s, 10)"
        rows = metered(
            "exchange", self.sql.rows, exchange, [m.id for m in held], [m.receipt for m in held]
        )
        self.sql.run("select trunkline.ack_batch('q', %s, %s)", *map(list, zip(*rows, strict=True)))
        metered("prepare_wait", self.sql.run, "select trunkline.prepare_wait('{q}')")

    def measure(self, rounds=5):
        # The first round pays once for what the setup left, such as dead entries to mark.
        for count in (1, rounds):
            self.costs = defaultdict(list)
            for _ in range(count):
                self.round()
        return {name: mean(costs) for name, costs in self.costs.items()}

    def measure_look(self, name):
        look = getattr(self.client, name)
        look("q")
        self.costs = defaultdict(list)
        self.metered(name, look, "q")
        return {name: self.costs[name][0]}

    def measure_stats(self):
        return self.measure_look("stats")


def assert_flat(grow, measure, small=SMALL, large=LARGE):
    grow(small)
    before = measure()
    grow(large - small)
    after = measure()
    grown = {
        name: (cost, after[name]) for name, cost in before.items() if after[name] > 1.5 * cost + 15
    }
    assert not grown, str(grown)


def nothing(load, count):
    pass


def delayed(load, count):
    load.send(count, delay=DAY)


def leased(load, count):
    load.send(count)
    for _ in range(count // 20):
        load.client.receive("q", 20, lease=DAY)
        load.clock.advance(1)


def one_long_lease(load, count):
    load.send(1)
    load.receive(1, lease=DAY)


def waiting(load, count):
    load.send(count)


def waiting_at_low_priority(load, count):
    load.send(count, priority=-1)


def dead_letters(load, count):
    load.send(count)
    for _ in range(count // 1000):
        load.client.reject_batch(load.receive(1000))


def queues(load, count):
    names = [f"queue {next(load.numbers)}" for _ in range(count // 20)]
    load.sql.run(
        "select trunkline.create_queue(n), trunkline.send(n, '1') from unnest(%s::text[]) n", names
    )


def backlog_of_another_queue(load, count):
    load.client.create_queue("other")
    load.send(count // 2, "other")
    load.send(count // 2, "other", key=None if load.keys else "key 0")


@pytest.mark.parametrize(
    "condition",
    [
        nothing,
        delayed,
        leased,
        one_long_lease,
        waiting,
        waiting_at_low_priority,
        dead_letters,
        queues,
        backlog_of_another_queue,
    ],
)
def test_cost_does_not_follow_what_is_stored(sql, condition):
    load = Load(sql)

    def grow(count):
        condition(load, count)
        load.churn(count)

    assert_flat(grow, load.measure)


def snapshot(other):
    other.begin("repeatable read").run("select 1")


def writer(other):
    other.begin().run("select pg_current_xact_id()")


def sender(other):
    other.begin().client.send("q", BODY)


def receiver(other, **options):
    other.client.send("q", BODY, **options)
    assert other.begin().client.receive("q")


def receiver_in_a_savepoint(other):
    other.client.send("q", BODY)
    other.begin().run("savepoint s")
    assert other.client.receive("q")


def receiver_of_a_key(other):
    receiver(other, key="held")


@pytest.mark.parametrize(
    "hold", [snapshot, writer, sender, receiver, receiver_in_a_savepoint, receiver_of_a_key]
)
def test_cost_does_not_follow_the_rows_that_an_open_transaction_pins(sql, connect, hold):
    load = Load(sql)
    hold(connect())
    assert_flat(load.churn, load.measure)


def test_cost_is_flat_for_consumers_that_ack_and_receive_in_one_transaction(sql, connect):
    load = Load(sql)
    snapshot(connect())
    consumers = itertools.cycle([connect().begin(), connect().begin()])
    held = defaultdict(list)

    def turn(count):
        """One consumer or the other always has a transaction open."""
        consumer = next(consumers)
        load.send(count)
        load.clock.advance(20)
        consumer.commit()
        load.sql = consumer.begin()
        before = load.buffers()
        consumer.client.ack_batch(held[consumer])
        held[consumer] = consumer.client.receive("q", count)
        assert len(held[consumer]) == count
        return load.buffers() - before

    assert_flat(
        lambda count: [turn(200) for _ in range(count // 200)],
        lambda: {"turn": mean(turn(200) for _ in range(8))},
    )


def test_cost_does_not_follow_the_retries_that_a_snapshot_pins(sql, connect):
    load = Load(sql)
    snapshot(connect())

    def grow(count):
        for _ in range(count // 1000):
            load.send(250)
            for _ in range(3):
                load.client.retry_batch(load.receive(250), delay=0)
            load.client.ack_batch(load.receive(250))

    assert_flat(grow, load.measure)


key_counts = pytest.mark.parametrize("keys", [1, 20, 10**6], ids=["hot", "few", "many"])


@key_counts
def test_keyed_cost_does_not_follow_the_backlog(sql, keys):
    load = Load(sql, keys)
    assert_flat(load.send, load.measure)


@pytest.mark.parametrize("interleave", [False, True])
def test_a_batch_of_runs_does_not_read_the_tails_that_it_leaves(sql, interleave):
    load = Load(sql, keys=100)
    costs = []
    for count in (400, 10_000):
        load.send(count)
        load.client.ack_batch(load.receive(200, interleave=interleave))
        with sql.connection.transaction():
            before = load.buffers()
            messages = load.receive(200, interleave=interleave)
            costs.append(load.buffers() - before)
        assert len(load.client.ack_batch(messages)) == 200
    assert costs[1] < 1.5 * costs[0]


@key_counts
@pytest.mark.parametrize("hold", [snapshot, writer, sender])
def test_keyed_cost_does_not_follow_the_rows_that_an_open_transaction_pins(
    sql, connect, keys, hold
):
    load = Load(sql, keys)
    hold(connect())
    assert_flat(load.churn, lambda: load.measure(rounds=10), small=1000, large=8000)


@pytest.mark.parametrize("options", [{}, {"replace": True}], ids=["plain", "replacing"])
def test_cost_does_not_follow_the_uses_of_a_dedupe_key_that_a_snapshot_pins(sql, connect, options):
    load = Load(sql)
    snapshot(connect())

    def use(count):
        load.costs = defaultdict(list)
        for _ in range(count):
            for name in ("send", "twin"):
                load.metered(name, load.client.send, "q", BODY, dedupe="d", **options)
            load.metered("pop", load.client.pop, "q")
        return {name: mean(costs) for name, costs in load.costs.items()}

    assert_flat(use, lambda: use(20), small=60, large=400)


@pytest.mark.parametrize("condition", [delayed, waiting, queues, backlog_of_another_queue])
def test_peek_costs_a_page(sql, condition):
    load = Load(sql)
    load.send(100)
    assert_flat(lambda count: condition(load, count), lambda: load.measure_look("peek"))


@pytest.mark.parametrize("condition", [delayed, waiting, leased, dead_letters])
def test_stats_cost_is_bounded_once_it_estimates(sql, condition):
    load = Load(sql)
    assert_flat(lambda count: condition(load, count), load.measure_stats, 16_000, 40_000)


@pytest.mark.parametrize("hold", [snapshot, sender])
@pytest.mark.parametrize("keys", [0, 20], ids=["express", "keyed"])
def test_looking_does_not_follow_the_rows_that_an_open_transaction_pins(sql, connect, keys, hold):
    load = Load(sql, keys)
    hold(connect())

    def grow(count):
        load.client.send("q", BODY, delay=DAY)
        load.churn(count)
        load.clock.advance(10_000)
        load.receive(1)
        load.client.upkeep()

    def look():
        return load.measure_look("peek") | load.measure_stats()

    assert_flat(grow, look, small=1000, large=8000)
