"""The two pages of results: the targets, and the sweep."""

from collections import defaultdict

from benchmarks.report.results import BARE, Result, RowResult, format_ratio
from benchmarks.report.tables import ONE_ROUND, cells, format_target, markdown_table

GAPS = 12
_LEGEND = (
    "Written by `make bench`; [the method](../README.md) is described beside the code. Figures are "
    f"medians, and {ONE_ROUND} marks one from a single round in a table that had more. A ratio "
    "says how many times as good as the best peer Trunkline was"
)


def targets(results: dict[str, Result]) -> str:
    judged = [(name, row) for name, row in _rows(results) if row.met is not None]
    missed = [
        [name, row.row.label, row.outcome, format_target(row.row)]
        for name, row in judged
        if not row.met
    ]
    return _page(
        results,
        "# Benchmark results",
        "",
        f"{_LEGEND}. See also [the sweep](sweep.md) of every operation, and [the soak](soak.md).",
        "",
        "![A chart of draining, sending, waking and flat cost](results.svg)",
        "",
        "## Targets missed",
        "",
        f"{len(missed)} of {len(judged)}.",
        "",
        *markdown_table(["Scenario", "Row", "Result", "Target"], missed, align="---"),
    )


def sweep(results: dict[str, Result], everything: dict[str, Result]) -> str:
    compared = [(name, row) for name, row in _rows(everything) if row.ratio and row.peer != BARE]
    behind = sorted((row.ratio, name, row.row.label) for name, row in compared if row.ratio < 1)
    gaps = [[name, label, format_ratio(ratio)] for ratio, name, label in behind[:GAPS]]
    return _page(
        results,
        "# The sweep",
        "",
        f"{_LEGEND}. Where no peer has an operation, the ratio is to the bare table, which "
        "keeps none of a queue's rules and is not expected to be beaten.",
        "",
        "## Widest gaps",
        "",
        f"Trunkline is behind a peer in {len(behind)} of the {len(compared)} rows that have one, "
        "here and in [the results](results.md).",
        "",
        *markdown_table(["Scenario", "Row", "Ratio"], gaps, align="---"),
    )


def _rows(results: dict[str, Result]) -> list[tuple[str, RowResult]]:
    return [(name, row) for name, result in results.items() for row in result.rows]


def _page(results: dict[str, Result], *opening: str) -> str:
    lines = list(opening)
    for name, result in results.items():
        rounds = "One round" if result.rounds == 1 else f"{result.rounds} rounds"
        lines += ["", f"## {result.title}", ""]
        lines += [f"`make bench ARGS={name}`. {rounds}. {result.note}", ""]
        for failure in result.failures:
            lines += [f"**A run failed:** `{failure}`", ""]
        header, *rows = cells(result)
        lines += markdown_table(header, rows)
    lines += ["", "## Hardware and versions", ""]
    lines += markdown_table(["", "Value", "Scenarios"], _environment(results), align="---")
    return "\n".join(lines) + "\n"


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
