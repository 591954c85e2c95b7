import asyncio
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import httpx

from tests.cli.commands import certificate, refusal, trunkline
from tests.dashboard.site import serving, words
from trunkline import Worker

PASSWORD = "TRUNKLINE_SERVE_PASSWORD"


def test_it_serves_on_loopback_lists_a_worker_and_stops_cleanly(dsn, sql):
    worker = Worker(dsn)
    worker.handler("q", concurrency=7)(print)

    async def while_it_runs(web):
        async with worker:
            return web.get("workers")

    with serving(dsn) as (url, process), httpx.Client(base_url=url, trust_env=False) as web:
        assert urlsplit(url).hostname == "127.0.0.1"
        assert "Running q 7" in words(asyncio.run(while_it_runs(web)))
        assert "No workers" in words(web.get("workers"))
        assert web.get("", headers={"X-Forwarded-For": "127.0.0.1"}).status_code == 403
        with suppress(httpx.TransportError):  # it may hang up before all is sent
            assert web.get("", headers={"Long": "x" * 1_000_000}).status_code == 400
        taken = trunkline("serve", "--dsn", dsn, "--port", str(urlsplit(url).port))
        assert "Cannot listen" in refusal(taken)
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_its_options_reach_the_guard(dsn, sql):
    options = ["--read-only", "--allow-host", "queues.example"]
    with (
        serving(dsn, *options, env={PASSWORD: "open"}) as (url, _),
        httpx.Client(base_url=url, trust_env=False, headers={"Host": "queues.example"}) as web,
    ):
        assert web.get("").status_code == 401
        assert "Read-only" in words(web.get("", auth=("", "open")))


def test_it_refuses_to_start_unguarded_or_without_a_schema(empty_dsn):
    start = ["serve", "--dsn", empty_dsn, "--port", "0"]
    for options in (["--host", "0.0.0.0"], ["--allow-host", "queues.example"]):
        assert PASSWORD in refusal(trunkline(*start, *options, env={PASSWORD: ""}))
    assert "install" in refusal(trunkline(*start))
    exposed = trunkline(*start, "--host", "not loopback", env={PASSWORD: "open"})
    assert "Pass --certificate" in refusal(exposed)


def test_https(dsn, sql, tmp_path):
    both, chain = certificate(tmp_path)
    trusting = ssl.create_default_context(cafile=chain)
    with (
        serving(dsn, "--certificate", both) as (url, _),
        httpx.Client(base_url=url, trust_env=False, verify=trusting) as web,
    ):
        assert url.startswith("https://")
        assert web.post("pause?queue=q", headers={"Origin": url[:-1]}).status_code == 303
    assert sql.client.describe_queue("q").paused
    assert "PEM file" in refusal(trunkline("serve", "--dsn", dsn, "--certificate", chain))
