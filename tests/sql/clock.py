"""An engine whose clock stands still until a test moves it."""

import re

from trunkline import schema

SECOND = 1000
HOUR = 3600 * SECOND


class Clock:
    """Reloads the engine's functions so that they read this clock, which counts milliseconds."""

    def __init__(self, sql):
        self.sql = sql
        self.now = 1000 * HOUR
        sql.run("create sequence public.milliseconds")
        sql.run("""
            create function public.test_clock() returns timestamptz language sql as $$
                select timestamptz '2100-01-01 UTC'
                    + pg_sequence_last_value('public.milliseconds') * interval '1 millisecond'
            $$""")
        self.advance(0)
        source = re.sub(
            r"(?<![\w.])(clock|statement)_timestamp\(", "public.test_clock(", schema.install_sql()
        )
        sql.run(source)

    def advance(self, milliseconds):
        self.now += milliseconds
        self.sql.run("select setval('public.milliseconds', %s)", self.now)
