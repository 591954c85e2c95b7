"""Running a real worker until its queues are empty, and collecting what its handlers raise."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from trunkline.worker import Worker
from trunkline.worker.run.outcomes import logger

_GRACE = 1.0  # for the other handlers, once a drain has failed
_OnError = Callable[[BaseException, str], None]


class _Collector(logging.Handler):
    def __init__(self, on_error: _OnError) -> None:
        super().__init__(logging.WARNING)
        self._on_error = on_error

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and (error := record.exc_info[1]):
            self._on_error(error, record.getMessage())


@contextmanager
def _collecting(on_error: _OnError) -> Iterator[None]:
    """The worker logs each exception that it survives. A program may have silenced that log."""
    collector = _Collector(on_error)
    level, disabled, disabled_up_to = logger.level, logger.disabled, logger.manager.disable
    logger.disabled = False
    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))
    logging.disable(min(disabled_up_to, logging.INFO))
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)
        logging.disable(disabled_up_to)
        logger.setLevel(level)
        logger.disabled = disabled


@contextmanager
def _redirected(app: Worker, dsn: str) -> Iterator[None]:
    """The worker's own addresses may be those of a database that matters."""
    own = app.dsn, app.listen_dsn, app.settings
    app.dsn, app.listen_dsn, app.settings = dsn, None, replace(app.settings, grace=_GRACE)
    try:
        yield
    finally:
        app.dsn, app.listen_dsn, app.settings = own


async def run_until_empty(
    app: Worker, dsn: str, *, stop_on_error: bool, timeout: float
) -> list[BaseException]:
    """Returns the exceptions that the worker survived. Raises TimeoutError after `timeout`."""
    notes: list[tuple[BaseException, str]] = []
    loop = asyncio.get_running_loop()
    failed = asyncio.Event()

    def on_error(error: BaseException, context: str) -> None:
        notes.append((error, f"Trunkline worker: {context}"))
        if stop_on_error:
            loop.call_soon_threadsafe(failed.set)

    with _redirected(app, dsn), _collecting(on_error):
        running = asyncio.create_task(app.run(until_empty=True))
        failing = asyncio.create_task(failed.wait())
        tasks = [running, failing]
        try:
            done, _ = await asyncio.wait(tasks, timeout=timeout, return_when="FIRST_COMPLETED")
        finally:
            for task in tasks:
                task.cancel()  # the worker stops gracefully
            await asyncio.wait(tasks)
    for error, note in notes:  # only now, or it would be stored in the message's error history
        error.add_note(note)
    errors = [error for error, _ in notes]
    if not running.cancelled():
        running.result()
    if not done:
        raise TimeoutError(f"The queues were not drained after {timeout:g} s.") from (
            errors[-1] if errors else None
        )
    return errors
