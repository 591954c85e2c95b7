"""A load generator for the SQS API. It signs before the clock starts, and decodes after."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

import httptools
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

HOST = "127.0.0.1"
KEY, SECRET = "BENCH", "not-a-real-secret"


def signed(port: int, action: str, **request: Any) -> bytes:
    body = json.dumps(request).encode()
    headers = {"X-Amz-Target": f"AmazonSQS.{action}", "Content-Type": "application/x-amz-json-1.0"}
    message = AWSRequest("POST", f"http://{HOST}:{port}/", headers, body)
    SigV4Auth(Credentials(KEY, SECRET), "sqs", "us-east-1").add_auth(message)
    lines = {"Host": f"{HOST}:{port}", "Content-Length": len(body), **message.headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    return f"POST / HTTP/1.1\r\n{head}\r\n".encode() + body


class _Connection(asyncio.Protocol):
    """Sends the next request when the last is answered, until the server closes or none is left."""

    def __init__(self, requests: Iterator[bytes], replies: list[tuple[int, bytes]]) -> None:
        self._requests, self._replies, self._body = requests, replies, b""
        self._parser = httptools.HttpResponseParser(self)
        self.exhausted = False
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._send_next()

    def _send_next(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self.exhausted = True
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._replies.append((self._parser.get_status_code(), self._body))
        self._body = b""
        if self._parser.should_keep_alive():
            self._send_next()
        else:
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set_result(None)


async def exchange(
    port: int, requests: Sequence[bytes], connections: int = 1
) -> tuple[float, list[Any]]:
    """Return the seconds taken, and the replies in no order. Each must be a success."""
    pending, replies = iter(requests), []

    async def client() -> None:
        while True:
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(pending, replies), HOST, port
            )
            await connection.closed
            if connection.exhausted:
                return

    started = time.perf_counter()
    await asyncio.gather(*[client() for _ in range(connections)])
    seconds = time.perf_counter() - started
    if failed := [reply for reply in replies if reply[0] != 200]:
        raise RuntimeError(f"{len(failed)} requests failed, the first with {failed[0]}")
    return seconds, [json.loads(body or "{}") for _, body in replies]
