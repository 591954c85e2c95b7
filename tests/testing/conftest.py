import pytest

from trunkline.testing import Harness, prepare


@pytest.fixture
def harness(dsn, sql):
    """On a database that has the queue `q`, as its ordinary owner."""
    prepare(dsn)
    with Harness(dsn) as opened:
        yield opened
