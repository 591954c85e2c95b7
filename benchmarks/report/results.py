"""A scenario's medians, held against its targets."""

import math
import statistics

import msgspec

from benchmarks.contenders import PRODUCTS
from benchmarks.model import Row, Scenario
from benchmarks.runner import Samples

OURS = "trunkline"
CEILING = "ceiling"


class RowResult(msgspec.Struct):
    row: Row
    samples: dict[str, list[float]]
    medians: dict[str, float]
    ratio: float | None  # how many times as good as the best peer Trunkline was
    met: bool | None  # None without a target, or without the figures to judge it


class Result(msgspec.Struct):
    title: str
    note: str
    environment: dict[str, str]
    rows: list[RowResult]

    @property
    def products(self) -> list[str]:
        return [name for name in PRODUCTS if any(name in row.medians for row in self.rows)]


def judge(scenario: Scenario, samples: Samples, environment: dict[str, str]) -> Result:
    rows = [_judge_row(row, samples[row.label]) for row in scenario.rows if row.label in samples]
    return Result(scenario.title, scenario.note, environment, rows)


def format_figure(figure: float, unit: str) -> str:
    """Three significant digits, which is more than the noise allows."""
    if unit == "%":
        return f"{figure:.0f}%" if figure >= 10 else f"{figure:.1f}%"
    rounded = f"{float(f'{figure:.3g}'):,.10g}"
    return f"{rounded}/s" if unit == "msg/s" else f"{rounded} {unit}"


def format_ratio(ratio: float | None) -> str:
    """Rounded down, so that a near miss never reads as the target."""
    return f"{math.floor(ratio * 100) / 100:.2f}x" if ratio else ""


def _judge_row(row: Row, samples: dict[str, list[float]]) -> RowResult:
    medians = {name: statistics.median(figures) for name, figures in samples.items()}
    ours = medians.get(OURS)
    peers = [median for name, median in medians.items() if name not in (OURS, CEILING)]
    ratio = met = None
    if ours is not None and row.bound is not None:
        met = ours < row.bound if row.lower_is_better else ours >= row.bound
    elif ours is not None and peers:
        ratio = min(peers) / ours if row.lower_is_better else ours / max(peers)
        met = None if row.ratio is None else ratio >= row.ratio
    if ours is not None and row.of_ceiling is not None and CEILING in medians:
        met = met or ours >= row.of_ceiling * medians[CEILING]
    return RowResult(row, samples, medians, ratio, met)
