"""The outside world for both examples: a mail server and a partner's webhook, on loopback."""

import asyncio
import json
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from aiosmtpd.smtp import SMTP


class MailServer:
    """Keeps the mail that it accepts in `inbox`."""

    def __init__(self):
        self.inbox = []
        self.reply = "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.reply.startswith("250"):
            self.inbox.append(message_from_bytes(envelope.content, policy=policy.default))
        return self.reply


@pytest.fixture
def mail_server():
    mail, loop = MailServer(), asyncio.new_event_loop()
    listening = loop.create_server(lambda: SMTP(mail, hostname="test", loop=loop), "127.0.0.1", 0)
    server = loop.run_until_complete(listening)
    mail.host, mail.port = server.sockets[0].getsockname()
    thread = Thread(target=loop.run_forever)
    thread.start()
    yield mail
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.close()


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["reference"]
        self.server.calls.append((order, self.headers["Idempotency-Key"]))
        status = self.server.statuses.get(order, 200)
        if status == 200:
            self.server.accepted.append(order)
        self.send_response(status)
        self.end_headers()


@pytest.fixture
def partner(monkeypatch):
    """Accepts every order but those that have a status in `statuses`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/orders"
        server.statuses, server.calls, server.accepted = {}, [], []
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
