from contextlib import ExitStack

import pytest

from tests.deployments.servers import Cluster


@pytest.fixture
def new_cluster():
    """Starts servers of the test's own."""
    with ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(Cluster(*settings, **options))
