"""Waiting for the calls that an async handler has given to an executor, as `to_thread` does.

Cancelling the handler does not end such a call, so its run is not over until the call is.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from trunkline.worker.run.buffer import Messages

abandoned: ContextVar[set[Future[Any]]] = ContextVar("trunkline_abandoned")
"""A runner's calls that still run, though whoever awaited them was cancelled."""

_TICK = 0.02


@contextmanager
def watched() -> Iterator[None]:
    """Meanwhile, `abandoned` is kept up to date. asyncio has no hook for this."""
    loop: Any = asyncio.get_running_loop()
    earlier = loop.run_in_executor

    def run_in_executor(executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        if (calls := abandoned.get(None)) is None:
            return earlier(executor, func, *args)
        if executor is None:  # the loop does not show its own executor's futures
            call: Future[Any] = Future()
            awaited = earlier(None, _run_as, call, func, args)
        else:
            call = executor.submit(func, *args)
            awaited = asyncio.wrap_future(call, loop=loop)

        def on_done(awaited: asyncio.Future[Any]) -> None:
            if awaited.cancelled() and not call.cancel():
                calls.add(call)
                call.add_done_callback(calls.discard)

        awaited.add_done_callback(on_done)
        return awaited

    with suppress(AttributeError):  # a loop that is written in C may refuse
        loop.run_in_executor = run_in_executor
    try:
        yield
    finally:
        if loop.run_in_executor is run_in_executor:
            loop.run_in_executor = earlier


def _run_as(call: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if not call.set_running_or_notify_cancel():
        return None
    try:
        return function(*arguments)
    finally:
        call.set_result(None)


async def wait_for_abandoned(messages: Messages) -> None:
    """If this run has timed out or lost a lease, wait for its calls. It cannot be cancelled."""
    if any(message.lease_lost for message in messages):
        while abandoned.get():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(_TICK)
