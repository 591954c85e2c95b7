"""results.json holds every scenario's latest result; the pages and the chart are made from it."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from benchmarks.contenders import PRODUCTS
from benchmarks.report import pages
from benchmarks.report.results import Result, judge
from benchmarks.scenarios import SCENARIOS, SWEEP, TARGETS

DIRECTORY = Path(__file__).parents[1] / "results"
CHARTED = ["drain", "send", "wake", "flat"]


def save(name: str, result: Result, directory: Path, only: Collection[str] = ()) -> Result:
    """Replace a scenario's result, or with `only` those products' figures in it, and return it."""
    data = directory / "results.json"
    known = msgspec.json.decode(data.read_bytes(), type=dict[str, Result]) if data.exists() else {}
    known[name] = _merged(name, known[name], result, only) if only and name in known else result

    def among(names: Collection[str]) -> dict[str, Result]:
        return {scenario: known[scenario] for scenario in names if scenario in known}

    directory.mkdir(parents=True, exist_ok=True)
    data.write_bytes(msgspec.json.format(msgspec.json.encode(among(SCENARIOS))) + b"\n")
    (directory / "results.md").write_text(pages.targets(among(TARGETS)))
    (directory / "sweep.md").write_text(pages.sweep(among(SWEEP), among(SCENARIOS)))
    if name in CHARTED:
        from benchmarks.report import chart  # matplotlib is slow to import

        chart.draw(list(among(CHARTED).values()), directory / "results.svg")
    return known[name]


def _merged(name: str, old: Result, new: Result, only: Collection[str]) -> Result:
    samples = {row.row.label: row.samples for row in old.rows}
    for row in new.rows:
        samples[row.row.label] = samples.get(row.row.label, {}) | row.samples
    apart = f"{', '.join(PRODUCTS[product] for product in only)}, on {new.environment['Date']}"
    environment = old.environment | {"Measured apart from the rest": apart}
    return judge(SCENARIOS[name], samples, environment, new.failures)
