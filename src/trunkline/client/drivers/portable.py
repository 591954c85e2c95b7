"""Statements for connections whose codecs are someone else's.

JSON travels as text and is cast in SQL, so no JSON codec that a user has set ever sees it.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec

from trunkline.client.drivers import Statement
from trunkline.errors import InvalidBody

_SEPARATOR = b"\x1e"  # JSON cannot hold a control character


def _joined(documents: list[bytes]) -> str:
    """One string, because a library that quotes each item of an array is several times slower."""
    joined = _SEPARATOR.join(documents)
    if documents and joined.count(_SEPARATOR) >= len(documents):
        raise InvalidBody("a body is not valid JSON: it holds a control character")
    return joined.decode()


def bigints(numbers: list[int]) -> str:
    return "{" + msgspec.json.encode(numbers)[1:-1].decode() + "}"


_AS_TEXT = {
    "json": "{}::text::json",
    "jsonb": "{}::text::jsonb",
    "json[]": "string_to_array({}::text, chr(30))::json[]",
    "jsonb[]": "{}::text[]::jsonb[]",
    "bigint[]": "{}::text::bigint[]",
}
_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "json": bytes.decode,
    "json[]": _joined,
    "bigint[]": bigints,
}


@cache
def _rewrite(statement: Statement, numbered: bool) -> tuple[str, list[tuple[int, Any]]]:
    def parameter(found: re.Match[str]) -> str:
        number, kind = found.groups()
        return _AS_TEXT.get(kind, "{}::" + kind).format(number if numbered else "%s")

    sql = re.sub(r"(\$\d+)::(\w+(?:\[])?)", parameter, statement.sql)
    return sql, [
        (n, _ADAPTERS[kind]) for n, kind in enumerate(statement.types) if kind in _ADAPTERS
    ]


def call(
    statement: Statement, values: Sequence[Any], *, numbered: bool
) -> tuple[str, tuple[Any, ...]]:
    """SQL with $n placeholders or else with %s, and its parameters."""
    sql, adapters = _rewrite(statement, numbered)
    adapted = list(values)
    for position, adapt in adapters:
        adapted[position] = adapt(adapted[position])
    return sql, tuple(adapted)
