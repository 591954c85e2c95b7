"""PGMQ as the tests install it, and running an import with hooks at its steps."""

from importlib.resources import files

from trunkline import pgmq_import

PGMQ_SQL = (files("pgmq") / "sql" / "pgmq.sql").read_text("utf-8")


class Stop(Exception):
    """Ends an import where it is."""


def stop():
    raise Stop


class Hooks:
    """Runs each hook once: when the step of its name begins, after a `batch`, or on `waiting`."""

    def __init__(self, hooks):
        self.hooks = hooks

    def _fire(self, name):
        if name in self.hooks:
            self.hooks.pop(name)()

    def step(self, description, rows=None):
        self._fire(description)

    def advance(self, rows):
        self._fire("batch")

    def waiting(self, reason):
        self._fire("waiting")


def run_import(dsn, hooks=None, **options):
    observer = Hooks(dict(hooks or {}))
    report = pgmq_import.run(dsn, pgmq_import.Options(**options), observer)
    assert not observer.hooks, "a hook never ran"
    return report


def imported(dsn, hooks=None, **options):
    report = run_import(dsn, hooks, **options)
    assert (report.status, report.problems) == ("imported", [])
    return report


def contents(sql, table, columns="msg_id, read_ct, enqueued_at, last_read_at, message, headers"):
    return sql.rows(f"select {columns} from {table} order by msg_id")


def assert_copied(sql, queue="q"):
    for table in (f"q_{queue}", f"a_{queue}"):
        assert contents(sql, f"pgmq.{table}") == contents(sql, f"pgmq_old.{table}")


def schemas(sql):
    return sql.column(
        "select nspname from pg_namespace where nspname ~ '^(pgmq|trunkline)' order by 1"
    )
