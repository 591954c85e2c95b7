"""Redrive policies and message move tasks."""

import json

import pytest

from tests.sqs.endpoint import fails
from tests.support import refused, wait_for


def policy(target, count=1):
    return json.dumps({"deadLetterTargetArn": target.arn, "maxReceiveCount": str(count)})


def exhaust(queue):
    while queue.receive(VisibilityTimeout=0):
        pass


def latest(sqs, queue):
    return sqs.list_message_move_tasks(SourceArn=queue.arn)["Results"][0]


def ended(sqs, queue):
    wait_for(lambda: latest(sqs, queue)["Status"] != "RUNNING")
    return latest(sqs, queue)


def test_a_message_moves_after_its_last_receive_and_keeps_its_id(create):
    dead = create()
    queue = create(RedrivePolicy=policy(dead, 2))
    assert json.loads(queue.attributes()["RedrivePolicy"]) == {
        "deadLetterTargetArn": dead.arn,
        "maxReceiveCount": 2,
    }
    assert dead.list_dead_letter_source_queues()["queueUrls"] == [queue.url]
    attributes = {n: {"DataType": "String", "StringValue": "b"} for n in ("a", "dead_letter")}
    sent = queue.send(MessageAttributes=attributes)
    [first] = queue.receive(VisibilityTimeout=0)
    assert [len(queue.receive(VisibilityTimeout=0)) for _ in range(2)] == [1, 0]
    [message] = dead.receive()
    assert message["Attributes"]["SentTimestamp"] == first["Attributes"]["SentTimestamp"]
    assert (message["MessageId"], message["MessageAttributes"]) == (sent["MessageId"], attributes)
    assert message["Attributes"]["DeadLetterQueueSourceArn"] == queue.arn
    assert message["Attributes"]["ApproximateReceiveCount"] == "3"

    queue.set_queue_attributes(Attributes={"RedrivePolicy": ""})
    assert "RedrivePolicy" not in queue.attributes()
    assert dead.list_dead_letter_source_queues()["queueUrls"] == []
    queue.send()
    assert all(queue.receive(VisibilityTimeout=0) for _ in range(3))


def test_without_its_dead_letter_queue_a_queue_keeps_its_own_dead_letters(create, db):
    dead = create()
    queue = create(RedrivePolicy=policy(dead))
    dead.delete_queue()
    queue.send("kept")
    exhaust(queue)
    assert [letter.body for letter in db.client.dead_letters(queue.name)] == ["kept"]
    queue.set_queue_attributes(Attributes={"RedrivePolicy": ""})
    queue.send()
    assert all(queue.receive(VisibilityTimeout=0) for _ in range(3))


def test_a_policy_needs_a_fitting_target_that_allows_it(create, queue, fifo):
    allow = {"redrivePermission": "byQueue", "sourceQueueArns": [queue.arn]}
    choosy = create(RedriveAllowPolicy=json.dumps(allow))
    assert json.loads(choosy.attributes()["RedriveAllowPolicy"]) == allow
    closed, gone = create(RedriveAllowPolicy='{"redrivePermission": "denyAll"}'), create()
    gone.delete_queue()
    for bad in (policy(fifo), policy(closed), policy(gone), policy(queue), policy(choosy, 0)):
        with fails("InvalidParameterValue"):
            queue.set_queue_attributes(Attributes={"RedrivePolicy": bad})
    with fails("InvalidParameterValue"):
        create(RedrivePolicy=policy(choosy))
    queue.set_queue_attributes(Attributes={"RedrivePolicy": policy(choosy)})


@pytest.mark.parametrize("kind", [{}, {"FifoQueue": "true", "ContentBasedDeduplication": "true"}])
def test_a_task_moves_messages_back_to_their_sources(sqs, create, kind):
    dead = create(**kind)
    sources = [create(RedrivePolicy=policy(dead), **kind) for _ in range(2)]
    for source in sources:
        for n in range(3):
            source.send(f"{source.name} {n}", MessageGroupId="g")
        exhaust(source)
    sqs.start_message_move_task(SourceArn=dead.arn)
    task = ended(sqs, dead)
    assert (task["Status"], "TaskHandle" in task) == ("COMPLETED", False)
    assert task["ApproximateNumberOfMessagesMoved"] == task["ApproximateNumberOfMessagesToMove"]
    assert dead.counts() == (0, 0, 0)
    for source in sources:
        messages = source.receive()
        assert [m["Body"] for m in messages] == [f"{source.name} {n}" for n in range(3)]
        assert {m["Attributes"]["ApproximateReceiveCount"] for m in messages} == {"1"}


def test_a_slow_task_can_be_cancelled_and_loses_nothing(sqs, create, db):
    dead, target = create(), create()
    create(RedrivePolicy=policy(dead))
    db.client.send_batch(dead.name, list(range(100)))
    request = {"SourceArn": dead.arn, "DestinationArn": target.arn}
    handle = sqs.start_message_move_task(**request, MaxNumberOfMessagesPerSecond=2)["TaskHandle"]
    with fails("InvalidParameterValue"):
        sqs.start_message_move_task(**request)
    wait_for(lambda: latest(sqs, dead)["ApproximateNumberOfMessagesMoved"])
    assert latest(sqs, dead).items() >= {**request, "TaskHandle": handle}.items()
    moved = sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    assert moved < 100
    assert (target.counts(), dead.counts()) == ((moved, 0, 0), (100 - moved, 0, 0))
    for stale in (handle, "junk"):
        with fails("ResourceNotFoundException"):
            sqs.cancel_message_move_task(TaskHandle=stale)

    sqs.start_message_move_task(**request)
    assert ended(sqs, dead)["ApproximateNumberOfMessagesMoved"] == 100 - moved
    tasks = sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert [task["Status"] for task in tasks] == ["COMPLETED", "CANCELLED"]


def test_a_message_from_no_source_stays_and_fails_the_task(sqs, create, db):
    dead, unrelated = create(), create()
    with fails("InvalidParameterValue"):
        sqs.start_message_move_task(SourceArn=dead.arn)
    with fails("ResourceNotFoundException"):
        sqs.start_message_move_task(SourceArn=dead.arn + "x")
    create(RedrivePolicy=policy(dead))
    dead.send("direct")
    db.client.send(dead.name, "misled", headers={"dead_letter": {"queue": unrelated.name}}, key="k")
    sqs.start_message_move_task(SourceArn=dead.arn)
    assert ended(sqs, dead)["FailureReason"] == "CouldNotDetermineMessageSource"
    assert (dead.bodies(), unrelated.bodies()) == (["direct", "misled"], [])


@pytest.mark.parametrize("rate", [-1, 0, 501])
def test_no_caller_can_start_a_task_that_would_stall_the_others(sqs, create, db, rate):
    dead = create()
    create(RedrivePolicy=policy(dead))
    with fails("InvalidParameterValue"):
        sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=rate)
    with refused("TLSQS"):
        db.run("select trunkline.sqs('start move', %s, %s)", dead.name, json.dumps({"rate": rate}))
