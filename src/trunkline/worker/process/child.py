"""What a supervised process does, and what it tells its supervisor."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from trunkline import errors
from trunkline.errors import TrunklineError
from trunkline.worker import Health, Worker
from trunkline.worker.process import single
from trunkline.worker.recovery import TRANSIENT
from trunkline.worker.run.outcomes import logger

REPORT_EVERY = 0.25


class Status(NamedTuple):
    """Sent once the Worker is loaded, and then every REPORT_EVERY seconds."""

    grace: float
    health: Health


class Ended(NamedTuple):
    """The Worker returned, or raised an error that only its user can mend."""

    refusal: TrunklineError | None


def main(load: Callable[[], Worker], until_empty: bool, supervisor: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for a Ctrl-C during the import
    sending = threading.Lock()
    stop: single.Stopper | None = None

    def tell(news: Status | Ended) -> None:
        with sending, suppress(OSError):
            supervisor.send(news)

    def report() -> None:
        """The supervisor never writes, so the pipe turns readable only when it has died."""
        with suppress(OSError):
            while not supervisor.poll(REPORT_EVERY):
                if stop:
                    tell(Status(stop.app.settings.grace, stop.app.health()))
        if stop is None:
            os._exit(1)
        logger.warning("The supervisor is gone, so this worker stops.")
        stop()

    threading.Thread(target=report, name="trunkline-reports", daemon=True).start()
    try:
        stop = single.Stopper(load())
        tell(Status(stop.app.settings.grace, stop.app.health()))
        try:
            single.run(stop, until_empty, is_sole=True)
        except TRANSIENT as error:
            logger.error("The worker could not start: %r", error)
            sys.exit(1)
        tell(Ended(None))
    except TrunklineError as error:
        # The supervisor must be able to unpickle it, which rules out a program's own subclass.
        kind = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__)
        tell(Ended(kind(str(error))))
        sys.exit(1)
    finally:
        if stop:
            stop()  # starts the timer, in case a thread keeps the process alive
