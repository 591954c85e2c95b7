"""Random statements for PGMQ, which steer clear of the differences in docs/pgmq.md.

Every duration is zero or a whole number of hours, so no result depends on the speed of the test.
"""

import json
import random
from typing import NamedTuple

from psycopg.sql import quote

QUEUES = ["one", "two", "Third-q.3"]
BAD_NAMES = ["missing", "it's", "a;b", "a--b", "a$", "x" * 48, None]
BODIES = [
    *({"kind": kind, "n": n} for kind in "ab" for n in (1, 2)),
    *({}, [1, 2], 0, False, None, "", "123", "é\\'\"", 10**400),
]
HEADERS = [
    *({"x-pgmq-group": group} for group in ("a", "a", "b", "b", 7, "", "é" * 600, None)),
    *({"trace": "t"}, {}, [1], None),
]
FILTERS = [{}, {"kind": "a"}, {"kind": "b", "n": 2}, {"none": 0}, [1], "123"]
# No pattern here has a # that can match no words of one of the keys.
PATTERNS = ["#", "*", "a.*", "*.b", "a.b", "a.*.c", "c.#", "#.z", "a*", "a.b#", "x-y_z", "*.*"]
KEYS = ["a", "ab", "a.b", "a.bc", "a.b.c", "b.b", "c.d", "c.d.z", "x-y_z", "A.B"]
BAD_WORDS = ["", None, ".a", "a.", "a..b", "a b", "é", "a.**", "##", "*#", "#*", "x" * 256]
GROUP = "coalesce(headers ->> 'x-pgmq-group', '_default_fifo_group')"


class Statement(NamedTuple):
    text: str
    ordered: bool = False
    """Whether PGMQ promises the order of its rows."""


def view(prefix, queue):
    return f'pgmq."{prefix}_{queue.lower()}"'


def text(value):
    return f"{quote(value)}::text"


def jsonb(value):
    return f"{quote(json.dumps(value))}::jsonb"


def array(items, kind):
    return f"array[{', '.join(map(str, items))}]::{kind}[]"


def call(function, *arguments, ordered=False):
    given = ", ".join(str(argument) for argument in arguments if argument is not None)
    return Statement(f"select * from pgmq.{function}({given})", ordered)


class Calls:
    """Each move yields statements. It may look at the facade's database, and changes nothing."""

    def __init__(self, seed, sql, grouped):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.sql = sql
        self.weights = {
            self.send: 10,
            self.send_batch: 8,
            self.read: 14,
            self.read_grouped: 14 if grouped else 0,
            self.settle: 12,
            self.set_vt: 8,
            self.write_queue: 10,
            self.write_archive: 5,
            self.look: 6,
            self.manage: 2,
            self.topics: 8,
            self.notify: 3,
            self.misname: 3,
        }

    def move(self):
        self.queue = self.random.choices(QUEUES, [8, 2, 1])[0]
        self.name = text(self.queue)
        self.live, self.archive = view("q", self.queue), view("a", self.queue)
        if self.sql.value("select to_regclass(%s)", self.live) is None:
            yield call(
                self.pick(["create", "create_unlogged", "create_non_partitioned"]), self.name
            )
        yield from self.random.choices(list(self.weights), list(self.weights.values()))[0]()

    def chance(self, probability):
        return self.random.random() < probability

    def maybe(self, argument):
        return argument if self.chance(0.5) else None

    def body(self):
        return "null::jsonb" if self.chance(0.03) else jsonb(self.pick(BODIES))

    def headers(self):
        return "null::jsonb" if self.chance(0.1) else jsonb(self.pick(HEADERS))

    def seconds(self):
        return self.pick([0, 0, 3600, 7200])

    def time(self):
        return f"now() + interval '{self.pick([-1, 0, 0, 1, 5])} hours'"

    def when(self):
        return self.pick([self.seconds, self.time])()

    def id(self, table=None):
        present = self.sql.column(f"select msg_id from {table or self.live} order by 1")
        if present and self.chance(0.85):
            return f"{self.pick(present)}::bigint"
        return f"({self.pick([0, -1, 1, 2, 2**63 - 1, -(2**63), 'null'])})::bigint"

    def ids(self, table=None):
        if self.chance(0.03):
            return "null::bigint[]"
        return array([self.id(table) for _ in range(self.random.randrange(5))], "bigint")

    def batch(self):
        size = self.pick([0, 1, 2, 3, 5, 8])
        headers = [self.headers() for _ in range(size + self.chance(0.05))]
        bodies = array([self.body() for _ in range(size)], "jsonb")
        return bodies, array(headers, "jsonb") if self.chance(0.8) else None, self.delay()

    def delay(self):
        return self.when() if self.chance(0.3) else None

    def send(self):
        yield call("send", self.name, self.body(), self.maybe(self.headers()), self.delay())

    def send_batch(self):
        yield call("send_batch", self.name, *self.batch(), ordered=True)

    def quantity(self):
        """Among messages that came back, a small batch goes by due time. Make that the id order."""
        due = self.sql.column(f"""
            select msg_id from {self.live} where vt <= now() and vt <> enqueued_at
            order by vt, msg_id""")
        if due != sorted(due):
            if self.chance(0.3):
                return 1000
            yield call("set_vt", self.name, array(due, "bigint"), 0)
        return self.pick([0, 1, 1, 2, 3, 5, 200])

    def take(self, function, quantity, conditional=None):
        """A poll that finds nothing lasts a second, so it is only made where it will not."""
        ordered = function == "read_grouped_rr"
        arguments = self.name, self.seconds(), quantity
        if self.chance(0.75):
            return call(function, *arguments, conditional, ordered=ordered)
        finds = quantity > 0 and self.sql.value(f"""
            select exists (
                select from (select distinct on ({GROUP}) * from {self.live}
                             order by {GROUP}, msg_id) heads
                where vt <= now() and (message @> {conditional or "null"} or {conditional is None})
            )""")
        return call(
            f"{function}_with_poll", *arguments, int(finds), 1, conditional, ordered=ordered
        )

    def read(self):
        quantity = yield from self.quantity()
        if self.chance(0.25):
            yield call("pop", self.name, quantity if quantity > 1 else self.maybe(quantity))
        else:
            yield self.take(
                "read", quantity, jsonb(self.pick(FILTERS)) if self.chance(0.3) else None
            )

    def read_grouped(self):
        # PGMQ steps over a hidden message whose group has a visible head.
        hidden = self.sql.column(f"""
            select msg_id from (
                select *, first_value(vt) over (partition by {GROUP} order by msg_id) as head_vt
                from {self.live}) m
            where head_vt <= now() and vt > now() order by 1""")
        if hidden:
            yield call("set_vt", self.name, array(hidden, "bigint"), 0)
        if self.chance(0.1):
            yield call("create_fifo_index", self.name)
        quantity = yield from self.quantity()
        yield self.take(f"read_grouped{self.pick(['', '_rr', '_head'])}", quantity)

    def settle(self):
        yield call(self.pick(["delete", "archive"]), self.name, self.pick([self.id, self.ids])())

    def set_vt(self):
        yield call("set_vt", self.name, self.pick([self.id, self.ids])(), self.when())

    def where(self, table):
        return self.pick([
            *[f"msg_id = {self.id(table)}", f"msg_id = any({self.ids(table)})"] * 3,
            "read_ct > 1",
            f"message @> {jsonb(self.pick(FILTERS[1:]))}",
            f"{GROUP} = 'a'",
        ])  # fmt: skip

    def values(self, nulls):
        """Some columns that both tables have, each with a value."""
        values = {
            "vt": self.time(),
            "message": self.body(),
            "headers": self.headers(),
            "read_ct": self.pick([0, 3]),
            "enqueued_at": "now() - interval '1 second'",
            "last_read_at": "now() - interval '2 hours'",
        }
        chosen = self.random.sample(list(values), self.random.randint(1, 3))
        return {name: "null" if self.chance(nulls) else values[name] for name in chosen}

    def write(self, table, inserted):
        if self.chance(0.4):
            row = ", ".join(map(str, inserted.values()))
            change = f"insert into {table} ({', '.join(inserted)}) values ({row})"
        elif self.chance(0.7):
            settings = ", ".join(f"{name} = {value}" for name, value in self.values(0.1).items())
            change = f"update {table} set {settings} where {self.where(table)}"
        else:
            change = f"delete from {table} where {self.where(table)}"
        return Statement(f"{change} returning *")

    def write_queue(self):
        if self.chance(0.05):
            yield Statement(f"insert into {self.live} (msg_id, vt) values (9, now())")
        elif self.chance(0.1):
            columns = "msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers"
            yield Statement(f"""
                with moved as (delete from {self.live} where {self.where(self.live)} returning *)
                insert into {self.archive} ({columns}) select * from moved returning *""")
        else:
            # No nulls, because an insert that is refused uses up an id in PGMQ alone.
            yield self.write(self.live, {"vt": self.time()} | self.values(0))

    def write_archive(self):
        msg_id = self.pick([self.id(self.archive), self.random.randrange(10**6, 10**9)])
        vt = {"vt": self.time()} if self.chance(0.9) else {}
        yield self.write(self.archive, {"msg_id": msg_id} | vt | self.values(0.1))

    def look(self):
        yield self.pick([
            *[call("metrics", self.name)] * 3,
            call("metrics_all"),
            call("list_queues"),
            Statement("select * from pgmq.meta"),
            call("format_table_name", self.name, text("q")),
        ])  # fmt: skip

    def manage(self):
        yield self.pick([
            call("purge_queue", self.name),
            call("drop_queue", self.name, self.maybe("true")),
            call(self.pick(["create", "create_unlogged"]), self.name),
            call(self.pick(["detach_archive", "acquire_queue_lock"]), self.name),
            call("create_fifo_indexes_all"),
        ])  # fmt: skip

    def topics(self):
        pattern = text(self.pick(BAD_WORDS if self.chance(0.1) else PATTERNS))
        key = text(self.pick([*BAD_WORDS, "a.*"] if self.chance(0.1) else KEYS))
        options = self.pick([(), (self.seconds(),), (self.headers(), self.seconds()), (-1,)])
        # Where a pattern has # for a word, the regular expression is the engine's.
        regex = "case when pattern not in ('c.#', '#.z') then compiled_regex end"
        shown = f"select pattern, queue_name, {regex} from pgmq."
        yield self.pick([
            *[call("bind_topic", pattern, self.name)] * 3,
            call("unbind_topic", pattern, self.name),
            *[call("send_topic", key, self.body(), *options)] * 2,
            call("send_batch_topic", key, *self.batch(), ordered=True),
            Statement(f"{shown}test_routing({key})"),
            Statement(f"{shown}list_topic_bindings({self.maybe(self.name) or ''})", ordered=True),
            Statement(f"{shown}topic_bindings"),
            call("validate_routing_key", key),
            call("validate_topic_pattern", pattern),
        ])  # fmt: skip

    def notify(self):
        interval = self.pick([0, 100, 100, -1, "null::integer"])
        shown = "select queue_name, throttle_interval_ms from pgmq."
        yield self.pick([
            call("enable_notify_insert", self.name, self.maybe(interval)),
            call("update_notify_insert", self.name, interval),
            call("disable_notify_insert", self.name),
        ])  # fmt: skip
        table = self.pick(["list_notify_insert_throttles()", "notify_insert_throttle"])
        yield Statement(shown + table)

    def misname(self):
        name = self.pick(BAD_NAMES)
        calls = [
            *(["pop"], ["metrics"], ["purge_queue"], ["drop_queue"], ["validate_queue_name"]),
            *(["create_fifo_index"], ["enable_notify_insert"], ["disable_notify_insert"]),
            ["detach_archive"],
            *([f"read{kind}", 0, 1] for kind in ("", "_with_poll", "_grouped", "_grouped_rr")),
            ["read_grouped_head", 0, 1],
            ["send", jsonb(1)],
            ["send_batch", array([jsonb(1)], "jsonb")],
            [self.pick(["delete", "archive"]), self.pick([self.id, self.ids])()],
            ["set_vt", self.id(), 0],
            ["update_notify_insert", 0],
            *([["create"], ["create_unlogged"]] if name != "missing" else []),
        ]
        function, *arguments = self.pick(calls)
        yield call(function, text(name), *arguments)
        yield call(self.pick(["bind_topic", "unbind_topic"]), text("a"), text(name))
