"""What the dashboard's tests share."""

import html
import os
import re
import subprocess
from contextlib import contextmanager

import httpx

from tests.cli.commands import TRUNKLINE

ORIGIN = "http://localhost"
ODD_NAME = """../<i id="odd">a/b</i> 'c' \\ ?d=%2F&e#é"""
ODD_TEXT = "</pre></code><i id='odd'>{{ 6 * 7 }}"
PAGES = ["queue", "messages", "dead-letters", "message"]


def fill(client, queue="q", text="secret", error="boom"):
    """Message 1 is dead, 2 archived, 3 leased, 4 ready and 5 blocked."""
    client.create_queue(queue)
    client.send_batch(queue, [{"n": n, "text": text} for n in range(3)], headers={"header": text})
    dead, archived, _ = client.receive(queue, 3)
    client.reject(dead, error=error)
    client.ack(archived, archive=True)
    client.send_batch(queue, [4, 5], key="k")


def words(response, status=200):
    """A page's text, with no markup and single spaces."""
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def every_page(web, queue="q"):
    pages = [web.get(path) for path in ("/", "/?show=dead", "/workers")]
    pages += [web.get(f"/{page}", params={"queue": queue}) for page in PAGES[:-1]]
    return pages + [web.get("/message", params={"queue": queue, "id": id}) for id in range(7)]


def root_of(link):
    return link.partition("?")[0]


@contextmanager
def signed_in(link, **options):
    """An HTTP client that has opened the link."""
    with httpx.Client(base_url=root_of(link), trust_env=False, **options) as web:
        assert web.get(link).status_code == 303
        yield web


@contextmanager
def serving(dsn, *options, env=None):
    """Runs `trunkline serve`, and yields the link that it prints and its process."""
    command = [*TRUNKLINE, "serve", "--dsn", dsn, "--port", "0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=os.environ | (env or {})) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield line.split()[-1], process
        finally:
            process.terminate()
