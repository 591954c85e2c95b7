"""Keeping a number of worker processes running."""

import logging
import multiprocessing
import random
from collections.abc import Callable
from multiprocessing.connection import wait
from time import monotonic

from trunkline.errors import TrunklineError
from trunkline.worker import Health, Worker
from trunkline.worker.process import child, single

logger = logging.getLogger("trunkline.supervisor")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0  # and a process that lived this long starts the pauses afresh
_KILL_AFTER = single.OVERTIME + 1  # seconds after the grace time
_SILENCE = 10.0
_TICK = 0.1


class Child:
    """One process, and the last that was heard from it."""

    def __init__(self, load: Callable[[], Worker], until_empty: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=child.main, args=(load, until_empty, theirs))
        with theirs:
            self.process.start()
        self.pid = self.process.pid
        self.started_at = self.heard_at = monotonic()
        self.status: child.Status | None = None
        self.ended: child.Ended | None = None
        self._stopped_at: float | None = None

    def read(self) -> None:
        try:
            while not self.pipe.closed and self.pipe.poll():
                news = self.pipe.recv()
                self.heard_at = monotonic()
                if isinstance(news, child.Ended):
                    self.ended = news
                else:
                    self.status = news
        except (EOFError, OSError):
            self.pipe.close()

    @property
    def stopping(self) -> bool:
        return self._stopped_at is not None

    def stop(self) -> None:
        if not self.stopping:
            self._stopped_at = monotonic()
            self.process.terminate()

    def kill_if_late(self) -> None:
        allowed = (self.status.grace if self.status else 0) + _KILL_AFTER
        if self._stopped_at is not None and monotonic() > self._stopped_at + allowed:
            logger.warning("Process %s did not stop in time, and is killed.", self.pid)
            self.process.kill()

    def problems(self) -> list[str]:
        if self.status is None:
            return [f"Process {self.pid} is starting."]
        if (silent := monotonic() - self.heard_at) > _SILENCE:
            return [f"Process {self.pid} has been frozen for {silent:.0f} s."]
        return [f"Process {self.pid}: {problem}" for problem in self.status.health.problems]


class Place:
    """Room for one process, which is filled again after a pause that doubles while they die."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.start_at = 0.0
        self.pause = 0.0

    def back_off(self, lived: float) -> float:
        doubled = min(2 * self.pause, _LONGEST_PAUSE) if lived < _LONGEST_PAUSE else 0
        self.pause = max(doubled, _FIRST_PAUSE)
        seconds = self.pause * random.uniform(0.75, 1)
        self.start_at = monotonic() + seconds
        return seconds


class Supervisor:
    """A worker that cannot load, or is refused by the database, ends it if none has run yet.

    A `patient` one keeps trying even then.
    """

    def __init__(
        self, load: Callable[[], Worker], count: int, *, until_empty: bool, patient: bool
    ) -> None:
        self._load = load
        self._until_empty = until_empty
        self._patient = patient
        self._places = [Place() for _ in range(count)]
        self._stopping = False
        self._restarting = False
        self._failure: TrunklineError | None = None

    def stop(self) -> None:
        self._stopping = True

    def restart(self) -> None:
        """Replace every process. Any thread may call it."""
        self._restarting = True

    def health(self) -> Health:
        """Any thread may call it."""
        problems = ["The worker is stopping."] * self._stopping
        for running in [place.child for place in self._places]:
            problems += running.problems() if running else ["A process is waiting to be started."]
        return Health(tuple(problems))

    def run(self) -> None:
        with single.on_signals(self.stop):
            try:
                while self._places:
                    self._tend()
            finally:
                for running in self._children():  # there are some only after an error here
                    running.stop()
        if self._failure:
            raise self._failure

    def _children(self) -> list[Child]:
        return [place.child for place in self._places if place.child]

    def _tend(self) -> None:
        if self._restarting:
            self._restarting = False
            for place in self._places:
                place.start_at = place.pause = 0
            for old in self._children():
                old.stop()
        for place in list(self._places):
            if running := place.child:
                self._watch(place, running)
            elif self._stopping:
                self._places.remove(place)
            elif monotonic() >= place.start_at:
                place.child = Child(self._load, self._until_empty)
                logger.info("Started process %s", place.child.pid)
        children = self._children()
        pipes = [running.pipe for running in children if not running.pipe.closed]
        wait([*pipes, *(running.process.sentinel for running in children)], _TICK)

    def _watch(self, place: Place, running: Child) -> None:
        code = running.process.exitcode
        running.read()
        if running.status and running.status.health:
            self._patient = True
        if code is None:
            if self._stopping:
                running.stop()
            running.kill_if_late()
            return
        running.pipe.close()
        place.child = None
        if not (running.stopping or self._stopping):
            self._after_exit(place, running, code)

    def _after_exit(self, place: Place, gone: Child, code: int) -> None:
        refusal = gone.ended and gone.ended.refusal
        if gone.ended and not refusal and self._until_empty:
            self._places.remove(place)
        elif (refusal and self._until_empty) or (
            not self._patient and (refusal or (gone.status is None and code >= 0))
        ):
            self._failure = refusal or TrunklineError("The worker could not be loaded.")
            self._stopping = True
        else:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            pause = place.back_off(monotonic() - gone.started_at)
            why = f" ({refusal})" if refusal else ""
            logger.warning("Process %s %s%s. Restarting in %.1f s.", gone.pid, how, why, pause)
