"""A small process beside each worker's, for what a worker cannot do for itself.

A handler can keep the interpreter's lock for the whole of one C call, and then no thread of its
process runs. The keeper sees that in the ledger, and renews the leases meanwhile. And when a worker
ends its process to be rid of a stuck run, the keeper settles its messages once it is really gone.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import IO, Any, ClassVar, Self

import msgspec

from trunkline._sync.client.client import Client
from trunkline._sync.worker.connections import Connections
from trunkline.codec import MAX_BATCH_MESSAGES
from trunkline.logs import log_to_stderr
from trunkline.worker import Worker
from trunkline.worker.deadlines import Deadlines
from trunkline.worker.fetch import exchange
from trunkline.worker.fetch.consumer import Consumer
from trunkline.worker.fetch.leases import extend
from trunkline.worker.fetch.ledger import BEAT_EVERY, SIZE, Ledger
from trunkline.worker.run.outcomes import logger
from trunkline.worker.run.timeouts import STUCK_AFTER

_TO_REAP = "TRUNKLINE_KEEPER_PID"
_SILENCE = 2 * BEAT_EVERY
_TICK = 0.1
_DYING = 2.0  # seconds to wait for a worker's end, if a fork of it keeps the pipe open
_TIMEOUT = 5.0
# The signals that stop a worker may go to all its processes, and the keeper must outlast it.
_PROGRAM = (
    "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    f"from {__name__} import main; main()"
)


class Keeper:
    """The worker's side. It writes a line with the DSN, and perhaps a line with its last words."""

    to_reap: ClassVar[dict[str, str]] = {}
    """For the environment of a program that takes this process over, and with it the keeper."""

    def __init__(self, app: Worker) -> None:
        self._app = app
        self._file: IO[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        with suppress(KeyError, ValueError, ChildProcessError):
            os.waitpid(int(os.environ.pop(_TO_REAP)), 0)
        if os.name == "posix" and not getattr(sys, "frozen", False):
            self._start()
        return self

    def _start(self) -> None:
        try:
            if self._file is None:
                self._file = _shared_file()
                self._file.truncate(SIZE)
                self._app._ledger = Ledger(self._file.fileno())
                self._app._ledger.beat("process")
            descriptor = self._file.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid()), str(descriptor)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,
            )
        except OSError as error:
            logger.warning("Could not start the process that keeps leases: %r", error)
            return
        Keeper.to_reap = {_TO_REAP: str(self._process.pid)}
        self._tell(self._app.dsn)

    def __exit__(self, *_: object) -> None:
        self._app._ledger = None
        self._end()
        if self._file:
            self._file.close()

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()

    def beat(self) -> None:
        """Show that this process runs, and replace a keeper that was killed."""
        if ledger := self._app._ledger:
            ledger.beat("process")
        if self._process and (code := self._process.poll()) is not None:
            logger.warning("The process that keeps leases ended with code %d.", code)
            self._end()
            if code < 0:  # one that failed by itself would fail again
                self._start()

    def settle_afterwards(self, consumers: list[Consumer]) -> None:
        self._tell({each.queue: each.holdings.last_words() for each in consumers})

    def _tell(self, news: object) -> None:
        if self._process and self._process.stdin:
            line = memoryview(msgspec.json.encode(news) + b"\n")
            with suppress(OSError):
                while line:
                    line = line[self._process.stdin.write(line) :]


def _shared_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # needs no directory that it may write to
        return os.fdopen(os.memfd_create("trunkline-ledger"), "r+b")
    return tempfile.TemporaryFile()


def main() -> None:
    log_to_stderr()
    worker, ledger = int(sys.argv[1]), Ledger(int(sys.argv[2]))
    pipe = os.fdopen(0, "rb", buffering=0)
    if not (dsn := msgspec.json.decode(pipe.readline() or b"null")):
        return
    connections = Connections(dsn, Deadlines(), _TIMEOUT)
    renewals = _Renewals(worker, ledger, Client(dsn))
    renewals.client._driver = connections
    words, told_at = b"", float("inf")
    while os.getppid() == worker and monotonic() < told_at + _DYING:
        if not select.select([pipe], [], [], _TICK)[0]:
            renewals.tend()
        elif more := pipe.read(1 << 20):
            words, told_at = words + more, monotonic()
        else:
            break
    while select.select([pipe], [], [], 0)[0] and (more := pipe.read(1 << 20)):
        words += more
    if words.endswith(b"\n"):
        for queue, outcomes in msgspec.json.decode(words).items():
            _settle(connections, queue, outcomes)


def _settle(connections: Connections, queue: str, outcomes: list[list[Any]]) -> None:
    """If this fails, the leases lapse."""
    for start in range(0, len(outcomes), MAX_BATCH_MESSAGES):
        columns = zip(*outcomes[start : start + MAX_BATCH_MESSAGES], strict=True)
        arguments = dict(
            zip(("ids", "receipts", "outcomes", "delays", "errors"), columns, strict=True)
        )
        try:
            connections.run(*exchange.call(queue, 0, arguments))
        except Exception as error:
            logger.warning("Could not settle the messages of %r: %r", queue, error)


class _Renewals:
    def __init__(self, worker: int, ledger: Ledger, client: Client) -> None:
        self.client = client
        self._worker = worker
        self._ledger = ledger
        self._due: dict[tuple[str, float], float] = {}  # by queue and lease
        self._timeouts: dict[str, float | None] = {}  # of the queues of which it holds messages

    def tend(self) -> None:
        if self._ledger.silence("leases") < _SILENCE:
            if self._due:
                self._due.clear()
                self._timeouts.clear()
                self.client.close()
            return
        # The messages of a suspended process should go to other workers.
        if any(self._ledger.entries()) and not _is_suspended(self._worker):
            self._renew()
            self._kill_if_stuck()

    def _renew(self) -> None:
        held: dict[tuple[str, float, float | None], list[tuple[int, int]]] = defaultdict(list)
        for entry in self._ledger.entries():
            if self._due.get((entry.queue, entry.lease), 0) <= monotonic():
                held[entry.queue, entry.lease, entry.timeout] += zip(
                    entry.ids, entry.receipts, strict=True
                )
        for (queue, lease, timeout), leases in held.items():
            self._due[queue, lease] = monotonic() + lease / 3
            try:
                if extend(self.client, queue, leases, lease):
                    self._timeouts[queue] = timeout
                else:
                    self._timeouts.pop(queue, None)
            except Exception as error:  # the worker says so itself, when it can
                logger.debug("Could not renew leases: %r", error)
                self._due[queue, lease] = monotonic() + lease / 20

    def _kill_if_stuck(self) -> None:
        """Which handler keeps the lock is unknown, so each that could must be past its timeout."""
        silence = self._ledger.silence("process") - STUCK_AFTER
        if self._timeouts and all(t is not None and silence > t for t in self._timeouts.values()):
            logger.error("A handler keeps the interpreter's lock past its timeout, and is killed.")
            self._timeouts.clear()
            if os.getppid() == self._worker:
                os.kill(self._worker, signal.SIGKILL)


def _is_suspended(pid: int) -> bool:
    """Whether SIGSTOP or Ctrl-Z has stopped it."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    with suppress(OSError):
        found = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True)
        return found.stdout.strip().startswith(b"T")
    return False
