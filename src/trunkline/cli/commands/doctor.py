"""`trunkline doctor`: print what the examination finds."""

from collections import Counter
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.common import Dsn, Json, Status, open_connection
from trunkline.cli.io import output, values
from trunkline.humanize import count

if TYPE_CHECKING:
    from trunkline.doctor import Finding

_STYLES = {"problem": "bold red", "warning": "yellow", "unchecked": "cyan", "ok": "green"}
_SHOWN = 10  # findings of one check


def doctor(
    patience: Annotated[
        timedelta | None,
        values.duration_option("How long anything may be held or overdue. Default: 1m."),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Leave a check out. Repeat it.")
    ] = None,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Find what is wrong, and name its cause and its remedy."""
    from trunkline.doctor import CHECKS, examine

    if unknown := set(skip or ()) - CHECKS.keys():
        raise typer.BadParameter(f"{min(unknown)!r} is none of the checks: {', '.join(CHECKS)}.")
    with output.progress("Examining"):
        results = examine(
            lambda: open_connection(dsn),
            timedelta(minutes=1) if patience is None else patience,
            skip or (),
        )
    tally = Counter(finding.status for findings in results.values() for finding in findings)
    if as_json:
        output.print_json([{"check": c, **vars(f)} for c in results for f in results[c]])
    else:
        _show(results)
        output.say("")
        output.say(
            f"{count(tally['problem'], 'problem')}, {count(tally['warning'], 'warning')}"
            + f", {tally['unchecked']} not checked" * bool(tally["unchecked"])
            + "."
        )
    if tally["problem"]:
        raise typer.Exit(int(Status.UNHEALTHY))


def _show(results: dict[str, list["Finding"]]) -> None:
    from rich.table import Table

    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, style="bold")
    grid.add_column(overflow="fold")
    for check, findings in results.items():
        worst_first = sorted(findings, key=lambda finding: list(_STYLES).index(finding.status))
        for finding in worst_first[:_SHOWN]:
            status = output.cell(finding.status, _STYLES[finding.status])
            grid.add_row(status, check, output.cell(finding.cause))
            if finding.remedy:
                grid.add_row("", output.cell("remedy", "not bold dim"), output.cell(finding.remedy))
        if len(findings) > _SHOWN:
            grid.add_row("", check, f"And {len(findings) - _SHOWN} more, which --json lists.")
    output.show(grid)
