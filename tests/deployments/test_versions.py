"""A tour on each major version of PostgreSQL. TRUNKLINE_PG_VERSION runs the whole suite on one."""

import asyncio

import pytest

from tests.cli.commands import trunkline
from tests.deployments.states import carry_on, fill
from trunkline import Client, Worker
from trunkline.local.binaries import VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_the_engine_the_worker_and_the_doctor(new_cluster, version):
    dsn = new_cluster(version=version).dsn
    fill(dsn)
    carry_on(dsn)

    app, handled = Worker(dsn), []
    app.handler("new shared", concurrency=1)(lambda message: handled.append(message.body))
    with Client(dsn) as client:
        client.send_batch("new shared", range(5), key="k")
    asyncio.run(app.run(until_empty=True))
    assert handled == list(range(5))
    assert f"on PostgreSQL {version}." in trunkline("doctor", "--dsn", dsn).stdout
