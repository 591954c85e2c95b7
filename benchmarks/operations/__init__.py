"""Every public operation, as SQL and as a client's method, with the state that it needs."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from benchmarks import payloads
from benchmarks.contenders.table import BATCH

BODIES = payloads.pool()[:BATCH]
BODY = BODIES[0]
TOPIC, PATTERN = "orders.paid", "orders.*"

Given = Callable[[Any], Awaitable[Any]]


async def nothing(client: Any) -> None:
    """The queue exists, and that is all."""


class Operation(NamedTuple):
    """`given` takes a client and runs before each call. It may return messages for the call.

    `method` takes a client and those messages. `sql` takes the names that `parameters` gives.
    """

    sql: str | None
    method: Callable[[Any, Any], Awaitable[Any]] | None = None
    given: Given = nothing


def parameters(ids: list[int], receipts: list[int]) -> dict[str, Any]:
    """As text, so that psycopg's cost of adapting an array is not the function's."""
    return {
        "id": ids[0] if ids else None,
        "receipt": receipts[0] if receipts else None,
        "ids": _array(ids),
        "receipts": _array(receipts),
        "body": _DOCUMENTS[0],
        "bodies": _BODIES,
    }


def check_effect(name: str, result: Any) -> None:
    if result is False or result == []:
        raise RuntimeError(f"{name} found nothing to do, so its time would mean nothing")


def _array(items: list[Any]) -> str:
    return "{" + json.dumps(items)[1:-1] + "}"


_DOCUMENTS = [json.dumps(body, separators=(",", ":")) for body in BODIES]
_BODIES = _array(_DOCUMENTS)
