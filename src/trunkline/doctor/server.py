"""Checks of the server and the way to it: versions, durability and notifications."""

from trunkline._sync.client.drivers.poolers import try_notifying
from trunkline.client.drivers import version as handshake
from trunkline.doctor.findings import Finding, Findings, Patient
from trunkline.errors import SchemaMismatch, SchemaMissing

REINSTALL = "Run `trunkline install` as the database's owner."

_NOTIFICATION_WAIT = 2.0  # seconds
_OBSTACLES = {
    "pooled": "The DSN leads to a pooler, through which consumers do not listen",
    "unheard": "A notification never reached its listener",
}
_RISKS = {
    "fsync": "a power cut can corrupt the database",
    "full_page_writes": "a power cut can corrupt the database, unless its disk never tears pages",
    "synchronous_commit": "a crash can lose sends and acks that had committed",
}
_NOTIFIES = "select nullif(current_setting('trunkline.notify', true), '')::boolean is not false"
_SWITCHED_OFF = """
    select s.setrole::regrole::text as role, s.setrole <> 0 as for_role,
           quote_ident(d.datname) as database
    from pg_db_role_setting s left join pg_database d on d.oid = s.setdatabase
    where (s.setdatabase = 0 or d.datname = current_database())
      and exists (select from unnest(s.setconfig) c
                  where c ~* '^synchronous_commit=(off|false|no|0)$')
    order by 1
"""


def version(patient: Patient) -> Findings:
    try:
        for query in handshake.QUERIES:
            handshake.check(patient.rows(query))
    except (SchemaMissing, SchemaMismatch) as error:
        cause, _, remedy = str(error).partition(". ")
        yield Finding("problem", f"{cause}.", remedy)
    else:
        server = str(patient.setting("server_version")).split()[0]
        yield Finding("ok", f"Schema version {handshake.SCHEMA_VERSION}, on PostgreSQL {server}.")


def durability(patient: Patient) -> Findings:
    # Neon's servers keep nothing on their own disks, and run with fsync off by design.
    if any(map(patient.setting, ("neon.tenant_id", "neon.timeline_id"))):
        needed = ["synchronous_commit"]
        good = "synchronous_commit is on, and Neon's storage makes commits durable without fsync."
    else:
        needed, good = list(_RISKS), "fsync, full_page_writes and synchronous_commit are on."
    yield from [*_server_settings(patient, needed), *_overrides(patient)] or [Finding("ok", good)]
    unlogged = [queue.name for queue in patient.client.list_queues() if queue.storage == "unlogged"]
    if unlogged:
        yield Finding(
            "warning",
            f"A crash or a failover empties the unlogged queues: {', '.join(unlogged)}.",
            "If their messages matter, use queues with shared or dedicated storage.",
        )


def _server_settings(patient: Patient, needed: list[str]) -> Findings:
    query = "select name, source from pg_settings where name = any(%s) and setting = 'off'"
    for name, source in patient.rows(query, needed):
        if source in ("database", "user", "database user", "global"):
            continue  # _overrides names it
        remedy = {
            "client": "Take it out of the DSN's options, or out of PGOPTIONS.",
            "command line": "Take it off the server's command line, and restart the server.",
        }.get(source, f"As a superuser: alter system set {name} = on; select pg_reload_conf();")
        yield Finding("problem", f"{name} is off, so {_RISKS[name]}.", remedy)


def _overrides(patient: Patient) -> Findings:
    for found in patient.rows(_SWITCHED_OFF):
        if found.for_role:
            scope = f"role {found.role}" + (f" in database {found.database}" * bool(found.database))
        else:
            scope = f"database {found.database}" if found.database else "role all"
        yield Finding(
            "problem",
            f"synchronous_commit is off for {scope}, so {_RISKS['synchronous_commit']}.",
            f"alter {scope} reset synchronous_commit;",
        )


def listen(patient: Patient) -> Findings:
    if patient.is_standby:
        yield Finding("unchecked", "A standby has no notifications.", "Examine the primary.")
        return
    with patient.connect() as listener:
        obstacle = _OBSTACLES.get(try_notifying(listener, _NOTIFICATION_WAIT))
    if obstacle:
        yield Finding(
            "problem",
            f"{obstacle}. Nothing is lost, but idle consumers find messages only when they poll.",
            "Give workers a listen_dsn that leads to PostgreSQL itself, or to a session pool. "
            "The rest can stay behind the pooler, and `--skip listen` leaves this check out.",
        )
    elif not patient.rows(_NOTIFIES)[0][0]:
        yield Finding(
            "warning",
            "trunkline.notify is off for this whole session, so its sends wake no consumer.",
            "Switch it off only in transactions that you prepare, with `set local`.",
        )
    else:
        yield Finding("ok", "Notifications arrive.")
