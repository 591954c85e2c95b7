"""One real PostgreSQL for the run, and a fresh database, with an ordinary owner, for each test."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.citus import cluster as citus
from tests.citus.single_node import reason_to_skip
from tests.support import Sql, wait_for
from trunkline import Client, schema
from trunkline.local import temporary_postgres

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
_numbers = itertools.count(1)
pytest.register_assert_rewrite("tests.deployments.states")


def pytest_addoption(parser):
    parser.addoption("--citus", action="store_true", help=f"run on the cluster in {citus.VARIABLE}")


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def unchanged_environment():
    """Django sets TZ, for one, and a server that starts later would take that for its own."""
    with mock.patch.dict(os.environ):
        yield
    time.tzset()


def pytest_collection_modifyitems(config, items):
    if config.getoption("citus"):
        items[:] = [item for item in items if "server" in item.fixturenames]
        for item in items:
            if reason := reason_to_skip(item.nodeid):
                item.add_marker(pytest.mark.skip(reason=f"not on Citus: {reason}"))


@pytest.fixture(scope="session")
def cluster():
    if not citus.DSN:
        pytest.skip(f"needs a Citus cluster in {citus.VARIABLE}")
    with citus.connected(citus.DSN) as found:
        yield found


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable():
    """Tests of bad text log lone surrogates, and xdist would end the run on a report with one."""
    return _encodable((yield))


def _encodable(value):
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    return type(value)(map(_encodable, value)) if type(value) in (list, tuple) else value


@pytest.fixture(scope="session")
def server(request):
    if request.config.getoption("citus"):
        yield request.getfixturevalue("cluster")
        return
    settings = {"fsync": "off", "max_prepared_transactions": "10", "wal_level": "logical"}
    with temporary_postgres(settings) as running:
        with psycopg.connect(running.dsn, autocommit=True) as admin:
            admin.execute("create role app login password 'app-secret'")
            admin.execute("create database installed owner app")
        schema.install(_dsn(running, "installed"))
        yield running


def _dsn(server, database):
    return f"postgresql://app:app-secret@127.0.0.1:{server.port}/{database}"


@contextmanager
def _databases(server):
    """Makes databases, empty or with the engine installed, and returns their DSNs."""
    if isinstance(server, citus.Cluster):
        with server.databases() as create:
            yield create
        return
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        names = []

        def create(installed=True):
            names.append(f"test_{next(_numbers)}")
            template = "installed" if installed else "template0"
            admin.execute(f"create database {names[-1]} owner app template {template}")
            return _dsn(server, names[-1])

        yield create
        for name in names:
            admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def new_database(server):
    with _databases(server) as create:
        yield create


@pytest.fixture(scope="session")
def lasting_dsn(server):
    """A database with the engine that lasts for the whole run."""
    with _databases(server) as create:
        yield create()


@pytest.fixture
def dsn(new_database):
    return new_database()


@pytest.fixture
def empty_dsn(new_database):
    return new_database(installed=False)


@pytest.fixture
def admin_dsn(server, dsn):
    """A superuser's DSN for the test's database."""
    return urlsplit(server.dsn)._replace(path=urlsplit(dsn).path).geturl()


@pytest.fixture
def pooled_dsn(server, dsn):
    """The test's database through PgBouncer, in transaction mode."""
    if not PGBOUNCER:
        pytest.skip("needs pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    pooled = make_conninfo(dsn, port=port)

    def is_up():
        try:
            with psycopg.connect(pooled):
                return True
        except psycopg.OperationalError:
            return False

    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "pgbouncer.ini")
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=app password=app-secret\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
        )
        not_as_root = ["-u", "nobody"] if os.getuid() == 0 else []
        with subprocess.Popen([PGBOUNCER, "-q", *not_as_root, config]) as pooler:
            try:
                wait_for(is_up)
                yield pooled
            finally:
                pooler.kill()


@pytest.fixture
def connect(dsn):
    """Opens autocommit connections to the database. Call `.begin()` on one to hold it open."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Sql(dsn))


@pytest.fixture
def sql(connect):
    """A connection to a database that has the queue `q`."""
    connection = connect()
    connection.value("select trunkline.create_queue('q')")
    return connection


@pytest.fixture
def client(dsn, sql):
    with Client(dsn) as opened:
        yield opened
