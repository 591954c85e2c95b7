"""One database for all the SQS tests, and a server for each module. Tests make their own queues."""

import itertools
import os

import psycopg
import pytest

from tests.sqs.endpoint import ROLES, SECRET, Endpoint, Queue
from tests.support import Sql

_numbers = itertools.count(1)


@pytest.fixture(scope="module", autouse=True)
def no_aws():
    """No SDK may find real credentials, or look for an instance's metadata."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture(scope="session")
def sqs_dsn(server, lasting_dsn):
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        admin.execute("create role sqs_producer; create role sqs_consumer")
        admin.execute(
            "create role sqs_server login noinherit password 'app-secret' "
            "in role app, sqs_producer, sqs_consumer"
        )
    return lasting_dsn


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    path = tmp_path_factory.mktemp("sqs") / "keys.toml"
    path.write_text(
        "".join(f'[{key}]\nsecret = "{SECRET}"\nrole = "{role}"\n' for key, role in ROLES.items())
    )
    return str(path)


@pytest.fixture(scope="session")
def start(sqs_dsn, keys):
    """Starts a server that logs in as a role with no rights of its own."""
    dsn = sqs_dsn.replace("//app:", "//sqs_server:")
    return lambda *options: Endpoint(dsn, "--keys", keys, *options)


@pytest.fixture(scope="module")
def endpoint(start):
    with start() as running:
        yield running


@pytest.fixture(scope="module")
def sqs(endpoint, no_aws):
    return endpoint.client()


@pytest.fixture
def db(sqs_dsn):
    with Sql(sqs_dsn) as connection:
        yield connection


@pytest.fixture
def create(sqs):
    def create(**attributes):
        name = f"queue-{next(_numbers)}" + (".fifo" if "FifoQueue" in attributes else "")
        given = {key: str(value) for key, value in attributes.items()}
        return Queue(sqs, sqs.create_queue(QueueName=name, Attributes=given)["QueueUrl"])

    return create


@pytest.fixture
def queue(create):
    return create()


@pytest.fixture
def fifo(create):
    return create(FifoQueue="true", ContentBasedDeduplication="true")
