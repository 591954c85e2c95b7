"""The time of one call, as the median of many."""

import statistics
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

WARM_UP = 6  # calls; drivers and PostgreSQL both settle on a plan after five
CALLS = 15


async def median_ms(
    call: Callable[[T], Awaitable[object]],
    given: Callable[[], Awaitable[T]],
    scale: float,
    warm_up: int = WARM_UP,
    calls: int = CALLS,
) -> float:
    """Each call is passed what `given` has just set up for it, which is not timed."""
    warm_up, times = round(warm_up * scale), []
    for _ in range(warm_up + max(1, round(calls * scale))):
        state = await given()
        started = time.perf_counter()
        await call(state)
        times.append(time.perf_counter() - started)
    return 1_000 * statistics.median(times[warm_up:])


async def once_ms(call: Callable[[], Awaitable[object]]) -> float:
    started = time.perf_counter()
    await call()
    return 1_000 * (time.perf_counter() - started)
