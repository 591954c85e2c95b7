"""A process that runs one Worker, and exits on time whatever its handlers do."""

import asyncio
import faulthandler
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from trunkline.worker import Worker

OVERTIME = 3.0  # seconds after the grace time, for the last releases and the shut-down hooks
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Stopper:
    """Asks a worker to stop, and ends the process with every thread's stack if it does not."""

    def __init__(self, app: Worker) -> None:
        self.app = app
        self._first = threading.Lock()

    def __call__(self) -> None:
        if self._first.acquire(blocking=False):
            # This timer is in C, so it needs neither the event loop nor the interpreter's lock.
            faulthandler.dump_traceback_later(self.app.settings.grace + OVERTIME, file=2, exit=True)
            with suppress(RuntimeError):  # its event loop has just closed
                self.app.stop()


def run(stop: Stopper, until_empty: bool) -> None:
    with on_signals(stop):
        asyncio.run(stop.app.run(until_empty=until_empty))
    # A thread of the program's own could keep the interpreter from exiting, so the timer runs on.


@contextmanager
def on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on SIGTERM or SIGINT. A second SIGINT ends the process at once.

    Python runs a handler only when the main thread is in Python, so another thread listens too.
    """

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        stop()

    def listen() -> None:
        with reader:
            while numbers := reader.recv(64):
                if any(number in _SIGNALS for number in numbers):
                    stop()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    threading.Thread(target=listen, name="trunkline-signals", daemon=True).start()
    with writer, ExitStack() as undo:
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in _SIGNALS:
            undo.callback(signal.signal, number, signal.signal(number, handle))
        # A signal to a process that a handler has forked is not meant for the worker.
        os.register_at_fork(after_in_child=undo.close)
        yield
