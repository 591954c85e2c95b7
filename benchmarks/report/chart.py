"""A panel of bars for each scenario, in colours that read on light and dark pages."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import PRODUCTS
from benchmarks.report.results import OURS, Result, RowResult, format_figure, format_ratio

INK, ACCENT, MUTED = "#767d86", "#2f81f7", "#9aa3ad"
BAR_INCHES = 0.23
TITLE_BARS = 2.5  # the room a panel's title takes, in bars
STYLE = {
    "font.size": 10,
    "text.color": INK,
    "ytick.labelcolor": INK,
    "svg.hashsalt": "trunkline",  # the same figures give the same file
}


class Bar(NamedTuple):
    label: str
    length: float
    text: str
    ours: bool = True


def draw(results: list[Result], path: Path) -> None:
    panels = [panel for result in results for panel in _panels(result)]
    if not panels:
        return
    heights = [len(bars) for _, bars in panels]
    inches = BAR_INCHES * sum(height + TITLE_BARS for height in heights)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, inches), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for (axes,), (title, bars) in zip(grid, panels, strict=True):
            _draw_panel(axes, title, bars)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _panels(result: Result) -> list[tuple[str, list[Bar]]]:
    """A few rows get a panel each, with a bar for each product. Many get a bar each."""
    rows = [row for row in result.rows if OURS in row.medians]
    if len(rows) > 2:
        return [(result.title, [_row_bar(row) for row in rows])]
    return [(f"{result.title}: {row.row.label}", _product_bars(row)) for row in rows]


def _product_bars(row: RowResult) -> list[Bar]:
    bars = [
        Bar(PRODUCTS[name], median, format_figure(median, row.row.unit), name == OURS)
        for name, median in row.medians.items()
    ]
    return sorted(bars, key=lambda bar: bar.length, reverse=not row.row.lower_is_better)


def _row_bar(row: RowResult) -> Bar:
    figures = {name: format_figure(median, row.row.unit) for name, median in row.medians.items()}
    ours = figures.pop(OURS)
    peers = ", ".join(f"{PRODUCTS[name]} {figure}" for name, figure in figures.items())
    if row.ratio:
        return Bar(row.row.label, row.ratio, f"{format_ratio(row.ratio)}  ({ours}; {peers})")
    return Bar(row.row.label, row.medians[OURS], f"{ours}  ({peers})" if peers else ours)


def _draw_panel(axes: Axes, title: str, bars: list[Bar]) -> None:
    places = range(len(bars))
    drawn = axes.barh(
        places,
        [bar.length for bar in bars],
        height=0.72,
        color=[ACCENT if bar.ours else MUTED for bar in bars],
    )
    axes.bar_label(drawn, [bar.text for bar in bars], padding=4, fontsize=9)
    axes.set_yticks(places, [bar.label for bar in bars])
    axes.set(xticks=[], ylim=(len(bars) - 0.5, -0.5), frame_on=False)
    axes.set_xlim(0, 1.8 * max(bar.length for bar in bars))
    axes.tick_params(length=0)
    axes.annotate(
        title,
        xy=(0.01, 1),
        xycoords=("figure fraction", "axes fraction"),
        xytext=(0, 8),
        textcoords="offset points",
        fontsize=11,
        fontweight="bold",
    )
