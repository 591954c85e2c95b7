"""Signatures, and each key's limit to its role."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from botocore.auth import SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.sqs.endpoint import SECRET, Endpoint, Queue, fails, finish, json_headers
from tests.sqs.test_redrive import ended
from tests.support import Sql, refused

LIST = json_headers("ListQueues")


def code(reply):
    return reply[1].get("x-amzn-query-error", "").partition(";")[0]


@pytest.fixture
def users(endpoint, queue, db):
    db.client.grant(queue.name, "sqs_producer", "produce")
    db.client.grant(queue.name, "sqs_consumer", "consume")
    return [Queue(endpoint.client(key), queue.url) for key in ("PRODUCER", "CONSUMER")]


def test_a_request_needs_a_known_key_and_its_secret(endpoint):
    assert code(endpoint.http(b"{}", LIST)) == "MissingAuthenticationToken"
    assert code(endpoint.http(b"{}", LIST | {"Authorization": "Basic x"})) == "IncompleteSignature"
    with fails("InvalidClientTokenId"):
        endpoint.client("STRANGER").list_queues()
    with fails("SignatureDoesNotMatch"):
        endpoint.client(secret="wrong").list_queues()


def test_a_signature_covers_the_body_action_path_and_query(endpoint):
    headers = endpoint.sign(b"{}", LIST)
    assert endpoint.http(b"{}", headers)[0] == 200
    for changed in (
        endpoint.http(b"{ }", headers),
        endpoint.http(b"{}", headers | json_headers("PurgeQueue")),
        endpoint.http(b"{}", headers, "/other"),
        endpoint.http(b"{}", headers, "/?a=b"),
    ):
        assert code(changed) == "SignatureDoesNotMatch"
    assert code(endpoint.http(b"{}", endpoint.sign(b"{}", {}) | LIST)) == "IncompleteSignature"


@pytest.mark.parametrize("minutes", [-16, 16])
def test_a_signature_is_good_for_a_quarter_of_an_hour(endpoint, minutes):
    stamp = f"{datetime.now(UTC) + timedelta(minutes=minutes):%Y%m%dT%H%M%SZ}"
    headers = endpoint.sign(b"{}", LIST) | {"X-Amz-Date": stamp}
    assert code(endpoint.http(b"{}", headers)) == "RequestExpired"


def test_a_signature_for_another_service_is_refused(endpoint):
    request = AWSRequest("POST", endpoint.url, LIST, b"{}")
    SigV4Auth(Credentials("OWNER", SECRET), "s3", "us-east-1").add_auth(request)
    assert code(endpoint.http(b"{}", dict(request.headers))) == "SignatureDoesNotMatch"


@pytest.mark.parametrize(("expires", "expected"), [(60, ["a+b é/~"]), (0, [])])
def test_a_presigned_url_works_until_it_expires(endpoint, queue, expires, expected):
    fields = {"Action": "SendMessage", "MessageBody": "a+b é/~"}
    request = AWSRequest("GET", queue.url, params=fields)
    SigV4QueryAuth(Credentials("OWNER", SECRET), "sqs", "eu-west-1", expires).add_auth(request)
    url = urlsplit(request.url)
    reply = endpoint.http(None, {}, f"{url.path}?{url.query}", "GET")
    assert (code(reply), queue.bodies()) == ("" if expires else "RequestExpired", expected)


def test_each_key_has_its_roles_rights_and_no_more(users, create):
    producer, consumer = users
    closed = create()
    producer.send()
    [message] = consumer.receive()
    for denied in (
        producer.receive,
        producer.purge_queue,
        lambda: producer.delete(message),
        lambda: producer.hide(message, 0),
        lambda: producer.get_queue_attributes(AttributeNames=["ApproximateNumberOfMessages"]),
        consumer.send,
        consumer.delete_queue,
        lambda: consumer.tag_queue(Tags={"a": "b"}),
        lambda: consumer.set_queue_attributes(Attributes={"DelaySeconds": "1"}),
        lambda: consumer.client.create_queue(QueueName="new"),
        lambda: consumer.client.create_queue(QueueName=closed.name),
        Queue(consumer.client, closed.url).attributes,
        Queue(consumer.client, closed.url).list_queue_tags,
    ):
        with fails("AccessDenied"):
            denied()
    assert "ApproximateNumberOfMessages" not in producer.attributes()
    assert consumer.counts() == (0, 1, 0)
    assert consumer.client.create_queue(QueueName=consumer.name)["QueueUrl"] == consumer.url
    listed = consumer.client.list_queues()["QueueUrls"]
    assert consumer.url in listed and closed.url not in listed


def test_a_move_task_needs_the_right_to_send_to_its_destination(users, create, db):
    _, dead = users
    source = create(RedrivePolicy=json.dumps({"deadLetterTargetArn": dead.arn}))
    with fails("AccessDenied"):
        dead.client.start_message_move_task(SourceArn=dead.arn)
    db.client.grant(source.name, "sqs_consumer", "produce")
    assert dead.client.start_message_move_task(SourceArn=dead.arn)["TaskHandle"]


@pytest.mark.parametrize("right", ["consume", "produce"])
def test_a_move_task_ends_with_its_starters_rights(sqs, users, create, db, right):
    _, dead = users
    source = create(RedrivePolicy=json.dumps({"deadLetterTargetArn": dead.arn}))
    db.client.grant(source.name, "sqs_consumer", "produce")
    db.client.send_batch(dead.name, range(100))
    dead.client.start_message_move_task(
        SourceArn=dead.arn, DestinationArn=source.arn, MaxNumberOfMessagesPerSecond=1
    )
    db.client.revoke((dead if right == "consume" else source).name, "sqs_consumer", right)
    task = ended(sqs, dead)
    assert (task["Status"], task["FailureReason"]) == ("FAILED", "AccessDenied")
    assert db.client.stats(dead.name).ready + source.counts()[0] == 100


def test_a_role_never_reaches_another_request(start, users, queue):
    keys = ["OWNER", "CONSUMER", "PRODUCER", "CONSUMER"] * 10
    with start("--connections", "2") as own:  # every statement runs on one connection
        begun = [own.begin("SendMessage", key, QueueUrl=queue.url, MessageBody="x") for key in keys]
        accepted = ["MessageId" in finish(connection) for connection in begun]
    assert accepted == [key != "CONSUMER" for key in keys]


def test_the_sealing_secret_is_closed_to_other_roles(sqs_dsn):
    with Sql(sqs_dsn.replace("//app:", "//sqs_server:")) as other, refused("42501"):
        other.run("select * from trunkline.sqs_secret")


def test_without_keys_only_programs_on_loopback_are_served(sqs_dsn):
    with Endpoint(sqs_dsn, "--no-auth") as open_:
        assert open_.client("anyone", "anything").create_queue(QueueName="open")
        assert open_.http(b"{}", LIST | {"Host": "localhost"})[0] == 200
        for browser in (
            {"Host": "page.invalid"},
            {"Origin": "http://page.invalid"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert code(open_.http(b"{}", LIST | browser)) == "AccessDenied"
        link = "/?Action=ListQueues"
        for browser in ({}, {"Sec-Fetch-Site": "none"}, {"Authorization": "Basic eDp5"}):
            assert code(open_.http(None, browser, link, "GET")) == "AccessDenied"
        assert open_.http(None, open_.sign(b"", {}, link, "GET"), link, "GET")[0] == 200
        assert open_.http(None, {}, link)[0] == 200
