"""Drivers run one statement on whatever a client was given. They know nothing of queues."""

from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple, get_args, get_type_hints

Columns = tuple[type, ...]


class Statement(NamedTuple):
    """SQL with placeholders written $n::type, once each and in order, and the type of each.

    A json parameter is UTF-8 bytes, a jsonb one is text, and an array is a list. A result has
    no JSON column, because the connection's codec for those may be the user's. A result
    with a time, an interval or a float gives all its `columns`, for the drivers that read text.
    """

    sql: str
    types: tuple[str, ...] = ()
    columns: Columns = ()


@cache
def columns_of(row: type) -> Columns:
    """From a class whose annotated fields are a result's columns."""
    return tuple(
        next((kind for kind in (datetime, timedelta, float) if kind in (h, *get_args(h))), object)
        for h in get_type_hints(row).values()
    )
