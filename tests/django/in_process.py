"""Django in the tests' own process, pointed at a test's database."""

from contextlib import contextmanager

import django
from django.conf import settings
from django.db import connections
from psycopg.conninfo import conninfo_to_dict

ALIASES = {"default": {}, "binding": {"server_side_binding": True}}


def database(dsn, **options):
    parts = conninfo_to_dict(dsn)
    named = {name: parts[name.lower()] for name in ("USER", "PASSWORD", "HOST", "PORT")}
    return {"NAME": parts["dbname"], "OPTIONS": options, **named}


@contextmanager
def django_on(dsn):
    if not settings.configured:
        engine = {"ENGINE": "django.db.backends.postgresql"}
        lite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        settings.configure(DATABASES={"lite": lite} | {alias: {**engine} for alias in ALIASES})
        django.setup()
    for alias, options in ALIASES.items():
        connections.settings[alias].update(database(dsn, **options))
    try:
        yield
    finally:
        connections.close_all()
