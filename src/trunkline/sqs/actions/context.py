"""What an action is given beside its request, and how queues are named in URLs and ARNs."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from trunkline.sqs.database import Database, Role
from trunkline.sqs.protocol.errors import invalid, no_such_queue
from trunkline.sqs.waiting import Waiting

ACCOUNT = "000000000000"

Result = dict[str, Any]

_NAME = re.compile("[^\x00-\x1f\x7f-\x9f]{1,80}")


class Context(NamedTuple):
    database: Database
    waiting: Waiting
    role: Role
    origin: str  # the scheme and host that the client used
    region: str
    next_event: Callable[[], Awaitable[Any]]  # returns once the client has hung up

    async def call(self, action: str, queue: str = "", request: Any = None) -> Any:
        return await self.database.call(self.role, action, queue, request)

    def url(self, queue: str) -> str:
        return f"{self.origin}/{ACCOUNT}/{quote(queue, '')}"

    def arn(self, queue: str) -> str:
        return f"arn:aws:sqs:{self.region}:{ACCOUNT}:{queue}"


def is_fifo(queue: str) -> bool:
    return queue.endswith(".fifo")


def existing(name: str) -> str:
    """The name, if some queue could have it."""
    if not _NAME.fullmatch(name):
        raise no_such_queue()
    return name


def from_url(url: str) -> str:
    """Only the last part counts, so a URL holds at every server, under any host name."""
    return _from_quoted(url.rstrip("/").rpartition("/")[2][:1000])


@lru_cache(1024)
def _from_quoted(name: str) -> str:
    return existing(unquote(name))


def from_arn(arn: str) -> str:
    parts = arn.split(":", 5)
    if len(parts) < 6 or (parts[0], parts[2]) != ("arn", "sqs") or not _NAME.fullmatch(parts[5]):
        raise invalid(f"'{arn}' is not the ARN of a queue.")
    return parts[5]
