from datetime import timedelta

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support import Sql
from trunkline.doctor import CHECKS, examine


@pytest.fixture
def check(dsn):
    """Runs one check. With no patience, whatever is held or late counts at once."""

    def run(name, *, patience=0, dsn=dsn):
        def connect():
            return psycopg.connect(dsn, autocommit=True, prepare_threshold=None)

        return examine(connect, timedelta(seconds=patience), CHECKS.keys() - {name})[name]

    return run


@pytest.fixture
def admin(admin_dsn):
    with Sql(admin_dsn) as superuser:
        yield superuser


@pytest.fixture
def visitor_dsn(dsn, admin):
    """The DSN of the role `visitor`, which has no rights."""
    admin.run("create role visitor login password 'visiting'")
    yield make_conninfo(dsn, user="visitor", password="visiting")
    admin.run("drop owned by visitor")
    admin.run("drop role visitor")
