"""A scenario's medians, held against its targets."""

import math
import statistics

import msgspec

from benchmarks.contenders import PRODUCTS
from benchmarks.model import Row, Scenario
from benchmarks.runner import Samples

OURS = "trunkline"
CEILING = "ceiling"
BARE = "table"


class RowResult(msgspec.Struct):
    row: Row
    samples: dict[str, list[float]]
    medians: dict[str, float]
    ratio: float | None  # how many times as good as the best peer Trunkline was
    met: bool | None  # None without a target, or without the figures to judge it
    peer: str | None = None  # the one that the ratio is to

    @property
    def outcome(self) -> str:
        return format_ratio(self.ratio) or format_figure(self.medians[OURS], self.row.unit)


class Result(msgspec.Struct):
    title: str
    note: str
    environment: dict[str, str]
    rows: list[RowResult]
    failures: list[str] = []

    @property
    def columns(self) -> list[str]:
        """Trunkline, then any other ways of using it, then the rest."""
        found = dict.fromkeys(name for row in self.rows for name in row.medians)
        order = [OURS, *(name for name in found if name not in PRODUCTS), *PRODUCTS]
        return [name for name in dict.fromkeys(order) if name in found]

    @property
    def rounds(self) -> int:
        return max((len(each) for row in self.rows for each in row.samples.values()), default=1)


def judge(
    scenario: Scenario, samples: Samples, environment: dict[str, str], failures: list[str]
) -> Result:
    rows = [_judge_row(row, samples[row.label]) for row in scenario.rows if row.label in samples]
    return Result(scenario.title, scenario.note, environment, rows, failures)


def format_figure(figure: float, unit: str) -> str:
    """Three significant digits, which is more than the noise allows."""
    if unit == "%":
        return f"{figure:.0f}%" if figure >= 10 else f"{figure:.1f}%"
    rounded = f"{float(f'{figure:.3g}'):,.10g}"
    return f"{rounded}/s" if unit == "msg/s" else f"{rounded} {unit}".rstrip()


def format_ratio(ratio: float | None) -> str:
    """Rounded down, so that a near miss never reads as the target."""
    if not ratio:
        return ""
    places = 0 if ratio >= 100 else max(2, -math.floor(math.log10(ratio)))
    return f"{math.floor(ratio * 10**places) / 10**places:,.{places}f}x"


def _judge_row(row: Row, samples: dict[str, list[float]]) -> RowResult:
    medians = {name: statistics.median(figures) for name, figures in samples.items()}
    ours = medians.get(OURS)
    rivals = [name for name in PRODUCTS if medians.get(name) and name not in (OURS, CEILING)]
    peers = [name for name in rivals if name != BARE] or rivals
    ratio = met = peer = None
    if ours is not None and row.bound is not None:
        met = ours < row.bound if row.lower_is_better else ours >= row.bound
    elif ours and peers:
        peer = (min if row.lower_is_better else max)(peers, key=medians.__getitem__)
        ratio = medians[peer] / ours if row.lower_is_better else ours / medians[peer]
        met = None if row.ratio is None else ratio >= row.ratio
    if ours is not None and row.of_ceiling is not None and CEILING in medians:
        met = met or ours >= row.of_ceiling * medians[CEILING]
    return RowResult(row, samples, medians, ratio, met, peer)
