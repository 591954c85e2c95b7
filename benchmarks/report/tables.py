"""The same table for the terminal and for Markdown."""

from collections.abc import Iterable

from rich import box
from rich.table import Table

from benchmarks.contenders import PRODUCTS
from benchmarks.model import Row
from benchmarks.report.results import Result, RowResult, format_figure, format_ratio

ONE_ROUND = "†"
_VERDICTS = {True: "met", False: "missed", None: ""}
_COLOURED = {"met": "[green]met", "missed": "[red]missed"}


def terminal_table(result: Result) -> Table:
    header, *lines = cells(result)
    table = Table(*header, title=result.title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify, column.overflow = "right", "fold"
    for line in lines:
        table.add_row(*(_COLOURED.get(cell, cell) for cell in line))
    return table


def markdown_table(header: list[str], rows: Iterable[list[str]], align: str = "--:") -> list[str]:
    rule = ["---"] + [align] * (len(header) - 1)
    return [f"| {' | '.join(line)} |" for line in [header, rule, *rows]]


def cells(result: Result) -> list[list[str]]:
    """The header and then the rows, without any column that would be empty."""
    rows, rounds = result.rows, result.rounds
    columns = [
        *(
            [PRODUCTS.get(name, name), *(_figure(row, name, rounds) for row in rows)]
            for name in result.columns
        ),
        ["Ratio", *(format_ratio(row.ratio) for row in rows)],
        ["Target", *(format_target(row.row) for row in rows)],
        ["Result", *(_VERDICTS[row.met] for row in rows)],
    ]
    labels = ["", *(row.row.label for row in rows)]
    filled = [column for column in columns if any(column[1:])]
    return [list(line) for line in zip(labels, *filled, strict=True)]


def format_target(row: Row) -> str:
    if row.bound is not None:
        return ("under " if row.lower_is_better else "") + format_figure(row.bound, row.unit)
    if row.ratio is None:
        return ""
    if row.of_ceiling is not None:
        return f"{row.ratio:g}x, or {row.of_ceiling:.0%} of ceiling"
    return "ahead" if row.ratio == 1 else f"{row.ratio:g}x"


def _figure(row: RowResult, column: str, rounds: int) -> str:
    if column not in row.medians:
        return ""
    mark = ONE_ROUND if len(row.samples[column]) == 1 < rounds else ""
    return format_figure(row.medians[column], row.row.unit) + mark
