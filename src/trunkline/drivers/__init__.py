"""Drivers run one statement on whatever a client was given. They know nothing of queues."""

from typing import NamedTuple


class Statement(NamedTuple):
    """SQL with $n placeholders, and the SQL type of each.

    A json parameter is UTF-8 bytes, a jsonb one is text, and an array is a list.
    """

    sql: str
    types: tuple[str, ...] = ()
