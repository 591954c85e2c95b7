"""Queues and messages, as a program sees them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from types import TracebackType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import msgspec

from trunkline.codec import UNTYPED, Codec, decode_headers
from trunkline.errors import InvalidArgument, InvalidBody

if TYPE_CHECKING:
    from psycopg import AsyncConnection, Connection
    from typing_extensions import TypeForm

    from trunkline.redaction import Contents

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Duration = timedelta | float
"""A timedelta, or seconds."""


_POSTGRES_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
UNDECODED = object()
UNDECODABLE = object()


class QueueOptions(TypedDict, total=False):
    """A queue's options. None switches off a limit, a dead-letter queue or a retention."""

    lease: Duration
    max_attempts: int | None
    backoff: Duration
    max_backoff: Duration
    dead_letter_queue: "Queue[Any] | str | None"
    dead_letters_block_key: bool
    dedupe_window: Duration
    max_leased: int | None
    rate_limit: int | None
    rate_period: Duration
    archive: bool
    retention: Duration | None


class NewQueueOptions(QueueOptions, total=False):
    """The options of a new queue. Its storage cannot change later."""

    storage: Literal["shared", "unlogged", "dedicated"]


class SendOptions(TypedDict, total=False):
    """What every way of sending accepts."""

    headers: Mapping[str, Any] | None
    delay: Duration | None
    deliver_at: datetime | None
    key: str | None
    priority: int | None
    ttl: Duration | None


def check_options(given: Mapping[str, object], known: Any) -> None:
    """Refuse a keyword that the TypedDict `known` does not have, as a plain signature would."""
    if not given.keys() <= known.__optional_keys__:
        raise TypeError(
            f"unknown option {min(given.keys() - known.__optional_keys__)!r}; "
            f"the options are {', '.join(known.__annotations__)}"
        )


class Queue(Generic[T]):
    """A queue's name, the type of its bodies, and the options that `create_queue` gives it."""

    @overload
    def __init__(self: "Queue[Any]", name: str, **options: Unpack[NewQueueOptions]) -> None: ...
    @overload
    def __init__(self, name: str, type: type[T], **options: Unpack[NewQueueOptions]) -> None: ...
    @overload  # a union, or another type that is not a class
    def __init__(
        self, name: str, type: "TypeForm[T]", **options: Unpack[NewQueueOptions]
    ) -> None: ...
    def __init__(self, name: str, type: Any = None, **options: Unpack[NewQueueOptions]) -> None:
        check_options(options, NewQueueOptions)
        self.name = name
        self.type = type
        self.options = options
        self.codec = UNTYPED if type is None else Codec(type)

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"


class Transaction(Protocol):
    """What `Message.transaction` returns: `async with` in an async handler, else `with`."""

    def __enter__(self) -> "Connection[Any]": ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None: ...
    async def __aenter__(self) -> "AsyncConnection[Any]": ...
    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None: ...


class Origin(msgspec.Struct):
    """What the messages from one queue and one consumer have in common."""

    queue: str
    decode: Callable[[str], Any]
    transaction: "Callable[[Message[Any]], Transaction] | None" = None


class Message(msgspec.Struct, Generic[T_co], eq=False, gc=False):
    """One delivery of a message."""

    _origin: Origin
    id: int
    receipt: int
    attempt: int
    raw_body: str
    _raw_headers: str | None
    key: str | None
    priority: int
    _sent_at: bytes
    lapses: int
    """How many earlier attempts ended with no word from their consumer, as when it crashes."""
    _body: Any = UNDECODED
    _headers: dict[str, Any] | None = None
    _acked: bool = False
    _maybe_acked: bool = False  # by a client, in a transaction whose end the worker cannot see
    _conflicted: bool = False  # its transaction ended in a serialization failure or a deadlock
    lease_lost: bool = False
    """Set by a worker when the lease or the timeout runs out. It may be running elsewhere."""

    @property
    def body(self) -> T_co:
        """The decoded body. One that cannot be decoded raises InvalidBody here, and only here."""
        body: T_co = self._body
        if body is UNDECODED or body is UNDECODABLE:
            try:
                body = self._body = self._origin.decode(self.raw_body)
            except Exception as error:  # a user's own validator can raise anything
                self._body = UNDECODABLE
                cause = contents_of([self]).cause_of(error)
                if not isinstance(error, ValueError | msgspec.DecodeError):
                    cause = f"{type(error).__name__}: {cause}"
                raise InvalidBody(f"message {self.id} cannot be decoded: {cause}") from error
        return body

    @property
    def headers(self) -> dict[str, Any]:
        if self._headers is None:
            self._headers = decode_headers(self._raw_headers) if self._raw_headers else {}
        return self._headers

    @property
    def queue(self) -> str:
        return self._origin.queue

    @property
    def sent_at(self) -> datetime:
        return _POSTGRES_EPOCH + timedelta(microseconds=int.from_bytes(self._sent_at, signed=True))

    def transaction(self) -> Transaction:
        """In a handler: a connection whose writes commit together with this message's ack."""
        if self._origin.transaction is None:
            raise InvalidArgument(
                "transaction() is for a worker's handlers. Elsewhere, call "
                "Client(connection).ack(message) inside your own transaction."
            )
        return self._origin.transaction(self)

    def __repr__(self) -> str:
        return f"Message(queue={self.queue!r}, id={self.id}, attempt={self.attempt})"


def contents_of(messages: Iterable[Message[Any]]) -> "Contents":
    """What must stay out of these messages' errors."""
    from trunkline.redaction import Contents  # only a failure needs it

    return Contents(text for m in messages for text in (m.raw_body, m._raw_headers or ""))
