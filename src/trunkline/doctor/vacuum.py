"""Checks of vacuum: what holds it back, and what has piled up."""

from datetime import timedelta
from typing import Any

from psycopg import sql

from trunkline.doctor.findings import Finding, Findings, Patient
from trunkline.humanize import age, count
from trunkline.records import VacuumHolder

_MANY_TRANSACTIONS = 1_000_000
_MANY_DEAD_ROWS = 50_000
_LARGE_TABLE = 128 << 20
_BYTES_PER_ROW = 4096  # a page holds at least two rows, since larger values are stored outside it

_SESSION = """
    select usename as role, nullif(application_name, '') as application,
           host(client_addr) as address, state
    from pg_stat_activity where pid = %s::integer
"""
_IDLE_LOGICAL_SLOTS = """
    select slot_name from pg_replication_slots
    where not active and xmin is null and catalog_xmin is not null order by 1
"""
_TABLES = """
    select format('%I.%I', s.schemaname, s.relname) as name, s.n_live_tup as live,
           s.n_dead_tup as dead, b.bytes, pg_size_pretty(b.bytes) as size,
           greatest(s.last_vacuum, s.last_autovacuum) as vacuumed_at,
           exists (select from pg_options_to_table(c.reloptions) o
                   where case when o.option_name = 'autovacuum_enabled'
                              then not o.option_value::boolean end) as exempt
    from pg_stat_user_tables s join pg_class c on c.oid = s.relid, pg_relation_size(c.oid) b (bytes)
    where s.schemaname = 'trunkline' and c.relkind = 'r' order by s.n_dead_tup desc
"""
_ON_THE_STANDBY = (
    "End the long query on the standby, or set hot_standby_feedback = off there, which cancels "
    "such queries instead."
)


def holders(patient: Patient) -> Findings:
    found = patient.client.vacuum_holders()
    findings = [finding for holder in found if (finding := _judge(patient, holder))]
    for (slot,) in patient.rows(_IDLE_LOGICAL_SLOTS):
        cause = (
            f"Nothing reads the logical slot {slot}, which keeps WAL and the catalogs' dead rows."
        )
        findings.append(Finding("warning", cause, _drop_slot(slot)))
    if patient.is_standby and not findings:
        findings.append(
            Finding("unchecked", "A standby cannot see what holds it back.", "Examine the primary.")
        )
    oldest = max((holder.age for holder in found if holder.age), default=None)
    aside = f" The oldest snapshot is {age(oldest)} old." if oldest else ""
    yield from findings or [Finding("ok", f"Nothing has held back vacuum for long.{aside}")]


def _judge(patient: Patient, holder: VacuumHolder) -> Finding | None:
    who, remedy, abandoned = _identify(patient, holder)
    behind = holder.xid_age or 0
    extent = [age(holder.age)] if holder.age is not None else []
    extent += [count(behind, "transaction")] if behind else []
    cause = f"{who} has held back vacuum" + (f" for {' and '.join(extent)}." if extent else ".")
    overdue = (holder.age or timedelta()) >= patient.patience
    if overdue or abandoned or behind >= _MANY_TRANSACTIONS:
        return Finding("problem", cause, remedy)
    if holder.age is None and behind and not _is_dated(patient):
        return Finding(
            "unchecked",
            f"{cause} This role cannot see for how long.",
            "Run upkeep, whose samples date it, or grant pg_read_all_stats to see sessions' times.",
        )
    return None


def _is_dated(patient: Patient) -> bool:
    """While upkeep takes samples, a holder with no age is younger than the last of them."""
    return any(not queue.stale for queue in patient.queues)


def _identify(patient: Patient, holder: VacuumHolder) -> tuple[str, str, bool]:
    """Who it is, the remedy, and whether it is sure not to end by itself."""
    match holder.kind:
        case "transaction":
            return (
                f"The transaction of {_session(patient, holder.name)}",
                f"Commit or roll it back, or end it: select pg_terminate_backend({holder.name}); "
                "idle_in_transaction_session_timeout ends forgotten ones.",
                False,
            )
        case "prepared transaction":
            name = sql.quote(holder.name)
            return (
                f"The prepared transaction {name}",
                f"Find out what its coordinator decided, then: commit prepared {name}; "
                f"or: rollback prepared {name};",
                False,
            )
        case "standby":
            who = f"Feedback from the standby served by {_session(patient, holder.name)}"
            return who, _ON_THE_STANDBY, False
        case "replication slot":
            query = "select from pg_replication_slots where slot_name = %s and active"
            if patient.connection.execute(query, [holder.name]).rowcount:
                return f"The standby on replication slot {holder.name}", _ON_THE_STANDBY, False
            return f"The unused replication slot {holder.name}", _drop_slot(holder.name), True
        case _:
            return "Something on the primary", "Examine the primary, which can name it.", False


def _session(patient: Patient, pid: str | None) -> str:
    facts = [
        f"{name} {value}"
        for session in patient.rows(_SESSION, pid)
        for name, value in session._asdict().items()
        if value
    ]
    return f"process {pid} ({', '.join(facts) or 'now gone'})"


def _drop_slot(slot: str | None) -> str:
    return (
        "Start its standby or subscriber again. If that is gone for good: "
        f"select pg_drop_replication_slot({sql.quote(slot)});"
    )


def bloat(patient: Patient) -> Findings:
    if patient.is_standby:
        yield Finding("unchecked", "A standby does not count dead rows.", "Examine the primary.")
        return
    findings = [
        Finding(
            "problem",
            f"{name} is off, so dead rows are never removed.",
            f"As a superuser: alter system set {name} = on; select pg_reload_conf();",
        )
        for name in ("autovacuum", "track_counts")
        if patient.setting(name) == "off"
    ]
    tables = patient.rows(_TABLES)
    findings += [finding for table in tables for finding in _judge_table(patient, table)]
    if not tables:
        findings.append(Finding("unchecked", "The schema has no tables."))
    dead = count(sum(table.dead for table in tables), "dead row")
    yield from findings or [Finding("ok", f"Autovacuum is on, and the tables hold {dead}.")]


def _judge_table(patient: Patient, table: Any) -> Findings:
    if table.exempt:
        yield Finding(
            "problem",
            f"Autovacuum is switched off for {table.name}.",
            f"alter table {table.name} reset (autovacuum_enabled);",
        )
    if table.dead >= max(_MANY_DEAD_ROWS, table.live):
        last = f"{age(patient.since(table.vacuumed_at))} ago" if table.vacuumed_at else "never"
        yield Finding(
            "warning",
            f"{table.name} has {count(table.dead, 'dead row')} beside {table.live:,} live, in "
            f"{table.size}. Last vacuum: {last}.",
            f"End whatever holds back vacuum, then: vacuum {table.name}; On a busy queue they "
            "gather between runs of autovacuum, so lower autovacuum_naptime.",
        )
    # Before a vacuum there is no empty space, and after a crash the counts are zero until the next.
    elif table.vacuumed_at and table.bytes >= max(
        _LARGE_TABLE, 2 * _BYTES_PER_ROW * (table.live + table.dead)
    ):
        yield Finding(
            "warning",
            f"{table.name} takes {table.size} for {count(table.live, 'row')}. The rest is empty "
            "space from an earlier backlog, which new rows will use.",
            f"To give it back, while its queues can stand a pause: vacuum full {table.name};",
        )
