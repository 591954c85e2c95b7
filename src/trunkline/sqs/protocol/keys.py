"""The access keys that may sign requests, and the role that each acts as."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from trunkline.errors import InvalidArgument


class Key(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # One overheard signature is enough to try secrets against, as fast as a machine can.
    secret: Annotated[str, msgspec.Meta(min_length=16)]
    role: Annotated[str, msgspec.Meta(min_length=1)]

    def __repr__(self) -> str:
        return f"Key(role={self.role!r})"


def _key(name: str, table: object) -> Key:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError(f"the key id {name!r} must be letters, digits, _, . and -")
    try:
        key = msgspec.convert(table, Key)
    except msgspec.ValidationError as error:
        raise ValueError(f"[{name}] must be a table with a secret and a role: {error}") from None
    if key.role == "none":  # PostgreSQL takes that for the role that logged in
        raise ValueError(f"[{name}] needs a real role, and has 'none'")
    return key


def load_keys(path: Path) -> dict[str, Key]:
    """Read a TOML file with a table for each access key id."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        keys = {name: _key(name, table) for name, table in tables.items()}
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"Cannot read the keys in {path}: {error}") from None
    if not keys:
        raise InvalidArgument(f"{path} has no keys.")
    return keys
