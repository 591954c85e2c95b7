"""A real `trunkline sqs` process on loopback, and ways to call it."""

import http.client
import json
import re
import socket
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from tests.cli.commands import TRUNKLINE

SECRET = "not-a-real-secret"
ROLES = {"OWNER": "app", "PRODUCER": "sqs_producer", "CONSUMER": "sqs_consumer"}


class Endpoint:
    def __init__(self, dsn, *options):
        command = [*TRUNKLINE, "sqs", "--dsn", dsn, "--port", "0", *options]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        line = self.process.stderr.readline()
        found = re.search(r"Serving SQS at (\S+)", line)
        assert found, line + self.process.stderr.read()
        self.url = found[1]
        self.port = urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        log = self.process.communicate(timeout=20)[1]
        assert "Traceback" not in log, log

    def client(self, key="OWNER", secret=SECRET, **options):
        return boto3.client(
            "sqs",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            config=Config(retries={"total_max_attempts": 1}, parameter_validation=False),
            **options,
        )

    def sign(self, body, headers, path="/", method="POST", key="OWNER"):
        request = AWSRequest(method, self.url + path, headers, body)
        SigV4Auth(Credentials(key, SECRET), "sqs", "us-east-1").add_auth(request)
        return dict(request.headers)

    def http(self, body, headers, path="/", method="POST"):
        """The status, headers and body of the reply."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read()

    def post(self, action, body):
        """A signed request in the JSON protocol."""
        return self.http(body, self.sign(body, json_headers(action)))

    def begin(self, action, key="OWNER", **request):
        """Send a request, and return its connection without waiting for the reply."""
        body = json.dumps(request).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("POST", "/", body, self.sign(body, json_headers(action), key=key))
        return connection

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)


def json_headers(action):
    return {"X-Amz-Target": f"AmazonSQS.{action}", "Content-Type": "application/x-amz-json-1.0"}


def finish(connection):
    with closing(connection):
        return json.loads(connection.getresponse().read())


class Queue:
    """boto3's calls, with QueueUrl filled in."""

    def __init__(self, client, url):
        self.client, self.url = client, url
        self.name = url.rpartition("/")[2]
        self.arn = f"arn:aws:sqs:us-east-1:000000000000:{self.name}"

    def __getattr__(self, action):
        return lambda **request: getattr(self.client, action)(QueueUrl=self.url, **request)

    def send(self, body="hello", **request):
        return self.send_message(MessageBody=body, **request)

    def receive(self, count=10, **request):
        everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        reply = self.receive_message(MaxNumberOfMessages=count, **everything | request)
        return reply.get("Messages", [])

    def bodies(self, count=10, **request):
        return [message["Body"] for message in self.receive(count, **request)]

    def delete(self, message):
        self.delete_message(ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        handle = message["ReceiptHandle"]
        self.change_message_visibility(ReceiptHandle=handle, VisibilityTimeout=seconds)

    def attributes(self):
        return self.get_queue_attributes(AttributeNames=["All"])["Attributes"]

    def counts(self):
        """Visible, in flight and delayed."""
        found = self.attributes()
        kinds = ("", "NotVisible", "Delayed")
        return tuple(int(found[f"ApproximateNumberOfMessages{kind}"]) for kind in kinds)


@contextmanager
def fails(code):
    with pytest.raises(ClientError) as caught:
        yield caught
    assert caught.value.response["Error"]["Code"].removeprefix("AWS.SimpleQueueService.") == code
