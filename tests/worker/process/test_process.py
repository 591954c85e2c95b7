"""A worker's process exits on time, and says how it is, whatever its handlers do."""

import json
import re
import signal
from http.client import HTTPConnection

from tests.support import wait_for
from tests.worker.waiting import live, wait_until_empty
from trunkline import Client


def health(worker):
    port = wait_for(lambda: re.search(r"on 127\.0\.0\.1 port (\d+)", worker.output))[1]
    connection = HTTPConnection("127.0.0.1", int(port), timeout=20)
    connection.request("GET", "/")
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_sigterm_ends_every_kind_of_stuck_worker(spawn, new_database):
    cases = {  # all at once, because each takes seconds
        "a blocked loop": ("hurried_loop", "", []),
        "a stuck thread": ("hurried_executor", "", []),
        "C that ignores signals": ("hurried_c", "released", []),
        "C that stops Python": ("hurried_c", "held", ["--processes", "1"]),
    }
    workers = {}
    for case, (name, body, options) in cases.items():
        dsn = new_database()
        with Client(dsn) as client:
            client.create_queue("q")
            client.send("q", body)
        workers[case] = spawn(name, *options, dsn=dsn)
    for worker in workers.values():
        worker.wait_for("started 1")
        worker.terminate()
    assert [worker.wait(15) for worker in workers.values()] == [1, 1, 1, 0]
    assert "in sleeping" in workers["a blocked loop"].output  # the stack says where it was
    assert "is killed" in workers["C that stops Python"].output


def test_sigterm_ends_a_worker_on_a_silent_network(spawn, client, proxy):
    client.send("q", 1)
    worker = spawn("hurried_task", dsn=proxy.dsn)
    worker.wait_for("started 1")
    proxy.go_silent()
    worker.let_finish()  # so its ack is under way
    worker.terminate()
    assert worker.wait(15) == 0
    assert live(client) == [(1, "leased", 1)]


def test_a_second_ctrl_c_does_not_wait(spawn, client):
    client.send("q", 1)
    worker = spawn("in_thread", "--health-port", "0")
    worker.wait_for("started 1")
    worker.send_signal(signal.SIGINT)
    wait_for(lambda: health(worker)[1]["problems"] == ["The worker is stopping."])
    worker.send_signal(signal.SIGINT)
    assert worker.wait(10) == -signal.SIGINT


def test_a_signal_to_a_handlers_fork_does_not_stop_the_worker(spawn, client):
    worker = spawn("with_forks")
    for id in (1, 2):
        client.send("q", id)
        worker.wait_for(f"fork {id} ended with -15")
        wait_until_empty(client)
    assert worker.poll() is None


def test_the_health_port_follows_a_childs_progress(spawn, client):
    worker = spawn("hurried_loop", "--processes", "1", "--health-port", "0")
    wait_for(lambda: health(worker) == (200, {"ok": True, "problems": []}))
    client.send("q", "blocks the event loop")
    worker.wait_for("started 1")
    wait_for(lambda: "Queue 'q' has made no progress" in str(health(worker)))
    assert health(worker)[0] == 503
    worker.let_finish()
    wait_for(lambda: health(worker)[0] == 200)
