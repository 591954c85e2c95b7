"""The checker can fail: each engine here is broken on purpose, and a run must say how."""

import pytest

from faults.receiving import receive, settle
from faults.report import report
from faults.run import Options, run
from faults.sending import transaction
from faults.workload import BULK, KEYED, LEASE
from tests.support import ids, wait_for
from trunkline import Client

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def replace_body(sql):
    def replace(function, body):
        """Fails if the engine no longer has exactly one PL/pgSQL function of that name."""
        head = sql.value(
            "select split_part(pg_get_functiondef(%s::regproc), 'AS $function$', 1)", function
        )
        assert "LANGUAGE plpgsql" in head
        sql.run(f"{head} as $$ begin {body} end $$")

    return replace


def ack_late(scene):
    """As the run's own consumer does now and then."""

    def overtaken():
        late = receive(scene.history, connection, 0)
        again = receive(scene.history, connection, LEASE)
        with connection.transaction():
            settle(scene.history, connection, late)
        return set(ids(late)) & set(ids(again))

    with scene.connect() as connection:
        wait_for(overtaken, timeout=120)


def commit_below_the_watermark(scene):
    shipment = scene.shipment({BULK: 5})
    passed = """
        select bool_or(w.from_id > %s) from trunkline.watermark w
        join trunkline.queue q on q.id = w.queue_id where q.name = %s and w.scan = 'claim'
    """
    with scene.connect() as connection, transaction(connection, shipment):
        shipment.send(Client(connection))
        last = shipment.last_ids[BULK], BULK.name
        wait_for(lambda: connection.execute(passed, last).fetchone()[0], timeout=120)


def send_many(scene):
    shipment = scene.shipment({KEYED: 200})
    with Client(scene.dsn) as client:
        shipment.send(client)
    shipment.committed()


def violations(dsn, directory, fault, **options):
    """A run ends at the first violation that it notices."""
    result = run(dsn, {"fault": fault}, directory, Options(**options))
    print(report(result))
    return set(result.verdict.violations)


def test_an_ack_that_ignores_the_receipt(dsn, tmp_path, replace_body):
    replace_body("trunkline.ack_batch", "return query select trunkline.cancel_batch(queue, ids);")
    assert "stale ack" in violations(dsn, tmp_path, ack_late, faults=3)


def test_a_watermark_that_ignores_open_transactions(dsn, tmp_path, sql):
    sql.run("""
        create or replace function trunkline._is_uncovered(xid xid8, seen pg_snapshot)
        returns boolean language sql as 'select false'""")
    # Even a sound engine leaves messages "stranded" when the run loses its patience.
    assert "lost" in violations(dsn, tmp_path, commit_below_the_watermark, patience=3)


def test_a_key_whose_turn_goes_to_its_newest_message(dsn, tmp_path, sql):
    source = sql.value("select pg_get_functiondef('trunkline._head'::regproc)")
    assert source.count("order by m.id limit 1") == 1
    sql.run(source.replace("order by m.id limit 1", "order by m.id desc limit 1"))
    assert "key order" in violations(dsn, tmp_path, send_many, faults=3, patience=5)
