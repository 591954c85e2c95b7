"""Removing a leased message tells its consumer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wait_for


@pytest.fixture
def heard(sql, connect):
    """Returns the payloads that have come since it was last called."""
    listener = connect()
    payloads = []
    listener.connection.add_notify_handler(lambda notify: payloads.append(notify.payload))
    listener.run("listen trunkline_cancel")

    def collect():
        listener.run("notify trunkline_cancel, ''")  # arrives after all that committed before it
        wait_for(lambda: listener.run("select") and "" in payloads)
        found = payloads[:-1]
        payloads.clear()
        return found

    return collect


@pytest.mark.parametrize("key", [None, "k"])
def test_only_the_removal_of_a_leased_message_notifies(sql, heard, key):
    client = sql.client
    client.send_batch("q", range(8), keys=[key and f"{key}{n}" for n in range(8)])
    held = client.receive("q", 5)
    client.ack(held[0])
    client.release(held[4], delay=600)
    assert (client.cancel_batch("q", [1, 5, 6, 99]), heard()) == ([5, 6], [])
    assert (sql.value("select trunkline.cancel('q', 2)"), heard()) == (True, ["2 2 q"])
    assert (client.cancel_batch("q", [7, 4, 3]), heard()) == ([3, 4, 7], ["3 4 q"])
    assert (client.purge("q"), heard()) == (1, [f"0 {2**63 - 1} q"])
    assert (client.purge("q"), heard()) == (0, [])


def test_a_receive_that_the_cancel_waited_for_counts(sql, connect, heard):
    sql.client.send("q", 1)
    receiver, canceller = connect().begin(), connect()
    receiver.client.receive("q")
    with ThreadPoolExecutor() as pool:
        cancelled = pool.submit(canceller.client.cancel, "q", 1)
        sql.wait_until_blocked(canceller)
        receiver.commit()
    assert (cancelled.result(), heard()) == (True, ["1 1 q"])
