"""JSON text as a value, of any type or of a queue's."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from trunkline.codec.writing import is_pydantic, write

Reader = Callable[[str | bytes], Any]

decode_json: Reader = msgspec.json.Decoder().decode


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


def reader_of(kind: Any) -> tuple[Reader, set[Any]]:
    """A type's reader, and the members of its unions that only their fields tell apart."""
    guesses: set[Any] = set()
    return decode_json if kind is None else _reader(_readable(kind, guesses)), guesses


def check_classes(sent: Any, read: Any, guesses: set[Any]) -> None:
    """Refuse one member of a union that would be received as another."""
    if type(sent) in guesses and type(read) is not type(sent):
        raise TypeError(
            f"a {type(sent).__name__} would be received as a {type(read).__name__}. "
            "Give each a Literal field with a value of its own"
        )
    if isinstance(sent, dict) and isinstance(read, dict):
        sent, read = [*sent.values()], [*read.values()]
    if isinstance(sent, list | tuple) and isinstance(read, list | tuple):
        for pair in zip(sent, read, strict=False):
            check_classes(*pair, guesses)


def _reader(kind: Any) -> Reader:
    if is_pydantic(kind):
        reader: Reader = kind.model_validate_json
        return reader
    return msgspec.json.Decoder(kind, dec_hook=_read_other).decode


def _read_other(kind: Any, value: object) -> object:
    if isinstance(kind, _Choice):
        return kind.choose(value)
    if not is_pydantic(kind):
        raise TypeError(f"{kind.__name__} cannot be read from JSON")
    return kind.model_validate_json(write(value))


def _readable(kind: Any, guesses: set[Any]) -> Any:
    """The type, with a `_Choice` for each union that msgspec cannot read."""
    try:
        _reader(kind)
    except TypeError:
        origin, parts = get_origin(kind), get_args(kind)
        if hasattr(kind, "__value__"):  # from a `type` statement
            return _readable(kind.__value__, guesses)
        if origin is Annotated:
            return _readable(parts[0], guesses)
        if origin is None:
            raise
        if origin not in (Union, UnionType):
            return origin[tuple(p if p is ... else _readable(p, guesses) for p in parts)]
        guesses.update(part for part in parts if isinstance(part, type) and part is not dict)
        readers = [(_name(part), _reader(_readable(part, guesses))) for part in parts]
        return _Choice("Choice", (), {"readers": readers})
    return kind


def _name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


class _Choice(type):
    """Stands for a union. It is a class, because msgspec asks its hook only for those."""

    readers: list[tuple[str, Reader]]

    def __instancecheck__(cls, _: object) -> bool:
        return True

    def choose(cls, value: object) -> object:
        """The member that reads the value most closely, and of equals the first."""
        document = write(value)
        fits, causes = [], []
        for name, read in cls.readers:
            try:
                fits.append(read(document))
            except (ValueError, msgspec.DecodeError) as error:
                causes.append((name, error))
        if not fits:
            from trunkline.redaction import Contents  # only a failure needs it

            cause_of = Contents([document.decode()]).cause_of
            listed = " ".join(f"As {name}: {cause_of(error)}." for name, error in causes)
            raise ValueError(f"it fits no member of the union. {listed}")
        return fits[0] if len(fits) == 1 else min(fits, key=lambda fit: _distance(value, fit))


def _distance(value: object, fit: Any) -> tuple[int, int]:
    """How many of the value's parts a reading has lost or changed, and how many it has added."""
    given = _parts(value)
    try:
        # msgspec would leave out the defaults of a dataclass that it has read.
        kept = _parts(decode_json(write(asdict(fit) if is_dataclass(type(fit)) else fit)))
    except (TypeError, ValueError):  # it holds a secret, for one
        fields = getattr(fit, "model_fields_set", ())
        kept = {part for part in given if part[0] and part[0][0] in fields}
    return len(given - kept), len(kept - given)


def _parts(value: object, path: tuple[object, ...] = ()) -> set[tuple[tuple[object, ...], str]]:
    """Each place in a JSON value, with the kind of thing that is there."""
    found = {(path, type(value).__name__)}
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            found |= _parts(item, (*path, step))
    return found
