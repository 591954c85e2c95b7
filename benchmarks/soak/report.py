"""The soak's page and chart, made from its records."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.contenders import PRODUCTS
from benchmarks.report.chart import ACCENT, INK, MUTED, STYLE
from benchmarks.report.results import OURS, format_figure
from benchmarks.report.tables import markdown_table
from benchmarks.soak import lane, verdict
from benchmarks.soak.record import Record

PEER = "#e8833a"
_PANELS = {
    "rate": "Messages handled a second",
    "p99_ms": "p99 latency, ms",
    "table_mb": "Tables and indexes, MB",
    "memory_mb": "Worker memory, MB",
}
_PHASE_COLUMNS = {
    "Rate": "msg/s",
    "p99": "ms",
    "Worst p99": "ms",
    "Tables": "MB",
    "Growth": "MB/s",
    "Worker": "MB",
}


def write(records: list[Record], directory: Path) -> Path:
    page = directory / "soak.md"
    page.write_text("\n".join(_lines(records)) + "\n")
    _draw(records, directory / "soak.svg")
    return page


def _lines(records: list[Record]) -> list[str]:
    seconds = records[0].seconds
    lines = [
        "# Soak results",
        "",
        f"Written by `make soak`: {seconds / 60:g} minutes at half of each queue's peak rate, with "
        f"a snapshot held for the middle {seconds / 120:g}. [The method](../README.md#soak) is "
        "described beside the code.",
        "",
        "![Throughput, latency, table size and worker memory over time](soak.svg)",
    ]
    for record in records:
        if record.error:
            lines += ["", f"**{PRODUCTS[record.product]} failed:** {record.error}"]
    if finished := [record for record in records if not record.error]:
        lines += ["", "## Verdict", "", *_verdict(finished), "", "## Messages", ""]
        lines += [*_messages(finished), "", "## Phases", ""]
        lines += [
            f"p99 is taken for each {seconds / lane.WINDOWS:.3g} seconds. The table gives a "
            "phase's median and its worst. Sizes are at the phase's end, and a queue whose sender "
            "was held back had less to store.",
            "",
            *_phases(finished),
        ]
    facts = dict.fromkeys(fact for record in records for fact in record.environment.items())
    table = markdown_table(["", "Value"], map(list, facts), align="---")
    return [*lines, "", "## Hardware and versions", "", *table]


def _by_product(records: list[Record], columns: list[dict[str, str]]) -> list[str]:
    header = ["", *(PRODUCTS[record.product] for record in records)]
    return markdown_table(header, ([row, *(c[row] for c in columns)] for row in columns[0]))


def _verdict(records: list[Record]) -> list[str]:
    answers = [
        {claim: "yes" if held else "**no**" for claim, held in verdict.claims(record).items()}
        for record in records
    ]
    return _by_product(records, answers)


def _messages(records: list[Record]) -> list[str]:
    columns = [
        {
            "Peak rate": format_figure(record.peak, "msg/s"),
            "Offered rate": format_figure(record.rate, "msg/s"),
            "Snapshot held": f"{(record.snapshot_until or 0) - (record.snapshot_from or 0):.0f} s",
            "Sent": f"{record.sent:,}",
            f"Not sent, with {lane.MAX_BACKLOG_SECONDS} s of backlog": f"{record.held_back:,}",
            "Delivered": f"{record.delivered:,}",
            "Delivered again": f"{record.repeated:,}",
            f"Still queued {lane.DRAIN_SECONDS} s after the last send": f"{record.waiting:,}",
            "Lost": f"{record.lost:,}",
        }
        for record in records
    ]
    return _by_product(records, columns)


def _phases(records: list[Record]) -> list[str]:
    rows = [
        [f"{PRODUCTS[record.product]}: {name}", *map(format_figure, phase, _PHASE_COLUMNS.values())]
        for record in records
        for name, phase in verdict.phases(record).items()
    ]
    return markdown_table(["", *_PHASE_COLUMNS], rows)


def _draw(records: list[Record], path: Path) -> None:
    axis_colours = {"xtick.color": INK, "ytick.color": INK, "axes.edgecolor": MUTED}
    with matplotlib.rc_context(STYLE | axis_colours):
        figure = Figure(figsize=(9, 8), layout="constrained")
        grid = figure.subplots(len(_PANELS), sharex=True)
        for axes, (field, title) in zip(grid, _PANELS.items(), strict=True):
            for record in records:
                axes.plot(
                    [window.end / 60 for window in record.windows],
                    [getattr(window, field) for window in record.windows],
                    color=ACCENT if record.product == OURS else PEER,
                    label=PRODUCTS[record.product],
                    linewidth=1.3,
                )
            if (taken := records[0].snapshot_from) and (freed := records[0].snapshot_until):
                axes.axvspan(taken / 60, freed / 60, color=MUTED, alpha=0.15, label="Snapshot held")
            axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
            axes.spines[["top", "right"]].set_visible(False)
            if field == "p99_ms" and any(record.windows for record in records):
                axes.set_yscale("log")
            else:
                axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
            axes.yaxis.set_major_formatter("{x:,.0f}")
        grid[-1].set_xlabel("Minutes", color=INK)
        figure.legend(
            *grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
        )
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
