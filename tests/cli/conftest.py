import os

import pytest


@pytest.fixture(autouse=True)
def no_database_named(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PG") or name in ("TRUNKLINE_DSN", "DATABASE_URL"):
            monkeypatch.delenv(name)
