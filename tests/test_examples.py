"""Each example passes its own tests, which are written with the pytest plugin."""

import pytest

from tests.testing.runs import ROOT, run_pytest


@pytest.mark.parametrize("example", ["orders_fastapi", "orders_django"])
def test_example(example, server):
    output = run_pytest(
        ROOT / "examples" / example, "-p", "anyio", f"--trunkline-server={server.dsn}"
    )
    assert "5 passed" in output
