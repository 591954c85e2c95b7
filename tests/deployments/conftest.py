from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.deployments.states")

from tests.deployments.servers import Cluster  # noqa: E402


@pytest.fixture
def new_cluster():
    """Starts servers of the test's own."""
    with ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(Cluster(*settings, **options))
