"""Noticing that Python files have changed."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkline.errors import TrunklineError

logger = logging.getLogger("trunkline.supervisor")


@contextmanager
def watching(on_change: Callable[[], None]) -> Iterator[None]:
    """Call `on_change`, in a thread, after each change to a .py file under this directory."""
    try:
        import watchfiles
    except ImportError:
        raise TrunklineError("Reloading needs an extra: pip install 'trunkline[reload]'") from None
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    done = threading.Event()

    def watch() -> None:
        for changes in watchfiles.watch(
            Path.cwd(),
            watch_filter=watchfiles.PythonFilter(),
            stop_event=done,
            ignore_permission_denied=True,
        ):
            logger.info("Reloading, because %s changed", min(path for _, path in changes))
            on_change()

    thread = threading.Thread(target=watch, name="trunkline-reload", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
