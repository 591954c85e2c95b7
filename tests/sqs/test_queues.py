"""Queues, their attributes and their tags."""

import json

import pytest

from tests.sqs.endpoint import Queue, fails
from trunkline.sqs.actions import ACTIONS


def test_every_action_of_the_service_model_is_served(sqs):
    assert set(ACTIONS) == set(sqs.meta.service_model.operation_names)


def test_create_find_purge_and_delete(endpoint, sqs, db):
    url = sqs.create_queue(QueueName="life", Attributes={"VisibilityTimeout": "7"})["QueueUrl"]
    assert url == f"{endpoint.url}/000000000000/life"
    assert db.value("select lease from trunkline.list_queues('life')").total_seconds() == 7
    for same in ({}, {"VisibilityTimeout": "7", "DelaySeconds": "0", "FifoQueue": "false"}):
        assert sqs.create_queue(QueueName="life", Attributes=same)["QueueUrl"] == url
    with fails("QueueAlreadyExists"):
        sqs.create_queue(QueueName="life", Attributes={"VisibilityTimeout": "8"})
    queue = Queue(sqs, sqs.get_queue_url(QueueName="life")["QueueUrl"])
    first = queue.send()["MessageId"]
    queue.purge_queue()
    assert queue.receive() == []
    queue.delete_queue()
    for call in (queue.send, queue.receive, queue.delete_queue, queue.attributes):
        with pytest.raises(sqs.exceptions.QueueDoesNotExist):
            call()
    sqs.create_queue(QueueName="life")
    assert queue.send()["MessageId"] != first


def test_an_error_carries_the_legacy_code_in_a_header(endpoint):
    status, headers, body = endpoint.post("GetQueueUrl", b'{"QueueName": "absent"}')
    assert (status, json.loads(body)["__type"]) == (400, "com.amazonaws.sqs#QueueDoesNotExist")
    assert headers["x-amzn-query-error"] == "AWS.SimpleQueueService.NonExistentQueue;Sender"


@pytest.mark.parametrize("name", ["", "a b", "a.b", "é", "x" * 81, "lacks-attribute.fifo"])
def test_a_bad_name_is_refused(sqs, name):
    with fails("InvalidParameterValue"):
        sqs.create_queue(QueueName=name)


def test_listing_in_pages(sqs):
    urls = [sqs.create_queue(QueueName=f"page_{n}")["QueueUrl"] for n in range(5)]
    sqs.create_queue(QueueName="pageX")
    pages = sqs.get_paginator("list_queues").paginate(
        QueueNamePrefix="page_", PaginationConfig={"PageSize": 2}
    )
    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:4], urls[4:]]
    assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix="nothing")
    with fails("InvalidParameterValue"):
        sqs.list_queues(NextToken="junk")


def test_attributes_have_defaults_and_can_be_set(queue):
    before = queue.attributes()
    assert before.pop("CreatedTimestamp") == before.pop("LastModifiedTimestamp")
    assert before == {
        "QueueArn": queue.arn,
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "VisibilityTimeout": "30",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "DelaySeconds": "0",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "false",
    }
    changed = {"VisibilityTimeout": "0", "DelaySeconds": "3", "MessageRetentionPeriod": "60"}
    queue.set_queue_attributes(Attributes=changed | {"SqsManagedSseEnabled": "false"})
    assert queue.get_queue_attributes(AttributeNames=list(changed))["Attributes"] == changed
    with fails("InvalidAttributeName"):
        queue.get_queue_attributes(AttributeNames=["Colour"])


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("Colour", "red", "InvalidAttributeName"),
        ("QueueArn", "x", "InvalidAttributeName"),
        ("ContentBasedDeduplication", "true", "InvalidAttributeName"),
        ("VisibilityTimeout", "43201", "InvalidAttributeValue"),
        ("DelaySeconds", "soon", "InvalidAttributeValue"),
        ("RedrivePolicy", "[" * 5000, "InvalidParameterValue"),
        ("Policy", '{"Statement": []}', "InvalidAttributeValue"),
        ("KmsMasterKeyId", "alias/aws/sqs", "InvalidAttributeValue"),
        ("KmsDataKeyReusePeriodSeconds", "300", "InvalidAttributeValue"),
        ("SqsManagedSseEnabled", "true", "InvalidAttributeValue"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_or_aws_only_attribute_is_refused(queue, create, name, value, code):
    with fails(code):
        queue.set_queue_attributes(Attributes={name: value})
    with fails(code):
        create(**{name: value})


def test_iam_permissions_are_refused(queue):
    with fails("UnsupportedOperation"):
        queue.add_permission(Label="a", AWSAccountIds=["1"], Actions=["SendMessage"])
    with fails("UnsupportedOperation"):
        queue.remove_permission(Label="a")


def test_tags(sqs):
    queue = Queue(sqs, sqs.create_queue(QueueName="tagged", tags={"a": "1", "b": ""})["QueueUrl"])
    queue.tag_queue(Tags={"a": "2", "c": "é"})
    queue.untag_queue(TagKeys=["c", "absent"])
    for tags in ({str(n): "v" for n in range(49)}, {"": "v"}, {"aws:x": "v"}):
        with fails("InvalidParameterValue"):
            queue.tag_queue(Tags=tags)
    assert queue.list_queue_tags()["Tags"] == {"a": "2", "b": ""}
    queue.untag_queue(TagKeys=["a", "b"])
    assert "Tags" not in queue.list_queue_tags()
