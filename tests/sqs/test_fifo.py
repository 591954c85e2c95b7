"""FIFO queues: groups, deduplication, sequence numbers and receive attempts."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sqs.endpoint import fails


def send(queue, *bodies):
    """Each body's first letter is its group."""
    batch = [
        {"Id": str(n), "MessageBody": body, "MessageGroupId": body[0]}
        for n, body in enumerate(bodies)
    ]
    return queue.send_message_batch(Entries=batch)["Successful"]


def test_a_group_waits_while_any_of_its_messages_is_in_flight(fifo):
    sent = send(fifo, "a1", "b1", "a2", "a3")
    numbers = [entry["SequenceNumber"] for entry in sent]
    assert numbers == sorted(set(numbers))
    first, second = fifo.receive(2)
    assert (first["Body"], second["Body"]) == ("a1", "a2")
    assert first["Attributes"].items() >= {
        ("SequenceNumber", numbers[0]),
        ("MessageGroupId", "a"),
        ("MessageDeduplicationId", hashlib.sha256(b"a1").hexdigest()),
    }
    fifo.hide(first, 0)
    assert fifo.bodies() == ["b1"]
    fifo.delete(second)
    assert fifo.bodies() == ["a1", "a3"]


def test_rival_consumers_see_each_group_in_order(fifo):
    for start in range(0, 20, 2):
        send(fifo, *[f"{group}{n:02}" for n in (start, start + 1) for group in "abcde"])
    seen = []

    def consume(_):
        while len(seen) < 100:
            for message in fifo.receive(3):
                seen.append(message["Body"])
                fifo.delete(message)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(consume, range(4)))
    assert sorted(seen, key=lambda body: body[0]) == sorted(set(seen))


def test_the_deduplication_window_is_five_minutes_from_the_send(fifo, db):
    first, twin = send(fifo, "a1", "a1")
    assert first | {"Id": "1"} == twin
    [message] = fifo.receive()
    fifo.delete(message)
    assert send(fifo, "a1") == [first]
    assert fifo.receive() == []

    mine = "queue_id = (select id from trunkline.queue where name = %s)"
    left = db.value(f"select until - now() from trunkline.dedupe where {mine}", fifo.name)
    assert 240 < left.total_seconds() <= 300
    for _ in range(2):  # the second time, the twin is still in the queue
        db.run(f"update trunkline.dedupe set until = now() where {mine}", fifo.name)
        send(fifo, "a1")
    assert fifo.bodies() == ["a1", "a1"]


@pytest.mark.parametrize(("scope", "expected"), [("queue", ["x"]), ("messageGroup", ["x", "z"])])
def test_a_deduplication_id_counts_in_its_scope(create, scope, expected):
    queue = create(FifoQueue="true", DeduplicationScope=scope)
    for body, group in ["xa", "ya", "zb"]:
        queue.send(body, MessageGroupId=group, MessageDeduplicationId="same")
    assert queue.bodies() == expected


def test_what_a_fifo_queue_requires(create):
    queue = create(FifoQueue="true")
    with fails("MissingParameter"):
        queue.send(MessageDeduplicationId="d")
    for bad in ({}, {"MessageDeduplicationId": "a b"}):
        with fails("InvalidParameterValue"):
            queue.send(MessageGroupId="g", **bad)
    with fails("InvalidParameterValue"):
        queue.send(MessageGroupId="g", MessageDeduplicationId="d", DelaySeconds=1)
    with fails("InvalidAttributeValue"):
        queue.set_queue_attributes(Attributes={"FifoThroughputLimit": "perMessageGroupId"})
    with fails("InvalidAttributeValue"):
        queue.set_queue_attributes(Attributes={"FifoQueue": "false"})


def test_a_receive_attempt_can_be_repeated_until_a_message_changes(fifo):
    send(fifo, "a1", "a2")
    first = fifo.receive(ReceiveRequestAttemptId="try")
    assert len(first) == 2
    assert fifo.receive(ReceiveRequestAttemptId="other") == []
    assert fifo.receive(ReceiveRequestAttemptId="try") == first
    assert fifo.receive(ReceiveRequestAttemptId="try") == first
    fifo.delete(first[0])
    assert fifo.receive(ReceiveRequestAttemptId="try") == []


def test_a_group_is_the_engines_key(fifo, db):
    send(fifo, "a1")
    db.client.send(fifo.name, "a2", key="a")
    [message] = db.client.receive(fifo.name)
    assert (message.key, fifo.bodies()) == ("a", [])
    db.client.ack(message)
    assert fifo.bodies() == ["a2"]
