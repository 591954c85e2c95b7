"""Waiting for something, through outages."""

import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

T = TypeVar("T")

# What a fault may rightly do to a call. Any other error is a finding.
OUTAGE = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)


def wait_for(what: str, attempt: Callable[[], T | None], seconds: float = 120) -> T:
    """Returns the first true result, or raises TimeoutError."""
    deadline, outage = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except OUTAGE as error:
            outage = error
        time.sleep(0.05)
    raise TimeoutError(f"waited {seconds:g} s for {what}") from outage
