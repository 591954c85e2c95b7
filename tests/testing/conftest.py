import pytest

from trunkline.testing import Harness, prepare_database


@pytest.fixture
def harness(dsn, sql):
    """On a database that has the queue `q`, as its ordinary owner."""
    prepare_database(dsn)
    with Harness(dsn) as opened:
        yield opened
