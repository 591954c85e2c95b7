"""Bodies to and from JSON, within the limits of a message and of a call."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from trunkline.codec.reading import check_classes, reader_of
from trunkline.codec.reading import decode_headers as decode_headers
from trunkline.codec.reading import decode_json as decode_json
from trunkline.codec.writing import UNWRITABLE, for_jsonb, write, write_together
from trunkline.errors import BatchTooLarge, BodyTooLarge, InvalidArgument, InvalidBody

# The engine enforces these too. Checking here saves sending what it would refuse.
MAX_BODY_BYTES = 8 << 20
MAX_BATCH_BYTES = 256 << 20
MAX_BATCH_MESSAGES = 10_000

_STRIDE = 100  # bodies that are written together


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply, or contains itself"
    return str(error)


def encode_object(argument: str, value: Mapping[str, Any] | None) -> str | None:
    """Headers or a filter as JSON text."""
    if value is None:
        return None
    try:
        return for_jsonb(write(dict(value.items()) if isinstance(value, Mapping) else value))
    except UNWRITABLE as error:
        raise InvalidArgument(f"{argument} cannot be written as JSON: {_cause(error)}") from None


def too_large(argument: str, size: int) -> BatchTooLarge:
    """For an argument with a value for each message, which has passed one of a call's limits."""
    limit = "256 MiB" if size > MAX_BATCH_BYTES else f"{MAX_BATCH_MESSAGES} messages"
    return BatchTooLarge(f"{argument}: a call takes at most {limit}")


class Codec:
    """Writes and reads the bodies of one type, or of any JSON type."""

    def __init__(self, kind: Any = None) -> None:
        self._kind = kind
        self.decode, self._guesses = reader_of(kind)

    def encode(self, body: object) -> bytes:
        """A body that is not an instance of the queue's type must at least decode as one."""
        try:
            document = write(body)
            if self._kind is not None and type(body) is not self._kind:
                read = self.decode(document)
                if self._guesses:
                    check_classes(body, read, self._guesses)
        except UNWRITABLE as error:
            raise InvalidBody(f"the body cannot be sent: {_cause(error)}") from None
        if len(document) > MAX_BODY_BYTES:
            raise BodyTooLarge(f"a body takes at most 8 MiB, got {len(document)} bytes")
        return document

    def encode_batch(self, bodies: Iterable[object]) -> list[bytes]:
        """Stops as soon as the bodies pass a limit, so that a refusal takes bounded memory."""
        if isinstance(bodies, str | bytes | Mapping) or not isinstance(bodies, Iterable):
            raise InvalidArgument(f"bodies must be a list of bodies, got {type(bodies).__name__}")
        if isinstance(bodies, Sized) and len(bodies) > MAX_BATCH_MESSAGES:
            raise too_large("bodies", 0)
        documents: list[bytes] = []
        size = 0
        for part in self._parts(bodies):
            documents += part
            size += sum(map(len, part))
            if size > MAX_BATCH_BYTES or len(documents) > MAX_BATCH_MESSAGES:
                raise too_large("bodies", size)
        return documents

    def _parts(self, bodies: Iterable[object]) -> Iterator[list[bytes]]:
        """The documents, at most 8 MiB of them at a time."""
        if not isinstance(bodies, list | tuple):  # it may yield one object, changed each time
            yield from self._singly(bodies, 0)
            return
        for start in range(0, len(bodies), _STRIDE):
            part = bodies[start : start + _STRIDE]
            kinds = set(map(type, part))
            typed = self._kind is None or kinds == {self._kind}
            if typed and (documents := write_together(part, kinds, MAX_BODY_BYTES)):
                yield documents
            else:
                yield from self._singly(part, start)

    def _singly(self, bodies: Iterable[object], start: int) -> Iterator[list[bytes]]:
        for position, body in enumerate(bodies, start):
            try:
                yield [self.encode(body)]
            except (InvalidBody, BodyTooLarge) as error:
                raise type(error)(f"bodies[{position}]: {error}") from None


UNTYPED = Codec()
