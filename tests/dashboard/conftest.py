from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from tests.dashboard.site import ORIGIN
from trunkline.dashboard import Dashboard


@pytest.fixture
def visit(dsn):
    """Opens a client of a dashboard that by default lets anyone change things."""
    with ExitStack() as stack:

        def visit(source=dsn, **options):
            defaults = {"authorize": lambda request: True, "read_only": False}
            dashboard = Dashboard(source, **defaults | options)
            web = stack.enter_context(TestClient(dashboard, ORIGIN, headers={"Origin": ORIGIN}))
            stack.callback(web.portal.call, dashboard.close)
            return web

        yield visit


@pytest.fixture
def web(visit, sql):
    return visit()
