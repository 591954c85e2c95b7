"""Find PostgreSQL's server programs: installed ones first, conda-forge's otherwise."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from trunkline.local import account, cache
from trunkline.local.errors import LocalPostgresError

VERSIONS = range(14, 19)
DEBIAN_ROOT = Path("/usr/lib/postgresql")


def requested_version(version: int | None) -> int | None:
    """The major version that the argument, or else TRUNKLINE_PG_VERSION, asks for."""
    if version is not None:
        source, text = "version", str(version)
    else:
        source, text = "TRUNKLINE_PG_VERSION", os.environ.get("TRUNKLINE_PG_VERSION", "")
    if not text:
        return None
    if text not in map(str, VERSIONS):
        raise LocalPostgresError(
            f"{source} must be a major version of PostgreSQL from {VERSIONS[0]} to "
            f"{VERSIONS[-1]}, not {text!r}."
        )
    return int(text)


def find_bin_dir(version: int | None) -> Path:
    """The programs of this major version, or of any supported one. May download them."""
    for directory in _candidates():
        found = _server_version(directory)
        if found is not None and found >= VERSIONS[0] and version in (None, found):
            return directory
    return cache.bin_dir(version or VERSIONS[-1])


def _candidates() -> Iterator[Path]:
    for entry in os.get_exec_path():
        if postgres := shutil.which("postgres", path=entry):
            # A link in /usr/local/bin has only some of the other programs beside it.
            yield Path(postgres).resolve().parent
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            yield Path(answer.stdout.strip())
    yield from sorted(DEBIAN_ROOT.glob("[1-9][0-9]/bin"), reverse=True)


def _server_version(directory: Path) -> int | None:
    """None for a client-only install, and for a server that its account cannot run."""
    if not all(os.access(directory / name, os.X_OK) for name in ("postgres", "initdb", "pg_ctl")):
        return None
    try:
        answer = subprocess.run(
            [directory / "postgres", "--version"],
            capture_output=True,
            text=True,
            **account.process_options(),
        )
    except OSError:
        return None
    match = re.search(r"\(PostgreSQL\) (\d+)", answer.stdout)
    return int(match[1]) if match else None
