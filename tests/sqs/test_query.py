"""The query protocol, by hand. test_sdks.py drives it with an SDK too."""

from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

import pytest


@pytest.fixture
def ask(endpoint):
    def ask(action, fields, path="/"):
        body = urlencode({"Action": action, "Version": "2012-11-05", **fields}).encode()
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        status, _, reply = endpoint.http(body, endpoint.sign(body, form, path), path)
        root = ElementTree.fromstring(reply)
        name = f"{action}Response" if status == 200 else "ErrorResponse"
        assert root.tag == "{http://queue.amazonaws.com/doc/2012-11-05/}" + name
        return root

    return ask


def texts(root, path):
    return [element.text for element in root.iterfind(".//{*}" + path.replace("/", "/{*}"))]


def test_a_message_by_the_queues_own_url(ask, queue):
    path, body = urlsplit(queue.url).path, "a\r\n<b>&é+%20\\x41 ]]>"
    attribute = {"Name": "n", "Value.DataType": "Binary", "Value.BinaryValue": "AP8="}
    fields = {f"MessageAttribute.1.{name}": value for name, value in attribute.items()}
    sent = ask("SendMessage", {"MessageBody": body, "DelaySeconds": "0", **fields}, path)
    got = ask("ReceiveMessage", {"MessageAttributeName": "All", "AttributeName.1": "All"}, path)
    assert texts(got, "ReceiveMessageResult/Message/Body") == [body]
    assert texts(got, "MessageAttribute/Value/BinaryValue") == ["AP8="]
    assert texts(got, "MD5OfMessageAttributes") == texts(sent, "MD5OfMessageAttributes")
    assert "SentTimestamp" in texts(got, "Attribute/Name")
    deleted = ask("DeleteMessage", {"ReceiptHandle": texts(got, "ReceiptHandle")[0]}, path)
    assert len(deleted) == len(texts(deleted, "ResponseMetadata/RequestId")) == 1
    assert queue.counts() == (0, 0, 0)


def test_entries_keep_their_numeric_order(ask, queue):
    fields = {"QueueUrl": queue.url}
    for n in range(10, 0, -1):
        fields[f"SendMessageBatchRequestEntry.{n}.Id"] = f"e{n}"
        fields[f"SendMessageBatchRequestEntry.{n}.MessageBody"] = "\0" if n == 5 else n
    reply = ask("SendMessageBatch", fields)
    assert len(texts(reply, "SendMessageBatchResultEntry/MessageId")) == 9
    assert texts(reply, "BatchResultErrorEntry/SenderFault") == ["true"]
    assert queue.bodies() == [str(n) for n in range(1, 11) if n != 5]


@pytest.mark.parametrize(
    ("action", "fields", "code"),
    [
        ("GetQueueUrl", {"QueueName": "absent"}, "AWS.SimpleQueueService.NonExistentQueue"),
        ("GetQueueUrl", {}, "MissingParameter"),
        ("Fly\0<", {}, "InvalidAction"),
        ("ListQueues", {"MaxResults": "many"}, "InvalidParameterValue"),
        ("ListQueues", {"a": "1", "a.b": "2"}, "MalformedQueryString"),
    ],
)
def test_errors(ask, action, fields, code):
    reply = ask(action, fields)
    assert (texts(reply, "Error/Code"), texts(reply, "Error/Type")) == ([code], ["Sender"])
