from tests.worker.conftest import proxy, spawn  # noqa: F401
