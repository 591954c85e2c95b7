"""One run of the import: see where the database stands, and take it on from there."""

from dataclasses import dataclass

import psycopg

from trunkline.client.drivers.psycopg_common import check_dsn
from trunkline.pgmq_import.report import Busy, NoPgmq, Observer, QueueSummary, Report
from trunkline.pgmq_import.session import Session
from trunkline.pgmq_import.transfer import Outdated, transfer

_ROUNDS = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    dry_run: bool = False
    drop_old: bool = False
    cancel: bool = False
    lock_timeout: float | None = None
    timeout: float = 300


def run(dsn: str, options: Options, observer: Observer) -> Report:
    """Import, or carry on with an import that was interrupted. Raises `NoPgmq` or `Busy`."""
    check_dsn(dsn)
    with psycopg.connect(
        dsn,
        autocommit=True,
        prepare_threshold=None,
        client_encoding="utf8",
        fallback_application_name="trunkline import",
    ) as connection:
        session = Session(connection, options.lock_timeout, options.timeout, observer)
        session.load_functions()
        if not options.dry_run:
            session.take_turn()
        report = Report("already_imported")
        try:
            if not session.call("has_function", "pgmq", "_trunkline_queue")[0]:
                _import(session, options, report)
            if report.status in ("imported", "already_imported"):
                _tidy(session, options, report)
        except psycopg.DatabaseError as error:
            if error.sqlstate != "TL991":
                raise
            report.problems.append(str(error.diag.message_primary))
        return report


def _import(session: Session, options: Options, report: Report) -> None:
    if session.call("relation", "pgmq", "meta") == [None]:
        raise NoPgmq(
            "This database has no PGMQ 1.4 or later. For the facade alone, run "
            "`trunkline install --pgmq`."
        )
    session.call("act_as_owner")
    if options.cancel:
        _cancel(session)
        report.status = "cancelled"
        return

    report.status = "refused"
    for _ in range(_ROUNDS):
        report.problems = session.call("problems")
        if report.problems:
            return
        report.notes = session.call("notes")
        if options.dry_run:
            report.status = "planned"
            report.queues = _summary(session, "pgmq")
            return
        try:
            report.pause_seconds = transfer(session)
        except Outdated as outdated:
            reason = outdated
            continue
        report.status = "imported"
        report.queues = _summary(session, "pgmq_old")
        return
    raise Busy(f"Gave up after {_ROUNDS} tries, the last because {reason}.")


def _summary(session: Session, schema: str) -> list[QueueSummary]:
    query = "select * from pg_temp.summary(%s)"
    return [QueueSummary(*row) for row in session.patiently(lambda: session.rows(query, schema))]


def _cancel(session: Session) -> None:
    if session.call("relation", "trunkline_import", "source") != [None]:
        for name in session.column("select distinct name from trunkline_import.source"):
            session.call("unstage", name)
        session.call("drop_state", "pgmq")


def _tidy(session: Session, options: Options, report: Report) -> None:
    """After the switch, whether this run made it or one that was then interrupted."""
    if session.call("has_function", "pgmq_old", "_trunkline_refuse")[0]:
        report.old_tables = "kept"
    if options.dry_run:
        return
    session.call("drop_state", "pgmq_old")
    if options.drop_old and report.old_tables:
        session.call("drop_old")
        report.old_tables = "dropped"
