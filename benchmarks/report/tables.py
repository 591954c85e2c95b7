"""The same table for the terminal and for Markdown."""

from collections import defaultdict
from collections.abc import Iterable

from rich import box
from rich.table import Table

from benchmarks.contenders import PRODUCTS
from benchmarks.model import Row
from benchmarks.report.results import Result, RowResult, format_figure, format_ratio

_VERDICTS = {True: "met", False: "missed", None: ""}
_COLOURS = {True: "green", False: "red", None: "default"}


def terminal_table(result: Result) -> Table:
    header, *lines = _cells(result)
    table = Table(*header, title=result.title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify, column.overflow = "right", "fold"
    for row, (*cells, verdict) in zip(result.rows, lines, strict=True):
        table.add_row(*cells, f"[{_COLOURS[row.met]}]{verdict}")
    return table


def markdown(results: dict[str, Result], chart: str) -> str:
    lines = [
        "# Benchmark results",
        "",
        "Written by `make bench`; [the method](../README.md) is described beside the code. Figures",
        "are medians. A ratio says how many times as good as the best peer Trunkline was.",
        "",
        f"![A chart of draining, sending, waking and flat cost]({chart})",
    ]
    for name, result in results.items():
        header, *rows = _cells(result)
        lines += ["", f"## {result.title}", "", f"`make bench ARGS={name}`. {result.note}", ""]
        lines += markdown_table(header, rows)
    lines += ["", "## Hardware and versions", ""]
    lines += markdown_table(["", "Value", "Scenarios"], _environment(results), align="---")
    return "\n".join(lines) + "\n"


def _cells(result: Result) -> list[list[str]]:
    products = result.products
    compared = any(row.ratio for row in result.rows)
    header = ["", *(PRODUCTS[name] for name in products), *["Ratio"] * compared, "Target", "Result"]
    return [header] + [
        [
            row.row.label,
            *(_figure(row, name) for name in products),
            *[format_ratio(row.ratio)] * compared,
            _target(row.row),
            _VERDICTS[row.met],
        ]
        for row in result.rows
    ]


def _figure(row: RowResult, product: str) -> str:
    return format_figure(row.medians[product], row.row.unit) if product in row.medians else ""


def _target(row: Row) -> str:
    if row.bound is not None:
        return ("under " if row.lower_is_better else "") + format_figure(row.bound, row.unit)
    if row.ratio is None:
        return ""
    if row.of_ceiling is not None:
        return f"{row.ratio:g}x, or {row.of_ceiling:.0%} of ceiling"
    return "ahead" if row.ratio == 1 else f"{row.ratio:g}x"


def _environment(results: dict[str, Result]) -> list[list[str]]:
    """A line for each distinct value, since scenarios can be measured on different days."""
    users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, result in results.items():
        for fact, value in result.environment.items():
            users[fact][value].append(name)
    return [
        [fact, value, "all" if len(names) == len(results) else ", ".join(names)]
        for fact, values in users.items()
        for value, names in values.items()
    ]


def markdown_table(header: list[str], rows: Iterable[list[str]], align: str = "--:") -> list[str]:
    rule = ["---"] + [align] * (len(header) - 1)
    return [f"| {' | '.join(cells)} |" for cells in [header, rule, *rows]]
