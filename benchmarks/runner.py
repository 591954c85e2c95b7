"""Make a scenario's runs, round after round, and reduce them to samples."""

import statistics
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence

from benchmarks import contenders
from benchmarks.database import fresh_database
from benchmarks.model import Figures, Run
from benchmarks.process import in_fresh_process

Samples = dict[str, dict[str, list[float]]]  # by row label, then column; a figure for each round


class Rounds:
    """A scenario's runs, and what they have measured so far."""

    def __init__(
        self, runs: Sequence[Run], server_dsn: str, scale: float, log: Callable[[str], None]
    ) -> None:
        self._runs, self._server_dsn, self._scale, self._log = runs, server_dsn, scale, log
        self._figures: dict[Run, list[Figures]] = defaultdict(list)
        self._failed: dict[Run, str] = {}
        self.count = 0
        self.next_seconds = 0.0  # how long another round would take

    def add(self) -> None:
        """Alternate the runs, in reverse every other round so that none always goes first."""
        self.count += 1
        self.next_seconds = 0
        for run in self._runs if self.count % 2 else reversed(self._runs):
            if run in self._failed or (run.once and self.count > 1):
                continue
            started = time.monotonic()
            shown = self._make(run)
            seconds = time.monotonic() - started
            if not (run.once or run in self._failed):
                self.next_seconds += seconds
            self._log(f"round {self.count}, {run.contender} ({seconds:.0f} s): {shown}")

    def _make(self, run: Run) -> str:
        try:
            with fresh_database(self._server_dsn) as dsn:
                figures = in_fresh_process(_measure, run, dsn, self._scale)
        except Exception as error:
            self._failed[run] = f"{run.column or run.contender}: {error!r:.300}"
            return traceback.format_exc()
        self._figures[run].append(figures)
        if len(figures) > 4:
            return f"{len(figures)} figures"
        return "; ".join(f"{label} = {figure:,.1f}" for label, figure in figures.items())

    @property
    def failures(self) -> list[str]:
        return list(self._failed.values())

    @property
    def samples(self) -> Samples:
        """Where a product entered one row in several ways, the way with the highest median."""
        samples: Samples = defaultdict(dict)
        for run, rounds in self._figures.items():
            column = run.column or contenders.product(run.contender)
            for label in rounds[0]:
                figures = [each[label] for each in rounds]
                rival = samples[label].get(column, figures)
                samples[label][column] = max(figures, rival, key=statistics.median)
        return dict(samples)


async def _measure(run: Run, dsn: str, scale: float) -> Figures:
    contender = contenders.create(run.contender, dsn)
    await contender.install()
    return await run.measure(contender, scale)
