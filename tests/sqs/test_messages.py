"""Sending, receiving and settling with boto3, and the same messages from SQL."""

import hashlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sqs.endpoint import Queue, fails, finish
from tests.support import Sql, wait_for

MEBIBYTE = 1024 * 1024


def text(value, kind="String"):
    return {"DataType": kind, "StringValue": value}


def entries(name, values, **shared):
    return [{"Id": str(n), name: value, **shared} for n, value in enumerate(values)]


def outcomes(reply):
    codes = {entry["Id"]: entry["Code"] for entry in reply["Failed"]}
    codes |= {entry["Id"]: None for entry in reply["Successful"]}
    return [code for _, code in sorted(codes.items())]


@pytest.mark.parametrize(
    "body",
    [
        *["plain", " \t\r\n", '"quoted"', "é中😀\u2028\x7f", "<a>&amp;", "back\\slash", "NaN"],
        *[' { "a" : 1.50, "a" : 2 }\n', "null", "1e999999", '["\\u0000"]', '["\\ud800"]', "{"],
        pytest.param("[" * 100_000 + "]" * 100_000, id="deep"),
        pytest.param("\t" * MEBIBYTE, id="largest"),
    ],
)
def test_a_body_returns_byte_for_byte_with_its_checksum(queue, body):
    sent = queue.send(body)
    [message] = queue.receive()
    assert message["Body"] == body
    assert message["MD5OfBody"] == sent["MD5OfMessageBody"]
    assert message["MD5OfBody"] == hashlib.md5(body.encode()).hexdigest()
    assert message["MessageId"] == sent["MessageId"] == str(uuid.UUID(sent["MessageId"]))


def test_sql_receives_what_sqs_sent(queue, db):
    for body in ["plain text", '{"order": 118}', '"quoted"', "7"]:
        queue.send(body, MessageAttributes={"who": text("ada"), "n": text("3", "Number")})
    messages = db.client.receive(queue.name, 10)
    assert [m.body for m in messages] == ["plain text", {"order": 118}, '"quoted"', 7]
    assert messages[0].headers == {"who": "ada", "n": 3}


def test_sqs_receives_what_a_transaction_sent_once_it_commits(sqs, db):
    db.client.create_queue("native/orders é")
    queue = Queue(sqs, sqs.get_queue_url(QueueName="native/orders é")["QueueUrl"])
    db.begin()
    headers = {"who": "ada", "n": 1.5, "more": {"a": [1]}, "empty": "", "no good": "x"}
    db.client.send("native/orders é", {"order": 118}, headers=headers, key="k")
    db.client.send_batch("native/orders é", ["words", "", "bell\a", ["\uffff"]])
    assert queue.receive() == []
    db.commit()
    first, *rest = queue.receive()
    assert json.loads(first["Body"]) == {"order": 118}
    assert first["Attributes"]["MessageGroupId"] == "k"
    assert first["MessageAttributes"] == {
        "who": text("ada"),
        "n": text("1.5", "Number"),
        "more": text('{"a": [1]}', "String.json"),
        "empty": text('""', "String.json"),
    }
    assert [m["Body"] for m in rest] == ["words", '""', '"bell\\u0007"', '["\\uffff"]']


def test_attributes_return_with_the_checksum_that_sqs_gives(queue):
    attributes = {
        "attribName1": text("attribValue 1"),
        "customNumberTypeAttrib": text("4563442423554324324264524243.32543234", "Number.float"),
        "binaryAttribute": {"DataType": "Binary", "BinaryValue": b"Hello binary world!"},
    }  # the example of the npm package aws-md5-of-message-attributes
    checksum = "c932db14a896c663f83c260297d594ff"
    assert queue.send(MessageAttributes=attributes)["MD5OfMessageAttributes"] == checksum
    [message] = queue.receive()
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == checksum


@pytest.mark.parametrize(
    ("names", "expected"),
    [([".*"], {"a.x", "a.y", "b"}), (["a.*"], {"a.x", "a.y"}), (["b", "c"], {"b"}), ([], set())],
)
def test_attributes_are_chosen_by_name(queue, names, expected):
    queue.send(MessageAttributes={name: text("v") for name in ["a.x", "a.y", "b"]})
    [message] = queue.receive(MessageAttributeNames=names)
    assert set(message.get("MessageAttributes", {})) == expected


def test_empty_maps_and_lists_are_left_out(endpoint, queue):
    request = {"QueueUrl": queue.url, "MessageAttributeNames": ["All"], "AttributeNames": ["No"]}
    assert finish(endpoint.begin("ReceiveMessage", **request)) == {}
    sent = finish(endpoint.begin("SendMessage", MessageBody="x", MessageAttributes={}, **request))
    assert set(sent) == {"MessageId", "MD5OfMessageBody"}
    [message] = finish(endpoint.begin("ReceiveMessage", **request))["Messages"]
    assert set(message) == {"MessageId", "ReceiptHandle", "MD5OfBody", "Body"}


def test_system_attributes(queue):
    trace = {"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793")}
    assert queue.send(MessageSystemAttributes=trace)["MD5OfMessageSystemAttributes"]
    seen = [queue.receive(VisibilityTimeout=0)[0] for _ in range(4)]
    assert not any("MessageAttributes" in message for message in seen)
    assert [m["Attributes"].pop("ApproximateReceiveCount") for m in seen] == list("1234")
    first = seen[0]["Attributes"]
    assert all(message["Attributes"] == first for message in seen)
    assert first["AWSTraceHeader"] == trace["AWSTraceHeader"]["StringValue"]
    sent, received = int(first["SentTimestamp"]), int(first["ApproximateFirstReceiveTimestamp"])
    assert time.time() - 60 < sent / 1000 <= received / 1000 < time.time() + 1


def test_a_group_on_a_standard_queue_orders_nothing(queue):
    queue.send("a", MessageGroupId="tenant")
    queue.send("b", MessageGroupId="tenant")
    assert queue.bodies(1) == ["a"]
    assert queue.receive()[0]["Attributes"]["MessageGroupId"] == "tenant"


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ({"body": ""}, "MissingParameter"),
        ({"body": "nul\0"}, "InvalidMessageContents"),
        ({"body": "\uffff"}, "InvalidMessageContents"),
        ({"body": "half \ud800"}, "InvalidMessageContents"),
        ({"body": "half \udc00"}, "InvalidMessageContents"),
        ({"body": "x" * (MEBIBYTE + 1)}, "InvalidParameterValue"),
        ({"body": "x" * MEBIBYTE, "MessageAttributes": {"a": text("b")}}, "InvalidParameterValue"),
        ({"DelaySeconds": 901}, "InvalidParameterValue"),
        ({"DelaySeconds": -1}, "InvalidParameterValue"),
        ({"MessageDeduplicationId": "a"}, "InvalidParameterValue"),
        ({"MessageSystemAttributes": {"Other": text("a")}}, "InvalidParameterValue"),
        *[
            ({"MessageAttributes": attributes}, "InvalidParameterValue")
            for attributes in [
                *[{name: text("v")} for name in ["aWs.a", ".a", "a.", "a..b", "a b", "a" * 257]],
                *[{"a": text(number, "Number")} for number in ["x", "1e127", "1" * 39, "NaN"]],
                *[{"a": value} for value in [text(""), text("v", "Binary"), text("v", "Other")]],
                {f"a{n}": text("v") for n in range(11)},
            ]
        ],
    ],
)
def test_a_bad_message_is_refused(queue, request_, code):
    with fails(code):
        queue.send(**request_)


@pytest.mark.parametrize(
    "request_",
    [{"count": 0}, {"count": 11}, {"WaitTimeSeconds": 21}, {"VisibilityTimeout": 43201}],
)
def test_a_bad_receive_is_refused(queue, request_):
    with fails("InvalidParameterValue"):
        queue.receive(**request_)


def test_each_entry_of_a_batch_has_its_own_delay_and_failure(create):
    queue = create(MaximumMessageSize=1024, DelaySeconds=900)
    batch = entries("MessageBody", ["now", "\0", "x" * 1025, "soon", "usual", "too"])
    for index, delay in [(0, 0), (3, 1), (5, 0)]:
        batch[index]["DelaySeconds"] = delay
    reply = queue.send_message_batch(Entries=batch)
    assert outcomes(reply) == [None, "InvalidMessageContents", "InvalidParameterValue"] + [None] * 3
    ids = {batch[int(e["Id"])]["MessageBody"]: e["MessageId"] for e in reply["Successful"]}
    assert {m["Body"]: m["MessageId"] for m in queue.receive(2)} == {
        body: ids[body] for body in ("now", "too")
    }
    assert queue.bodies(WaitTimeSeconds=20) == ["soon"]
    assert queue.counts() == (0, 3, 1)


@pytest.mark.parametrize(
    ("batch", "code"),
    [
        ([], "EmptyBatchRequest"),
        (entries("MessageBody", "x" * 11), "TooManyEntriesInBatchRequest"),
        (entries("MessageBody", "xx", Id="same"), "BatchEntryIdsNotDistinct"),
        (entries("MessageBody", "x", Id="a.b"), "InvalidBatchEntryId"),
        (entries("MessageBody", ["x" * 600_000] * 2), "BatchRequestTooLong"),
    ],
)
def test_a_bad_batch_is_refused_whole(queue, batch, code):
    with fails(code):
        queue.send_message_batch(Entries=batch)
    assert queue.counts() == (0, 0, 0)


def test_a_stale_handle_deletes_nothing_and_changes_nothing(queue):
    queue.send()
    [stale], [current] = queue.receive(VisibilityTimeout=0), queue.receive()
    queue.delete(stale)
    with fails("MessageNotInflight"):
        queue.hide(stale, 0)
    assert queue.counts() == (0, 1, 0)
    queue.delete(current)
    queue.delete(current)
    assert queue.counts() == (0, 0, 0)


def test_a_handle_cannot_be_forged_or_used_on_another_queue(queue, create):
    other = create()
    queue.send(), other.send()
    [message], _ = queue.receive(), other.receive()
    handle = message["ReceiptHandle"]
    altered = [handle[:n] + "10"[handle[n] == "1"] + handle[n + 1 :] for n in range(3, 64, 7)]
    reply = queue.delete_message_batch(Entries=entries("ReceiptHandle", [*altered, "junk"]))
    assert set(outcomes(reply)) == {"ReceiptHandleIsInvalid"}
    with fails("ReceiptHandleIsInvalid"):
        other.delete(message)
    with fails("ReceiptHandleIsInvalid"):
        queue.hide({"ReceiptHandle": altered[-1]}, 0)
    assert queue.counts() == other.counts() == (0, 1, 0)


def test_settling_in_batches(queue):
    queue.send_message_batch(Entries=entries("MessageBody", "abcde"))
    handles = [message["ReceiptHandle"] for message in queue.receive()]
    batch = entries("ReceiptHandle", [*handles, "junk"])
    for entry, seconds in zip(batch, [0, 600, 0, -1, 43200, 5], strict=True):
        entry["VisibilityTimeout"] = seconds
    assert outcomes(queue.change_message_visibility_batch(Entries=batch)) == [
        *[None, None, None],
        *["InvalidParameterValue", "InvalidParameterValue", "ReceiptHandleIsInvalid"],
    ]
    assert queue.bodies() == ["a", "c"]
    chosen = [handles[4], "junk", handles[1], handles[1]]
    reply = queue.delete_message_batch(Entries=entries("ReceiptHandle", chosen))
    assert outcomes(reply) == [None, "ReceiptHandleIsInvalid", None, None]
    assert queue.counts() == (0, 3, 0)


def test_a_change_that_loses_a_race_fails_for_that_entry_alone(queue, db, sqs_dsn):
    queue.send_message_batch(Entries=entries("MessageBody", "abc"))
    handles = [message["ReceiptHandle"] for message in queue.receive(VisibilityTimeout=600)]
    batch = entries("ReceiptHandle", reversed(handles), VisibilityTimeout=0)
    blocked = "select count(*) from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
    with ThreadPoolExecutor() as pool, Sql(sqs_dsn) as rival:
        assert rival.begin().client.cancel(queue.name, 1)
        changing = pool.submit(queue.change_message_visibility_batch, Entries=batch)
        wait_for(lambda: db.value(blocked, rival.pid))
        rival.commit()
    assert outcomes(changing.result()) == [None, None, "AWS.SimpleQueueService.MessageNotInflight"]
    assert queue.bodies() == ["b", "c"]


def test_a_message_is_received_any_number_of_times(queue):
    queue.send()
    assert all(queue.receive(VisibilityTimeout=0) for _ in range(12))


def test_a_message_past_its_retention_becomes_a_dead_letter(create, db):
    queue = create(MessageRetentionPeriod=60)
    queue.send()
    [waiting] = db.client.peek(queue.name)
    assert (waiting.expires_at - waiting.sent_at).total_seconds() == 60
    db.run(
        "update trunkline.message m set expires_at = now() from trunkline.queue q "
        "where q.id = m.queue_id and q.name = %s",
        queue.name,
    )
    [dead] = wait_for(lambda: db.client.dead_letters(queue.name))  # by the server's own upkeep
    assert (dead.body, dead.reason, queue.receive()) == ("hello", "expired", [])


def test_requests_that_share_a_statement_each_get_their_own_reply(endpoint, create):
    queue = create(MaximumMessageSize=1024)
    bodies = [f"{n}" * (1000 if n % 10 == 9 and n > 9 else 1) for n in range(60)]
    sending = [endpoint.begin("SendMessage", QueueUrl=queue.url, MessageBody=b) for b in bodies]
    sent = {body: finish(each).get("MessageId") for body, each in zip(bodies, sending, strict=True)}
    assert all((sent[body] is None) == (len(body) > 1024) for body in bodies)
    request = {"QueueUrl": queue.url, "MaxNumberOfMessages": 2}
    receiving = [endpoint.begin("ReceiveMessage", **request) for _ in range(30)]
    got = [m for each in receiving for m in finish(each).get("Messages", [])]
    assert sorted((m["Body"], m["MessageId"]) for m in got) == sorted(
        pair for pair in sent.items() if pair[1]
    )


def test_a_delete_that_waits_for_a_lock_holds_up_no_later_one(endpoint, queue, db):
    queue.send("a"), queue.send("b")
    first, second = queue.receive()
    db.begin().client.cancel(queue.name, 1)
    held = endpoint.begin("DeleteMessage", QueueUrl=queue.url, ReceiptHandle=first["ReceiptHandle"])
    wait_for(lambda: db.value("select count(*) from pg_locks where not granted"))
    queue.delete(second)
    db.rollback()
    assert (finish(held), queue.counts()) == ({}, (0, 0, 0))
