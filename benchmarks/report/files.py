"""results.json holds every scenario's latest result; the page and the chart are made from it."""

from pathlib import Path

import msgspec

from benchmarks.report import tables
from benchmarks.report.results import Result
from benchmarks.scenarios import SCENARIOS

DIRECTORY = Path(__file__).parents[1] / "results"
CHARTED = ["drain", "send", "wake", "flat"]


def save(name: str, result: Result, directory: Path = DIRECTORY) -> Path:
    """Replace one scenario's result, keep the others, and return the page's path."""
    from benchmarks.report import chart  # matplotlib is slow to import

    data, page, image = (directory / f"results.{suffix}" for suffix in ["json", "md", "svg"])
    known = msgspec.json.decode(data.read_bytes(), type=dict[str, Result]) if data.exists() else {}
    known[name] = result
    results = {scenario: known[scenario] for scenario in SCENARIOS if scenario in known}

    directory.mkdir(exist_ok=True)
    data.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
    page.write_text(tables.markdown(results, image.name))
    if charted := [results[scenario] for scenario in CHARTED if scenario in results]:
        chart.draw(charted, image)
    return page
