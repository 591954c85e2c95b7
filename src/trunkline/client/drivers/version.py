"""The handshake that a driver makes once on each connection."""

from typing import Any

from trunkline.errors import SchemaMismatch, SchemaMissing

SCHEMA_VERSION = 2

# Two queries, because an error would abort the caller's transaction. The first gives a row only if
# the schema is missing. In the second, a newer schema passes for ours if it still serves us.
QUERIES = (
    "select null where to_regprocedure('trunkline.schema_version()') is null",
    f"select case when trunkline._serves({SCHEMA_VERSION}) then {SCHEMA_VERSION} "
    "else trunkline.schema_version() end",
)


def check(rows: list[Any]) -> None:
    """Raise unless the result of one of QUERIES is as it should be."""
    for (version,) in rows:
        if version is None:
            raise SchemaMissing("This database has no Trunkline schema. Run `trunkline install`.")
        if version != SCHEMA_VERSION:
            remedy = (
                "Upgrade the package" if version > SCHEMA_VERSION else "Run `trunkline install`"
            )
            raise SchemaMismatch(
                f"The database has Trunkline schema version {version}, "
                f"and this package speaks version {SCHEMA_VERSION}. {remedy}."
            )
