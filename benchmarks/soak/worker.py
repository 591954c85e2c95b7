"""A worker in a process of its own, which logs each delivery to a file and keeps none in memory."""

import asyncio
import multiprocessing
import os
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import uvloop

from benchmarks.contenders.base import PythonContender
from benchmarks.process import resident_bytes

FLUSH = 0.05  # seconds between writes of the log
STOP = 10  # seconds that a worker gets to stop
_ENTRY = 16  # bytes: an id and the monotonic clock in nanoseconds


class RunningWorker:
    def __init__(self, process: Any, log: IO[bytes]) -> None:
        self._process, self._log = process, log

    def handled(self) -> int:
        if not self._process.is_alive():
            raise RuntimeError(f"the worker exited with code {self._process.exitcode}")
        return os.fstat(self._log.fileno()).st_size // _ENTRY

    def read(self) -> bytes:
        """The entries since the last read."""
        return self._log.read(self.handled() * _ENTRY - self._log.tell())

    def memory(self) -> int:
        return resident_bytes("VmRSS", self._process.pid)


@contextmanager
def running(contender: PythonContender) -> Iterator[RunningWorker]:
    context = multiprocessing.get_context("spawn")
    started, stop = context.Event(), context.Event()
    with NamedTemporaryFile(prefix="trunkline-soak-") as log:
        arguments = (type(contender), contender.dsn, Path(log.name), started, stop)
        process = context.Process(target=_main, args=arguments, daemon=True)
        process.start()
        try:
            started.wait(60)
            yield RunningWorker(process, log)
        finally:
            stop.set()
            process.join(STOP)
            process.kill()


def _main(kind: type[PythonContender], dsn: str, log: Path, started: Event, stop: Event) -> None:
    with log.open("ab", buffering=0) as file:
        uvloop.run(_work(kind(dsn), file, started, stop))


async def _work(contender: PythonContender, log: IO[bytes], started: Event, stop: Event) -> None:
    entries, stopping = array("q"), asyncio.Event()

    async def handler(job: Any) -> None:
        entries.append(job.id)
        entries.append(time.monotonic_ns())

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(contender.work(handler, stopping, for_latency=False))
        while not stop.is_set():
            await asyncio.sleep(FLUSH)
            log.write(entries.tobytes())
            del entries[:]
            started.set()
        stopping.set()
