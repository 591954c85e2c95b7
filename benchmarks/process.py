"""Run a coroutine function in a process of its own."""

import faulthandler
import multiprocessing
import re
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

TIME_LIMIT = 300  # seconds; a run that hangs prints its stacks and fails


def in_fresh_process(function: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
    """Return `await function(*args)` from a new interpreter, on uvloop."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_run, function, args).result()


def resident_bytes(field: str, pid: int | str = "self") -> int:
    """A size from Linux's status of a process: VmRSS for now, or VmHWM for its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def _run(function: Callable[..., Coroutine[Any, Any, T]], args: tuple[Any, ...]) -> T:
    faulthandler.dump_traceback_later(TIME_LIMIT, exit=True)
    return uvloop.run(function(*args))
