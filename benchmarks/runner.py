"""Make a scenario's runs, round after round, and reduce them to samples."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from benchmarks import contenders
from benchmarks.database import fresh_database
from benchmarks.model import Figures, Run
from benchmarks.process import in_fresh_process

Samples = dict[str, dict[str, list[float]]]  # by row label, then product; a figure for each round


def collect(
    runs: Sequence[Run], server_dsn: str, rounds: int, scale: float, log: Callable[[str], None]
) -> Samples:
    """Alternate the runs, in reverse every other round so that none always goes first."""
    by_contender: Samples = defaultdict(lambda: defaultdict(list))
    for number in range(1, rounds + 1):
        for run in runs if number % 2 else reversed(runs):
            if run.once and number > 1:
                continue
            started = time.monotonic()
            with fresh_database(server_dsn) as dsn:
                figures = in_fresh_process(_measure, run, dsn, scale)
            for label, figure in figures.items():
                by_contender[label][run.contender].append(figure)
            shown = "; ".join(f"{label} = {figure:,.1f}" for label, figure in figures.items())
            log(f"round {number}, {run.contender} ({time.monotonic() - started:.0f} s): {shown}")
    return {label: _fastest_variants(samples) for label, samples in by_contender.items()}


async def _measure(run: Run, dsn: str, scale: float) -> Figures:
    contender = contenders.create(run.contender, dsn)
    await contender.install()
    return await run.measure(contender, scale)


def _fastest_variants(samples: dict[str, list[float]]) -> dict[str, list[float]]:
    """Where a product entered one row in several ways, keep the way with the highest median."""
    variants = defaultdict(list)
    for contender, figures in samples.items():
        variants[contenders.product(contender)].append(figures)
    return {product: max(ways, key=statistics.median) for product, ways in variants.items()}
