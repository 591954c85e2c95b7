import asyncio
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import httpx

from tests.cli.commands import certificate, refusal, trunkline
from tests.dashboard.site import fill, root_of, serving, signed_in, words
from trunkline import Worker

PASSWORD = "TRUNKLINE_SERVE_PASSWORD"


def test_it_serves_on_loopback_lists_a_worker_and_stops_cleanly(dsn, sql):
    worker = Worker(dsn)
    worker.handler("q", concurrency=7)(print)

    async def while_it_runs(web):
        async with worker:
            return web.get("workers")

    with serving(dsn) as (url, process), signed_in(url) as web:
        assert urlsplit(url).hostname == "127.0.0.1"
        assert "Running q 7" in words(asyncio.run(while_it_runs(web)))
        assert "No workers" in words(web.get("workers"))
        with suppress(httpx.TransportError):  # it may hang up before all is sent
            assert web.get("", headers={"Long": "x" * 1_000_000}).status_code == 400
        taken = trunkline("serve", "--dsn", dsn, "--port", str(urlsplit(url).port))
        assert "Cannot listen" in refusal(taken)
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_without_the_link_only_metrics_can_be_read(dsn, sql):
    fill(sql.client)
    with serving(dsn) as (link, _), httpx.Client(base_url=root_of(link), trust_env=False) as web:
        password = link.partition("?password=")[2]
        origin = {"Origin": root_of(link)[:-1]}
        for guess in ["", "é", password[:-1], *map(str, range(20))]:
            assert "set-cookie" not in web.get("", params={"password": guess}).headers
            assert web.get("", auth=("", guess)).status_code == 401
        cookie = {"Cookie": f"trunkline-{urlsplit(link).port}=é".encode()}
        for path in ("", "message?queue=q&id=1", "metrics/", "metrics/%2e%2e/messages?queue=q"):
            assert "open the link" in words(web.get(path, headers=cookie), 401)
        assert web.post("redrive?queue=q", headers=origin).status_code == 401
        assert sql.client.stats("q").dead == 1

        assert "trunkline_dead_letters" in words(web.get("metrics"))
        assert web.get("metrics", headers={"X-Forwarded-For": "127.0.0.1"}).status_code == 401
        assert web.get("metrics", headers={"Host": "other.example"}).status_code == 400

        for way in ({"auth": ("", password)}, {"headers": {"Authorization": f"Bearer {password}"}}):
            assert "secret" in words(web.get("message?queue=q&id=1", **way))


def test_its_options_reach_the_guard(dsn, sql):
    options = ["--read-only", "--allow-host", "queues.example"]
    with (
        serving(dsn, *options, env={PASSWORD: "open"}) as (url, _),
        httpx.Client(base_url=url, trust_env=False, headers={"Host": "queues.example"}) as web,
    ):
        assert "?" not in url
        for path in ("", "metrics", "?password=open"):
            assert web.get(path).status_code == 401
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
        signed_in(url, verify=trusting) as web,
    ):
        assert url.startswith("https://")
        assert [cookie.secure for cookie in web.cookies.jar] == [True]
        assert web.post("pause?queue=q", headers={"Origin": root_of(url)[:-1]}).status_code == 303
    assert sql.client.describe_queue("q").paused
    assert "PEM file" in refusal(trunkline("serve", "--dsn", dsn, "--certificate", chain))
