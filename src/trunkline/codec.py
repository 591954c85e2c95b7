"""Bodies to and from JSON."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from trunkline.errors import BatchTooLarge, BodyTooLarge, InvalidArgument, InvalidBody

# The engine enforces these too. Checking here saves sending what it would refuse.
MAX_BODY_BYTES = 8 << 20
MAX_BATCH_BYTES = 256 << 20
MAX_BATCH_MESSAGES = 10_000

_STRIDE = 100  # bodies encoded between two checks of the batch's size
_UNWRITABLE = (TypeError, ValueError, RecursionError, msgspec.MsgspecError)


def _is_pydantic(kind: object) -> bool:
    return hasattr(kind, "model_validate_json")


def _encode_other(value: Any) -> msgspec.Raw:
    if not _is_pydantic(type(value)):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return msgspec.Raw(value.model_dump_json(by_alias=True))


def _decode_other(kind: Any, value: object) -> object:
    if not _is_pydantic(kind):
        raise TypeError(f"{kind.__name__} cannot be read from JSON")
    return kind.model_validate_json(_encode(value))


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
decode_json: Callable[[str | bytes], Any] = msgspec.json.Decoder().decode


def decode_headers(text: str) -> dict[str, Any]:
    """Never fails. What Python cannot hold, such as 1e5000, stays JSON text in a `msgspec.Raw`."""
    decoded = _decoded_or_raw(msgspec.Raw(text))
    if isinstance(decoded, msgspec.Raw):
        with suppress(msgspec.DecodeError, RecursionError):
            parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            return {name: _decoded_or_raw(part) for name, part in parts.items()}
    # The PGMQ facade accepts any JSON as headers.
    return decoded if isinstance(decoded, dict) else {"value": decoded}


def _decoded_or_raw(document: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(document)
    except (msgspec.DecodeError, RecursionError):
        return document


def _refuse_non_finite(value: object) -> None:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"JSON has no way to write {value}")
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_non_finite(item)


def _dump_model(value: Any) -> Any:
    return value.model_dump() if _is_pydantic(type(value)) else None


_pack = msgspec.msgpack.Encoder(enc_hook=_dump_model).encode
_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _may_hide_non_finite(value: object, document: bytes) -> bool:
    """MessagePack keeps a float's bits, and searching those is far quicker than walking a value."""
    try:
        return b"null" in document and _NON_FINITE.search(_pack(value)) is not None
    except (*_UNWRITABLE, OverflowError):
        return True


def _encode_exactly(value: object) -> bytes:
    """msgspec writes NaN and infinity as null, which would deliver something else than was sent."""
    document = _encode(value)
    if type(value) is not msgspec.Raw and _may_hide_non_finite(value, document):
        _refuse_non_finite(msgspec.to_builtins(value, enc_hook=_dump_model))
    return document


def encode_object(argument: str, value: Mapping[str, Any] | None) -> str | None:
    """Headers or a filter as JSON text."""
    try:
        if value is None:
            return None
        return _encode_exactly(dict(value) if isinstance(value, Mapping) else value).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"{argument} cannot be written as JSON: {error}") from None


class Codec:
    """Writes and reads the bodies of one type, or of any JSON type."""

    def __init__(self, kind: Any = None) -> None:
        self._kind = kind
        self.decode: Callable[[str | bytes], Any]
        if kind is None:
            self.decode = decode_json
        elif _is_pydantic(kind):
            self.decode = kind.model_validate_json
        else:
            self.decode = msgspec.json.Decoder(kind, dec_hook=_decode_other).decode

    def encode(self, body: object) -> bytes:
        """A body that is not an instance of the queue's type must at least decode as one."""
        try:
            document = _encode_exactly(body)
            if self._kind is not None and type(body) is not self._kind:
                self.decode(document)
        except _UNWRITABLE as error:
            raise InvalidBody(f"the body cannot be sent: {error}") from None
        if len(document) > MAX_BODY_BYTES:
            raise BodyTooLarge(f"a body takes at most 8 MiB, got {len(document)} bytes")
        return document

    def encode_batch(self, bodies: Iterable[object]) -> list[bytes]:
        if isinstance(bodies, str | bytes | Mapping) or not isinstance(bodies, Iterable):
            raise InvalidArgument(f"bodies must be a list of bodies, got {type(bodies).__name__}")
        bodies = list(islice(bodies, MAX_BATCH_MESSAGES + 1))
        if len(bodies) > MAX_BATCH_MESSAGES:
            raise BatchTooLarge("bodies: a call takes at most 10000 messages")
        documents: list[bytes] = []
        size = 0
        for start in range(0, len(bodies), _STRIDE):
            part = bodies[start : start + _STRIDE]
            encoded = self._encode_plain(part) or [
                self._encode_at(position, body) for position, body in enumerate(part, start)
            ]
            size += sum(map(len, encoded))
            if size > MAX_BATCH_BYTES:
                raise BatchTooLarge("a batch takes at most 256 MiB")
            documents += encoded
        return documents

    def _encode_plain(self, bodies: list[object]) -> list[bytes] | None:
        """Encode with no Python call for each body, unless one of them needs a closer look."""
        try:
            documents = list(map(_encode, bodies))
        except _UNWRITABLE:
            return None
        joined = b",".join(documents)
        plain = len(joined) <= MAX_BODY_BYTES and not _may_hide_non_finite(bodies, joined)
        if plain and (self._kind is None or set(map(type, bodies)) == {self._kind}):
            return documents
        return None

    def _encode_at(self, position: int, body: object) -> bytes:
        try:
            return self.encode(body)
        except (InvalidBody, BodyTooLarge) as error:
            raise type(error)(f"bodies[{position}]: {error}") from None


UNTYPED = Codec()
