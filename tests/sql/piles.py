"""Piles of a million rows, built in seconds, and a meter for the calls that meet them."""

from tests.sql.clock import HOUR, SECOND, Clock

DAY = 24 * HOUR
SIZES = (100_000, 1_000_000)
# The tables that grow with a queue, besides the messages and the archive.
TABLES = ("dead_letter", "recheck", "lease_range", "admission", "key_lock", "rewind")
TIMES = {"sent_at", "due", "expires_at", "leased_until", "died_at", "at"}


class Rig:
    """An unlogged queue `q` under a clock that stands still, with no vacuum to tidy up."""

    def __init__(self, sql, connect):
        self.sql, self.connect, self.client, self.clock = sql, connect, sql.client, Clock(sql)
        for table in TABLES:
            sql.run(f"alter table trunkline.{table} set unlogged")
        self.reset()
        tables = """select oid::regclass::text from pg_class
                    where relnamespace = 'trunkline'::regnamespace and relkind = 'r'"""
        for table in sql.column(tables):
            sql.run(f"alter table {table} set (autovacuum_enabled = off); analyze {table}")

    def reset(self):
        self.sql.run("truncate trunkline.message, " + ", ".join(f"trunkline.{t}" for t in TABLES))
        self.client.drop_queue("q")
        self.client.create_queue("q", storage="unlogged")

    def configure(self, options):
        self.sql.run(f"select trunkline.configure_queue('q', {options})")

    def scale(self, **budgets):
        """Redefines functions of common/budgets.sql."""
        for name, value in budgets.items():
            kind = self.sql.value(f"select pg_typeof(trunkline._{name}())::text")
            self.sql.run(f"""create or replace function trunkline._{name}() returns {kind}
                             language sql immutable as 'select {value}::{kind}'""")

    def copy_last(self, table, copies, apart=1, **changes):
        """Copies the row that a call has just made, as if it was repeated every `apart` ms.

        `changes` are expressions of the row `t` and of the copy's number `n`, from 1.
        """
        columns = self.sql.column(
            "select attname from pg_attribute where attrelid = %s::regclass and attnum > 0 "
            "and not attisdropped and attidentity = '' order by attnum",
            f"trunkline.{table}",
        )
        later = {name: f"t.{name} + n * interval '{apart} ms'" for name in TIMES if apart}
        values = {"id": "t.id + n", "receipt": f"t.receipt + n * {apart * 1000}::bigint"}
        values |= later | changes
        order = next(name for name in ("id", "due", "at") if name in columns)
        self.sql.run(f"""
            insert into trunkline.{table} ({", ".join(columns)})
            select {", ".join(values.get(name, f"t.{name}") for name in columns)}
            from (select *, generate_series(1, {copies}) as n
                  from (select * from trunkline.{table} order by {order} desc limit 1) last) t""")
        if "id" in columns:
            self.sql.run("select trunkline._skip(q, %s) from trunkline.queue q", copies)
        self.clock.advance(copies * apart)

    def sends(self, count, apart=1, many_keys=False, **options):
        """As that many single sends."""
        if many_keys:
            options["key"] = "0000000"
        self.client.send("q", 0, **options)
        changes = {"key": "lpad(n::text, 7, '0')"} if many_keys else {}
        self.copy_last("message", count - 1, apart, **changes)

    def batch(self, count, **options):
        """As one batch of that size."""
        self.client.send_batch("q", [0, 0], **options)
        self.copy_last("message", count - 2, apart=0)

    def leases(self, count, apart=1):
        """As that many single sends, each received at once for a day."""
        self.client.send("q", 0)
        self.client.receive("q", lease=DAY / SECOND)
        self.copy_last("message", count - 1, apart)

    def letters(self, count):
        """As that many sends, each with a key of its own, and each rejected at once."""
        self.client.send("q", 0, key="0000000")
        self.client.reject(*self.client.receive("q"))
        self.copy_last("dead_letter", count - 1, apart=0, key="lpad(n::text, 7, '0')")

    def admissions(self, count):
        """As that many single pops under a rate limit."""
        self.configure("rate_limit => 10000000, rate_period => '1 hour'")
        self.clock.advance(1)
        self.client.send("q", 0)
        self.client.pop("q")
        totals = {name: f"t.{name} + n" for name in ("total_before", "total_after")}
        self.copy_last("admission", count - 1, **totals)

    def raise_watermark(self):
        """Raises it as far as it goes, as the receives that a copy stands for would have."""
        query = """select (trunkline._raise_watermark(q, trunkline._watermark(q))).from_id
                   from trunkline.queue q"""
        reached = None
        while reached != (reached := self.sql.value(query)):
            self.clock.advance(1)

    def buffers(self):
        return self.sql.value("""
            select sum(pg_stat_get_xact_blocks_fetched(oid))::bigint from pg_class
            where relnamespace in ('trunkline'::regnamespace, 'pg_toast'::regnamespace)""")

    def meter(self, query, *params):
        """Returns the buffers that a query touches in a transaction of its own, and its rows."""
        self.clock.advance(20)
        with self.sql.connection.transaction():
            before = self.buffers()
            rows = self.sql.rows(query, *params)
            return self.buffers() - before, rows

    def cut_short(self):
        return self.sql.value("select trunkline.cut_short('q')")

    def at_each(self, sizes, scene):
        """Returns what `scene(size)` does for each size, on an empty queue."""
        results = []
        for size in sizes:
            self.reset()
            results.append(scene(size))
        return results


def assert_flat(small, large):
    """Compares costs by name. A deeper index adds a buffer to the two or three of a probe."""
    assert small.keys() == large.keys()
    assert all(small.values()), small
    grown = {name: (n, large[name]) for name, n in small.items() if large[name] > 1.6 * n + 20}
    assert not grown, str(grown)
