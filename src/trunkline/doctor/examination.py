"""Run every check, so that one which cannot run does not stop the others."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

import psycopg

from trunkline.client.drivers.psycopg_common import use_default_formats
from trunkline.doctor import queues, server, vacuum
from trunkline.doctor.findings import Finding, Findings, Patient
from trunkline.errors import PermissionDenied, SchemaMismatch, SchemaMissing

CHECKS: dict[str, Callable[[Patient], Findings]] = {
    "version": server.version,
    "durability": server.durability,
    "listen": server.listen,
    "vacuum": vacuum.holders,
    "bloat": vacuum.bloat,
    "upkeep": queues.upkeep,
    "consumers": queues.consumers,
    "dead-letters": queues.dead_letters,
}


def examine(
    connect: Callable[[], psycopg.Connection[Any]], patience: timedelta, skip: Collection[str] = ()
) -> dict[str, list[Finding]]:
    """Each check's findings, of which there is at least one. `connect` opens in autocommit mode."""
    with connect() as connection:
        patient = Patient(connect, connection, patience)
        return {name: _run(check, patient) for name, check in CHECKS.items() if name not in skip}


def _run(check: Callable[[Patient], Findings], patient: Patient) -> list[Finding]:
    findings: list[Finding] = []
    try:
        with patient.connection.transaction():
            patient.connection.execute("set transaction read only")
            patient.connection.execute("set local statement_timeout = '20s'")
            use_default_formats(patient.connection, local=True)
            findings.extend(check(patient))
    except PermissionDenied:
        findings.append(queues.NO_RIGHTS)
    except (SchemaMissing, SchemaMismatch):
        findings.append(Finding("unchecked", "It needs the schema, at this package's version."))
    except psycopg.errors.UndefinedFunction as error:
        cause = f"The schema is older than this package: {error.diag.message_primary}."
        findings.append(Finding("problem", cause, server.REINSTALL))
    except psycopg.Error as error:
        if patient.connection.broken:
            raise
        findings.append(Finding("unchecked", error.diag.message_primary or str(error)))
    return findings
