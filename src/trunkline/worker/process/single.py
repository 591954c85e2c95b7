"""A process that runs one Worker, and exits on time whatever its handlers do."""

import asyncio
import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import sleep
from typing import NoReturn

from trunkline.worker import Worker, signals
from trunkline.worker.fetch.ledger import BEAT_EVERY
from trunkline.worker.lifecycle import Run
from trunkline.worker.process.keeper import Keeper
from trunkline.worker.run.outcomes import logger

OVERTIME = 3.0  # seconds after the grace time, for the last releases and the shut-down hooks
_LOOKS = 3


class Stopper:
    """Asks a worker to stop, and ends the process with every thread's stack if it does not."""

    def __init__(self, app: Worker) -> None:
        self.app = app
        self._first = threading.Lock()

    @property
    def called(self) -> bool:
        return self._first.locked()

    def __call__(self) -> None:
        if self._first.acquire(blocking=False):
            # This timer is in C, so it needs neither the event loop nor the interpreter's lock.
            faulthandler.dump_traceback_later(self.app.settings.grace + OVERTIME, file=2, exit=True)
            with suppress(RuntimeError):  # its event loop has just closed
                self.app.stop()


def restarter() -> Callable[[], None] | None:
    """Returns a function that runs this process's command again in its place, as things are now."""
    if os.name != "posix":
        return None
    directory, environment = os.getcwd(), dict(os.environ)  # noqa: PTH109

    def restart() -> None:
        os.chdir(directory)
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], environment | Keeper.to_reap
        )

    return restart


class Watchdog:
    """Ends the process if a run goes on long after its timeout, since nothing else can end it."""

    def __init__(self, stop: Stopper, keeper: Keeper, restart: Callable[[], None] | None) -> None:
        self._stop = stop
        self._keeper = keeper
        self._restart = restart
        self._returned = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="trunkline-watchdog", daemon=True)

    async def run(self, until_empty: bool) -> None:
        self._thread.start()
        try:
            await self._stop.app.run(until_empty=until_empty)
        finally:
            self._returned.set()
            self._thread.join()  # for ever, if it is ending the process

    def _watch(self) -> None:
        run, ended, looks = None, False, 0
        while not ended:
            self._keeper.beat()
            ended = self._returned.wait(BEAT_EVERY)
            if run := self._stop.app._run or run:
                stuck = [each.queue for each in run.consumers if each.holdings.stuck()]
                # Another handler may have kept the interpreter's lock until just now.
                looks = looks + 1 if stuck else 0
                if stuck and (ended or looks >= _LOOKS):
                    self._end_process(run, stuck[0])

    def _end_process(self, run: Run, queue: str) -> NoReturn:
        try:
            logger.error(
                "A run on queue %r timed out and will not end, so its process must.", queue
            )
            faulthandler.dump_traceback(file=2)
            with suppress(RuntimeError):  # its event loop has closed
                run.stop()
            for _ in range(int((self._stop.app.settings.grace + OVERTIME - 1) / BEAT_EVERY)):
                self._keeper.beat()
                if self._returned.wait(BEAT_EVERY):
                    break
            self._keeper.settle_afterwards(run.consumers)
            # The stuck run may hold the lock of a stream.
            threading.Thread(target=_flush, daemon=True).start()
            sleep(0.1)
            if self._restart and not self._stop.called:
                self._restart()
        finally:
            os._exit(1)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    logging.shutdown()


def run(
    stop: Stopper, until_empty: bool, restart: Callable[[], None] | None = None, *, is_sole: bool
) -> None:
    """`is_sole` says that the process has no other work, and so must end if the worker fails."""
    # psycopg cannot use the default event loop of Windows.
    loop = asyncio.SelectorEventLoop if sys.platform == "win32" else None
    with on_signals(stop), Keeper(stop.app) as keeper, asyncio.Runner(loop_factory=loop) as runner:
        try:
            runner.run(Watchdog(stop, keeper, restart).run(until_empty))
        except BaseException as error:
            broken_off = stop.app._run is not None and stop.app._run.started.is_set()
            if is_sole or broken_off:
                stop()  # starts the timer, in case a handler left a task or thread that never ends
            if broken_off and isinstance(error, SystemExit):  # it may look like a success
                raise RuntimeError("A callback on the worker's event loop exited.") from error
            raise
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
                if any(number in signals.STOPPING for number in numbers):
                    stop()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    threading.Thread(target=listen, name="trunkline-signals", daemon=True).start()
    with writer, ExitStack() as undo:
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in signals.STOPPING:
            undo.callback(signal.signal, number, signal.signal(number, handle))
        undo.enter_context(signals.defaults_in_forks())
        yield
