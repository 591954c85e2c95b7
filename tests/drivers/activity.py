"""Watching, and ending, the other connections to a database."""

from tests.support import wait_for

OTHERS = (
    "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid() "
    "and backend_type = 'client backend'"
)


def terminate_others(sql):
    """End every other connection to this database, and return how many there were."""
    pids = sql.column(f"select pid, pg_terminate_backend(pid) {OTHERS}")
    wait_for(lambda: not sql.value(f"select count(*) {OTHERS} and pid = any(%s)", pids))
    return len(pids)


def wait_until_waiting(sql):
    """Return once a consumer has found nothing, and has asked to be woken."""
    query = f"select count(*) {OTHERS} and state = 'idle' and strpos(query, 'prepare_wait') > 0"
    wait_for(lambda: sql.value(query))


def wait_for_a_lull(sql):
    """Return just after a poll, once polls are so far apart that the next is a second away."""
    latest = f"select max(query_start) {OTHERS}"
    wait_for(lambda: sql.value(f"select ({latest}) < clock_timestamp() - interval '0.55 s'"))
    last = sql.value(latest)
    wait_for(lambda: sql.value(latest) != last)
    wait_until_waiting(sql)
