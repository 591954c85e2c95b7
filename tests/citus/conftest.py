"""These tests run on the cluster with or without `--citus`, and skip if there is none."""

import pytest

from tests.citus.placement import Shards
from tests.support import Sql


@pytest.fixture
def server(cluster):
    return cluster


@pytest.fixture
def shards(admin_dsn):
    with Sql(admin_dsn) as admin:
        yield Shards(admin)
