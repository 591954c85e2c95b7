"""The ASGI application: reads a request within bounds, checks who sent it, and answers."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import Any
from uuid import uuid4

import msgspec

from trunkline.serving.address import host_name, is_loopback
from trunkline.sqs import actions
from trunkline.sqs.actions.context import Context, Result
from trunkline.sqs.actions.sending import LARGEST
from trunkline.sqs.database import Database
from trunkline.sqs.protocol import query
from trunkline.sqs.protocol.errors import SqsError
from trunkline.sqs.protocol.keys import Key
from trunkline.sqs.protocol.signature import Head, Signature
from trunkline.sqs.waiting import Waiting
from trunkline.worker.recovery import TRANSIENT

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

logger = logging.getLogger("trunkline.sqs")

# JSON may spend six bytes on a character of a message, and a form three on each byte.
_LONGEST_SEND = 6 * LARGEST + 65536
_LONGEST_FORM = 4 * LARGEST + 65536
_LONGEST_OTHER = 256 * 1024
_JSON = (b"content-type", b"application/x-amz-json-1.0")
_XML = (b"content-type", b"text/xml; charset=utf-8")


def _refuse_browsers(method: str, host: str, headers: dict[str, str]) -> None:
    """A web page can make a browser call loopback, directly or under the page's own host name."""
    if (
        "origin" in headers
        or headers.get("sec-fetch-site", "none") != "none"
        or not (host == "127.0.0.1" or is_loopback(host))
    ):
        raise SqsError("AccessDenied", "Without keys, only programs on loopback are served.")
    # A link or an image may bear none of those marks, but it cannot bear this one.
    if method == "GET" and not headers.get("authorization", "").startswith("AWS"):
        raise SqsError("AccessDenied", "Without keys, use POST or an SDK's Authorization header.")


async def _read_body(headers: dict[str, str], receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while int(headers.get("content-length", 0)) <= limit and size <= limit:
        event = await receive()
        if event["type"] != "http.request":
            raise SqsError("RequestTimeout", "The client hung up.")
        chunks.append(event["body"])
        size += len(event["body"])
        if not event["more_body"] and size <= limit:
            return b"".join(chunks)
    raise SqsError("RequestEntityTooLarge", f"This request takes at most {limit} bytes.")


def _failure(error: Exception) -> SqsError:
    if isinstance(error, SqsError):
        return error
    if isinstance(error, TRANSIENT):
        logger.warning("The database is not available: %r", error)
        return SqsError("ServiceUnavailable", "The database is not available. Try again.")
    logger.error("A request failed", exc_info=error)
    return SqsError("InternalFailure", "The request failed. The server's log says why.")


class App:
    """With no keys, requests are not checked, and act as the server's own role."""

    def __init__(self, database: Database, keys: Mapping[str, Key] | None, region: str) -> None:
        self.waiting = Waiting(database)
        self._database, self._keys, self._region = database, keys, region
        self._id_prefix, self._numbers = str(uuid4())[:24], count()

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        request_id = f"{self._id_prefix}{next(self._numbers):012x}"
        as_json = "x-amz-target" in headers or "json" in headers.get("content-type", "")
        status, reply_headers = 200, [_JSON if as_json else _XML]
        try:
            action, result = await self._answer(scope, headers, receive, as_json)
            if as_json:
                body = msgspec.json.encode(result or {})
            else:
                body = query.result(action, result, request_id)
        except Exception as raised:
            error = _failure(raised)
            status = error.status
            reply_headers.append((b"x-amzn-query-error", f"{error.code};{error.fault}".encode()))
            if as_json:
                kind = f"com.amazonaws.sqs#{error.name}"
                body = msgspec.json.encode({"__type": kind, "message": error.message})
            else:
                body = query.failure(error, request_id)
        reply_headers.append((b"x-amzn-requestid", request_id.encode()))
        reply_headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": reply_headers})
        await send({"type": "http.response.body", "body": body})

    def _origin(self, scope: Any, headers: dict[str, str]) -> str:
        if not (host := host_name(headers.get("host", ""))):
            raise SqsError("InvalidAddress", "The Host header is missing or malformed.")
        if self._keys is None:
            _refuse_browsers(scope["method"], host, headers)
        scheme = "https" if headers.get("x-forwarded-proto") == "https" else scope["scheme"]
        return f"{scheme}://{headers['host']}"

    async def _answer(
        self, scope: Any, headers: dict[str, str], receive: Receive, as_json: bool
    ) -> tuple[str, Result | None]:
        origin = self._origin(scope, headers)
        if scope["method"] not in ("POST", "GET"):
            raise SqsError("InvalidAction", "SQS takes POST and GET.")
        fields = query.split(scope["query_string"]) if scope["query_string"] else []
        head = Head(scope["method"], scope["raw_path"], fields, headers)
        signature = None if self._keys is None else Signature(head, self._keys)

        action = headers.get("x-amz-target", "").removeprefix("AmazonSQS.")
        limit = _LONGEST_SEND if action.startswith("SendMessage") else _LONGEST_OTHER
        body = await _read_body(headers, receive, limit if as_json else _LONGEST_FORM)
        role = signature.role(body) if signature else None

        given: bytes | dict[str, Any] = body
        if not as_json:
            given = query.nest(fields + query.split(body))
            action = str(given.get("Action", ""))
            if scope["raw_path"] != b"/":  # the request was sent to the queue's URL
                given.setdefault("QueueUrl", scope["raw_path"].decode("latin-1"))
        if not action:
            raise SqsError("MissingAction", "The request names no action.")
        handler, request = actions.read(action, given)
        context = Context(self._database, self.waiting, role, origin, self._region, receive)
        return action, await handler(context, request)
