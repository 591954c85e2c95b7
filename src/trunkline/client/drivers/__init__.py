"""Drivers run one statement on whatever a client was given. They know nothing of queues."""

from typing import NamedTuple


class Statement(NamedTuple):
    """SQL with placeholders written $n::type, once each and in order, and the type of each.

    A json parameter is UTF-8 bytes, a jsonb one is text, and an array is a list. A result has
    no JSON column, because the connection's codec for those may be the user's.
    """

    sql: str
    types: tuple[str, ...] = ()
