"""Stopping on SIGTERM, and keeping a worker's signal handlers out of the processes that it forks.

A fork that kept them would ignore SIGTERM, so that a multiprocessing pool could not end it. Through
the wake-up descriptor it would also pass the signal on to the worker.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOPPING = (signal.SIGTERM, signal.SIGINT)

_workers: list[None] = []
_forking = threading.local()


@contextmanager
def on_sigterm(stop: Callable[[], None]) -> Iterator[None]:
    """Stop gracefully on SIGTERM, where it would otherwise kill the process."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: stop())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def defaults_in_forks() -> Iterator[None]:
    """Meanwhile a fork starts with Python's own handling of both signals, whoever had set them."""
    _workers.append(None)
    try:
        yield
    finally:
        del _workers[-1:]


def _before_fork() -> None:
    """A signal that reached the child before its handlers were reset would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING) if _workers else None


def _after_fork() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    if _forking.mask is not None:
        _workers.clear()
        signal.set_wakeup_fd(-1)
        if callable(signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.default_int_handler)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
