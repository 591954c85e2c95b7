"""The pytest plugin. Every run loads it, so each fixture imports what it needs for itself."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from trunkline.testing.databases import Databases
    from trunkline.testing.harness import Harness

_NOT_DURABLE = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("trunkline").addoption(
        "--trunkline-server",
        metavar="URL",
        help="create the test databases on this PostgreSQL server, and not on a throwaway one",
    )


@pytest.fixture(scope="session")
def trunkline_server(pytestconfig: pytest.Config) -> Iterator[str]:
    """The URL of the server that holds the test databases."""
    if url := pytestconfig.getoption("trunkline_server"):
        yield url
    else:
        from trunkline.local import temporary_postgres

        with temporary_postgres(_NOT_DURABLE) as server:
            yield server.dsn


@pytest.fixture(scope="session")
def _trunkline_databases(trunkline_server: str) -> Iterator["Databases"]:
    from trunkline.testing.databases import Databases

    with closing(Databases(trunkline_server)) as databases:
        yield databases


@pytest.fixture(scope="session")
def trunkline_template(_trunkline_databases: "Databases") -> Iterator[str]:
    """The URL of the database that each test gets a copy of. Extend it to run migrations once."""
    from trunkline.testing.databases import prepare_database

    with _trunkline_databases.temporary() as dsn:
        prepare_database(dsn)
        yield dsn


@pytest.fixture
def trunkline_dsn(_trunkline_databases: "Databases", trunkline_template: str) -> Iterator[str]:
    """The URL of this test's own database. TRUNKLINE_DSN names it too."""
    with (
        _trunkline_databases.temporary(trunkline_template) as dsn,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("TRUNKLINE_DSN", dsn)
        patch.delenv("TRUNKLINE_LISTEN_DSN", raising=False)  # it leads to another database
        yield dsn


@pytest.fixture
def trunkline(trunkline_dsn: str) -> Iterator["Harness"]:
    """A harness on this test's own database: assert_sent, drain, skip, client and dsn."""
    from trunkline.testing.harness import Harness

    with Harness(trunkline_dsn) as harness:
        yield harness
