"""Copying beside the application, and then the switch."""

from psycopg.errors import DatabaseError, UndefinedTable

from trunkline import schema
from trunkline.pgmq_import.session import Session

_CHANGES_AT_ONCE = 5000
_CAUGHT_UP = 500  # changes that are quick enough to copy while traffic is stopped


class Outdated(Exception):
    """The installation changed in a way that no trigger sees, and must be looked at again."""


def transfer(session: Session) -> float:
    """Copy what is not yet copied, and switch. Returns the seconds for which traffic stopped."""
    try:
        sources = _watch(session)
        _copy(session, sources)
        session.observer.step("Switching")
        return session.patiently(lambda: _switch(session, sources))
    except DatabaseError as error:
        if error.sqlstate == "TL990" or isinstance(error, UndefinedTable):
            raise Outdated(error.diag.message_primary) from error
        raise


def _watch(session: Session) -> list[int]:
    session.observer.step("Preparing")
    session.patiently(lambda: schema.install(session.connection))
    session.call("create_state")
    session.call("add_preludes")
    for name in session.call("unstaged", "pgmq"):
        session.call("stage", name)
    # Archives first: they change least, so fewer changes pile up for the queues meanwhile.
    sources = session.column("select id from trunkline_import.source order by not is_archive, id")
    for source in sources:
        session.call("watch", source)
    return sources


def _copy(session: Session, sources: list[int]) -> None:
    """Copy whatever differs, and check that nothing does afterwards."""
    for description in ("Counting", "Checking", "Checking again"):
        session.observer.step(description)
        differing = sum(session.call("compare", source)[0] for source in sources)
        if not differing:
            return
        session.observer.step("Copying", differing)
        for source in sources:
            while copied := session.call("copy_batch", source)[0]:
                session.observer.advance(copied)
        _catch_up(session, sources)
    raise Outdated("the copy keeps differing from the old tables")


def _catch_up(session: Session, sources: list[int]) -> None:
    """Copy changes until a round finds few, or is no longer gaining on the application."""
    previous = float("inf")
    while True:
        backlog = dict(
            session.rows("select source_id, count(*) from trunkline_import.change group by 1")
        )
        for source in sources:
            for _ in range(0, backlog.get(source, 0), _CHANGES_AT_ONCE):
                session.call("copy_changes", source, _CHANGES_AT_ONCE)
        total = sum(backlog.values())
        if not _CAUGHT_UP < total < previous:
            return
        previous = total


def _switch(session: Session, sources: list[int]) -> float:
    _catch_up(session, sources)
    # One message is one transaction, which the server ends by itself: a client that dies or hangs
    # cannot leave the traffic stopped.
    script = f"""
        reset synchronous_commit;
        select pg_temp.vacate();
        {schema.install_sql(pgmq=True)}
        select pg_temp.furnish();
        select pg_temp.take_over()
    """
    cursor = session.connection.execute(script.encode())
    while cursor.nextset():
        pass
    [(seconds,)] = cursor
    return float(seconds)
