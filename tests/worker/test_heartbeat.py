"""How a worker shows in `list_workers`."""

from tests.support import wait_for
from trunkline.client.calls import process_name
from trunkline.worker import lifecycle


def test_a_worker_beats_until_it_stops_and_is_then_gone(app, start, sql, monkeypatch):
    monkeypatch.setattr(lifecycle, "_HEARTBEAT_EVERY", 0.01)
    monkeypatch.setattr(lifecycle, "_SIGN_OFF", 20)
    sql.run("select trunkline.heartbeat('another', '{q}', '{1}')")
    app.handler("q")(lambda message: None)
    running = start(app)
    wait_for(
        lambda: sql.column("select 1 from trunkline.list_workers() where seen_at > started_at")
    )
    app.stop()
    running.result(timeout=20)
    assert sql.column("select name from trunkline.list_workers()") == ["another"]


def test_hosts_that_differ_only_at_the_end_have_different_names(monkeypatch):
    names = set()
    for pod in ["x2x9k", "b7qpl"]:
        monkeypatch.setattr("socket.gethostname", f"orders-worker-7d9f8b6c5-{pod}".__str__)
        names.add(process_name().partition(":")[0])
    assert names == {"orders-worker~-x2x9k", "orders-worker~-b7qpl"}
