"""Upkeep keeps autovacuum off the rows that a snapshot pins, for just as long as it does."""

import pytest

from tests.support import wait_for

STORE = "trunkline.message_0"
USUAL = 10_000


def threshold_after_upkeep(sql):
    sql.client.upkeep()
    return sql.value(f"""
        select o.option_value::integer from pg_class c, pg_options_to_table(c.reloptions) o
        where c.oid = '{STORE}'::regclass and o.option_name = 'autovacuum_vacuum_threshold'
    """)


def leave_dead_rows(sql, thousands):
    for _ in range(thousands):
        sql.client.send_batch("q", range(1000))
    sql.client.purge("q")


def hold_snapshot(sql, holder):
    """As if for the last minute."""
    holder.begin("repeatable read").run("select 1")
    sql.client.send("q", 0)
    sql.run("delete from trunkline.reading")
    sql.client.upkeep()
    sql.run("update trunkline.reading set at = at - interval '1 minute'")
    return holder


def vacuum(sql, leaving, table=STORE):
    sql.run(f"vacuum {STORE}")
    counted = f"""
        select pg_stat_get_last_vacuum_time(t) is not null and pg_stat_get_dead_tuples(t) >= %s
        from cast('{table}' as regclass) t
    """
    wait_for(lambda: sql.value(counted, leaving))


@pytest.fixture
def holder(sql, connect):
    sql.run(f"alter table {STORE} set (autovacuum_enabled = off)")
    holder = hold_snapshot(sql, connect())
    leave_dead_rows(sql, 12)
    return holder


def test_the_threshold_stays_above_the_pinned_rows_until_the_snapshot_ends(sql, holder):
    assert threshold_after_upkeep(sql) == USUAL  # the first vacuum may still remove older rows
    vacuum(sql, leaving=12_000)
    raised = threshold_after_upkeep(sql)
    assert raised > 24_000

    leave_dead_rows(sql, raised // 2000)
    vacuum(sql, leaving=raised // 2)
    assert threshold_after_upkeep(sql) > raised

    holder.rollback()
    assert threshold_after_upkeep(sql) == USUAL


def test_snapshots_that_overlap_do_not_keep_vacuum_away(sql, connect, holder):
    vacuum(sql, leaving=12_000)
    assert threshold_after_upkeep(sql) > USUAL
    sql.client.send("q", 0)
    connect().begin("repeatable read").run("select 1")
    holder.rollback()
    assert threshold_after_upkeep(sql) == USUAL


def test_upkeep_passes_over_a_store_that_is_being_vacuumed(sql, connect, holder):
    vacuum(sql, leaving=12_000)
    rival = connect().begin()
    rival.run(f"lock table {STORE} in share update exclusive mode")
    assert threshold_after_upkeep(sql) == USUAL
    rival.rollback()
    assert threshold_after_upkeep(sql) > USUAL


def test_large_bodies_are_spared_too(sql, connect):
    toast = sql.value("select reltoastrelid from pg_class where oid = %s::regclass", STORE)
    options = f"select reloptions from pg_class where oid = {toast}"
    sql.run(f"alter table {STORE} set (toast.autovacuum_enabled = off)")
    sql.run(f"alter table {STORE} alter body set storage external")
    usual, holder = sql.value(options), hold_snapshot(sql, connect())
    sql.client.send_batch("q", ["x" * 1_000_000] * 24)
    sql.client.purge("q")
    vacuum(sql, leaving=12_000, table=toast)
    sql.client.upkeep()
    assert f"autovacuum_vacuum_threshold={USUAL}" in set(usual) - set(sql.value(options))
    holder.rollback()
    sql.client.upkeep()
    assert set(sql.value(options)) == set(usual)


def test_a_threshold_in_any_notation_is_put_back(sql):
    sql.run(f"alter table {STORE} set (autovacuum_vacuum_threshold = 1e5)")
    assert threshold_after_upkeep(sql) == USUAL
