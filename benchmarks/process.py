"""Run a coroutine function in a process of its own."""

import faulthandler
import multiprocessing
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

TIME_LIMIT = 300  # seconds; a run that hangs prints its stacks and fails


def in_fresh_process(function: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
    """Return `await function(*args)` from a new interpreter, on uvloop."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_run, function, args).result()


def _run(function: Callable[..., Coroutine[Any, Any, T]], args: tuple[Any, ...]) -> T:
    faulthandler.dump_traceback_later(TIME_LIMIT, exit=True)
    return uvloop.run(function(*args))
