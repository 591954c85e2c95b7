"""Statements for connections whose codecs are someone else's.

JSON travels as text and is cast in SQL, so no JSON codec that a user has set ever sees it. Nothing
travels in a form that the session's settings change, such as DateStyle or array_nulls.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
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


def _json(items: list[Any]) -> str:
    return msgspec.json.encode(items).decode()


_ITEMS = "array(select json_array_elements_text({}::text::json))"
_AS_TEXT = {
    "json": "{}::text::json",
    "jsonb": "{}::text::jsonb",
    "json[]": "string_to_array({}::text, chr(30))::json[]",
    "text[]": _ITEMS,
    "jsonb[]": _ITEMS + "::jsonb[]",
    "bigint[]": "{}::text::bigint[]",
}
_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "json": bytes.decode,
    "json[]": _joined,
    "text[]": _json,
    "jsonb[]": _json,
    "bigint[]": bigints,
}
# For each type of column whose text depends on a setting: what is selected, and how it is read.
_COLUMNS: dict[type, tuple[str, Callable[[Any], object]]] = {
    datetime: ("to_jsonb({}) ->> 0", datetime.fromisoformat),
    # To the drivers a year is 365 days, and to `extract` 6 hours more.
    timedelta: (
        "extract(epoch from {0}) - 21600 * extract(year from {0})",
        lambda s: timedelta(microseconds=int(s * 1_000_000)),
    ),
    float: ("{}::numeric", float),
}


@cache
def _rewrite(statement: Statement, numbered: bool) -> tuple[str, list[tuple[int, Any]]]:
    def parameter(found: re.Match[str]) -> str:
        number, kind = found.groups()
        return _AS_TEXT.get(kind, "{}::" + kind).format(number if numbered else "%s")

    sql = re.sub(r"(\$\d+)::(\w+(?:\[])?)", parameter, statement.sql)
    if not numbered and not _COLUMNS.keys().isdisjoint(statement.columns):
        kinds = {f"c{n}": kind for n, kind in enumerate(statement.columns)}
        selected = [_COLUMNS[k][0].format(c) if k in _COLUMNS else c for c, k in kinds.items()]
        sql = f"select {', '.join(selected)} from ({sql}) result ({', '.join(kinds)})"
    return sql, [
        (n, _ADAPTERS[kind]) for n, kind in enumerate(statement.types) if kind in _ADAPTERS
    ]


def call(
    statement: Statement, values: Sequence[Any], *, numbered: bool
) -> tuple[str, tuple[Any, ...]]:
    """SQL with $n placeholders or else with %s, and its parameters.

    The first is for asyncpg, whose results are binary. The second's rows must go through `read`.
    """
    sql, adapters = _rewrite(statement, numbered)
    adapted = list(values)
    for position, adapt in adapters:
        adapted[position] = adapt(adapted[position])
    return sql, tuple(adapted)


def read(statement: Statement, rows: Sequence[Any]) -> list[Any]:
    """The rows of a `call`, with the values that the statement itself would give."""
    if _COLUMNS.keys().isdisjoint(statement.columns):
        return list(rows)
    readers = [_COLUMNS[kind][1] if kind in _COLUMNS else None for kind in statement.columns]
    return [
        tuple(v if r is None or v is None else r(v) for r, v in zip(readers, row, strict=True))
        for row in rows
    ]
