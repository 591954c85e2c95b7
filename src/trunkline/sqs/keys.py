"""The access keys that may sign requests, and the role that each acts as."""

import re
from pathlib import Path
from typing import Annotated

import msgspec

from trunkline.errors import InvalidArgument


class Key(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    secret: Annotated[str, msgspec.Meta(min_length=1)]
    role: Annotated[str, msgspec.Meta(min_length=1)]

    def __repr__(self) -> str:
        return f"Key(role={self.role!r})"


def load_keys(path: Path) -> dict[str, Key]:
    """Read a TOML file with a table for each access key id."""
    try:
        keys = msgspec.toml.decode(path.read_bytes(), type=dict[str, Key])
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise InvalidArgument(f"Cannot read the keys in {path}: {error}") from None
    if not keys:
        raise InvalidArgument(f"{path} has no keys.")
    for name, key in keys.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise InvalidArgument(f"The key id {name!r} must be letters, digits, _, . and -.")
        if key.role == "none":  # PostgreSQL takes that for the role that logged in
            raise InvalidArgument(f"The key {name} needs a real role, and has 'none'.")
    return keys
