"""A value as JSON text, which says what the value says or is not written at all.

`_plain` holds the rules, which are those of Python's `json`. msgspec writes what `json` does not
know, such as dataclasses and times. It cannot be given a plain value unchecked, because it reads a
subclass of dict or list from its storage, and writes two keys such as 1 and "1" alike. orjson hands
all those back, so it is the fast path: 1 µs for a body of 250 bytes, against 15 through `_plain`.
"""

import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
import orjson

UNWRITABLE = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)

_SCALARS = (str, int, float)
_JSON_TYPES = (dict, list, tuple, *_SCALARS)
_ONLY_PLAIN = (
    orjson.OPT_PASSTHROUGH_SUBCLASS
    | orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_APPEND_NEWLINE  # cutting it off copies the text out of a buffer of 4 KiB or more
)
_READABLE_INTEGERS = range(1 - 10**4299, 10**4300)  # those of at most 4,300 characters
_MASK = "*" * 10

_has_null = re.compile(b"null").search  # quicker than `in`
_has_non_finite = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]").search  # in MessagePack
_has_exponent = re.compile(r"e(?<=\de)\+?\d+(?:[,\]}]|$)").search
_STRING_OR_EXPONENT = re.compile(r'"(?:[^"\\]|\\.)*+"|([\d.]++e\+?\d{1,3}\b)')


def is_pydantic(kind: object) -> bool:
    return hasattr(kind, "model_validate_json")


def write(value: object) -> bytes:
    if not issubclass(type(value), _JSON_TYPES):
        return _write_object(value)
    try:
        document = orjson.dumps(value, _fragment, _ONLY_PLAIN)[:-1]
    except TypeError:
        return _encode(_plain(value))
    if _has_null(document) and _may_be_non_finite(value):
        return _encode(_plain(value))
    return document


def write_together(values: Sequence[object], kinds: set[type], limit: int) -> list[bytes] | None:
    """What `write` gives for each, with one check for all, which saves a third of the time.

    None if that check is in doubt, or once they pass `limit` bytes. `kinds` are their types.
    """
    dumps = orjson.dumps if any(issubclass(kind, _JSON_TYPES) for kind in kinds) else None
    documents = []
    try:
        for value in values:
            document = dumps(value, _fragment, _ONLY_PLAIN)[:-1] if dumps else _encode(value)
            if (limit := limit - len(document)) < 0:
                return None
            documents.append(document)
    except UNWRITABLE:
        return None
    if kinds != {msgspec.Raw} and _has_null(b",".join(documents)) and _may_be_non_finite(values):
        return None
    return documents


def for_jsonb(document: bytes) -> str:
    """jsonb would turn 1e300 into an integer. Written out with a fraction, it stays a float."""
    text = document.decode()
    if not _has_exponent(text):
        return text
    return _STRING_OR_EXPONENT.sub(lambda n: f"{Decimal(n[1]):.1f}" if n[1] else n[0], text)


def _fragment(value: object) -> orjson.Fragment:
    return orjson.Fragment(_encode(_plain(value)))


def _plain(value: Any) -> Any:
    """The value in exact built-in types, with whatever `json` does not know already written."""
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, Enum) or not isinstance(value, _JSON_TYPES):
        return msgspec.Raw(_write_object(value))
    if isinstance(value, _SCALARS):
        return _scalar(value)
    if not isinstance(value, dict):
        return list(map(_plain, value))
    members = {}
    for key, item in value.items():
        if (name := key if type(key) is str else _name(key)) in members:
            raise ValueError(f"two keys of one dict would both be written as {name!r}")
        members[name] = _plain(item)
    return members


def _scalar(value: str | float) -> str | float:
    """A subclass's own conversions are not asked, since they may say something else."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        if (number := int.__int__(value)) not in _READABLE_INTEGERS:
            raise ValueError("Python does not read an integer of more than 4,300 characters")
        return number
    if not math.isfinite(real := float.__float__(value)):
        raise ValueError(f"JSON has no way to write {real}")
    return real


def _name(key: object) -> str:
    """A dict's key as JSON has it, which is always text."""
    if key is None or isinstance(key, bool):
        return json.dumps(key)
    if isinstance(key, _SCALARS) and not isinstance(key, Enum):
        return str(_scalar(key))
    [name] = msgspec.json.decode(_encode({key: 0}), type=dict[str, int])
    return name


def _write_object(value: object) -> bytes:
    document = _encode(value)
    if type(value) is not msgspec.Raw and _has_null(document) and _may_be_non_finite(value):
        for leaf in _leaves(msgspec.to_builtins(value, enc_hook=_contents)):
            if isinstance(leaf, float):
                _scalar(leaf)
    return document


def _may_be_non_finite(value: object) -> bool:
    """Every writer here turns NaN and infinity into null.

    MessagePack keeps a float's bits, and searching those is far quicker than walking a value.
    """
    try:
        return _has_non_finite(_pack(value)) is not None
    except UNWRITABLE:
        return True


def _leaves(value: object) -> Iterator[Any]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _contents(value: Any) -> Any:
    """What may hold a float, in a value that msgspec does not know."""
    return value.model_dump() if is_pydantic(type(value)) else None


def _write_other(value: Any) -> object:
    """msgspec asks for what it does not know, as a value or as a key."""
    if is_pydantic(type(value)):
        return msgspec.Raw(_write_model(value))
    if isinstance(value, _SCALARS) and type(value) is not bool:
        return _scalar(value)
    if _is_secret(value):
        raise _hidden(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def _write_model(model: Any) -> str:
    """A secret passes if the model has a serializer that reveals it, or leaves it out."""
    text: str = model.model_dump_json(by_alias=True)
    # A subclass of Secret may have a mask of its own.
    base = getattr(sys.modules.get("pydantic.types"), "Secret", None)
    if ("*" in text and _MASK in text) or (base and base.__subclasses__()):
        for secret in filter(_is_secret, _leaves(model.model_dump())):
            mask = _MASK if _MASK in str(secret) else str(secret)
            if mask and json.dumps(mask, ensure_ascii=False) in text:
                raise _hidden(secret)
    return text


def _is_secret(value: object) -> bool:
    return hasattr(value, "get_secret_value")


def _hidden(secret: object) -> TypeError:
    return TypeError(
        f"a {type(secret).__name__} would arrive as its mask, and the secret would be lost. "
        "Send a reference to the secret, or its get_secret_value()"
    )


_encode = msgspec.json.Encoder(enc_hook=_write_other).encode
_pack = msgspec.msgpack.Encoder(enc_hook=_contents).encode
