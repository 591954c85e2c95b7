"""`trunkline import-pgmq`: move a PGMQ installation, and put the facade in its place."""

from contextlib import ExitStack
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.common import Dsn, Json, Status, Yes, confirm, resolve_dsn, stop
from trunkline.cli.io import output, values

if TYPE_CHECKING:
    from trunkline.pgmq_import import Report

_OUTCOMES = {
    "planned": "This was a dry run, and changed nothing. Nothing stands in the way of the import.",
    "refused": "Nothing was imported. PGMQ is still in service.",
    "imported": "Imported, and the counts agree. Traffic paused for {pause_seconds:.3f} s.",
    "already_imported": "There is nothing to import: schema pgmq is already Trunkline's.",
    "cancelled": "No import is under way now. PGMQ is as it was.",
}
_OLD_TABLES = {
    "kept": "The old tables are in schema pgmq_old. Remove them with --drop-old.",
    "dropped": "The old tables are dropped.",
}


def import_pgmq(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be moved, and change nothing.")
    ] = False,
    drop_old: Annotated[
        bool, typer.Option("--drop-old", help="Drop the old tables once they are imported.")
    ] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Remove what an unfinished import has left.")
    ] = False,
    lock_timeout: Annotated[
        timedelta | None,
        values.duration_option("The longest that a try stalls traffic. Default: 500ms at most."),
    ] = None,
    timeout: Annotated[
        timedelta | None, values.duration_option("How long to keep trying for a lock. Default: 5m.")
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
    dsn: Dsn = None,
) -> None:
    """Move PGMQ's queues to Trunkline while they are in use. It is safe to interrupt and repeat."""
    from trunkline import pgmq_import

    if cancel and (dry_run or drop_old):
        raise typer.BadParameter("--cancel goes with neither --dry-run nor --drop-old.")
    stall = None if lock_timeout is None else lock_timeout.total_seconds()
    if stall is not None and not 0.001 <= stall <= 3600:
        raise typer.BadParameter("--lock-timeout must be from 1ms to 1h.")
    target = resolve_dsn(dsn)
    if drop_old and not dry_run:
        confirm("drop PGMQ's old tables for good, once they are imported", yes)
    options = pgmq_import.Options(
        dry_run=dry_run,
        drop_old=drop_old,
        cancel=cancel,
        lock_timeout=stall,
        timeout=pgmq_import.Options.timeout if timeout is None else timeout.total_seconds(),
    )
    try:
        with _Progress() as progress:
            report = pgmq_import.run(target, options, progress)
    except pgmq_import.NoPgmq as absent:
        raise stop(Status.NOTHING_THERE, str(absent)) from None
    except pgmq_import.Busy as busy:
        raise stop(Status.TIMED_OUT, f"{busy} Run it again to carry on.") from None

    if as_json:
        output.print_json(asdict(report))
    else:
        _show(report)
    if report.problems:
        raise typer.Exit(int(Status.UNHEALTHY))


class _Progress(ExitStack):
    """A bar for the step that is under way."""

    def step(self, description: str, rows: int | None = None) -> None:
        self.close()
        self._update = self.enter_context(output.progress(description, rows))
        self._done, self._rows = 0, rows

    def advance(self, rows: int) -> None:
        self._done += rows
        self._update(self._done, f"{self._done:,} of {self._rows:,} rows")

    def waiting(self, reason: str) -> None:
        output.note(f"Waiting for {reason}.")


def _show(report: "Report") -> None:
    if report.queues:
        traits = ("unlogged", "partitioned", "notifies")
        rows = (
            (
                queue.name,
                *(f"{count:,}" for count in (queue.messages, queue.archived, queue.bindings)),
                ", ".join(trait for trait in traits if getattr(queue, trait)) or None,
            )
            for queue in report.queues
        )
        output.show(output.table(("queue", ">messages", ">archived", ">bindings", "traits"), rows))
    for label, sentences in (("Note", report.notes), ("Problem", report.problems)):
        for sentence in sentences:
            output.say(f"{label}: {sentence}")
    output.say(_OUTCOMES[report.status].format(pause_seconds=report.pause_seconds))
    if report.old_tables:
        output.say(_OLD_TABLES[report.old_tables])
