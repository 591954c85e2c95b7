"""`python -m faults`. Exits with 1 if the contract was broken."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from faults.catalog import KINDS, impossible, run_on_site
from faults.report import report
from faults.run import Options


def main(
    kinds: Annotated[
        list[str] | None, typer.Argument(help=f"By default all: {', '.join(KINDS)}.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the schedule.")] = 1,
    faults: Annotated[int, typer.Option(min=0, help="At least this many; 0 is one of each.")] = 0,
    messages: Annotated[int, typer.Option(min=0, help="Go on until this many are sent.")] = 0,
    minutes: Annotated[float, typer.Option(min=0, help="Stop after this long.")] = float("inf"),
    rate: Annotated[int, typer.Option(min=10, max=20_000, help="Messages a second.")] = 1000,
    overlap: Annotated[
        float, typer.Option(min=0, max=1, help="The share of faults with a long caller beside.")
    ] = 0.2,
) -> None:
    """Run producers and workers under faults, on servers of its own, and check the contract."""
    if unknown := set(kinds or ()) - set(KINDS):
        raise typer.BadParameter(f"no fault is called {min(unknown)!r}. See --help.")
    skipped = {kind: reason for kind, reason in impossible().items() if kind in (kinds or KINDS)}
    for kind, reason in skipped.items():
        if kinds:
            raise typer.BadParameter(f"{kind} cannot run: {reason}.")
        print(f"Skipping {kind}: {reason}.")
    directory = Path(tempfile.mkdtemp(prefix="trunkline-faults-"))
    print(f"The history and logs are in {directory}, and stay there unless the run passes.")
    options = Options(seed, faults, messages, 60 * minutes, rate, overlap)
    result = run_on_site([k for k in kinds or KINDS if k not in skipped], directory, options)
    print(report(result))
    if result.verdict.violations:
        raise typer.Exit(1)
    shutil.rmtree(directory)


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(main)
app()
