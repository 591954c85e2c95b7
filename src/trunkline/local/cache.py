"""The cache of servers downloaded from conda-forge, one prefix for each major version."""

import fcntl
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from trunkline.local import directories
from trunkline.local.errors import LocalPostgresError


def bin_dir(version: int) -> Path:
    """The cached programs of this major version, which the first call downloads."""
    home = directories.cache_home()
    directories.make_reachable(home)
    directories.require_trusted(home)
    directories.require_reachable(home, "Set TRUNKLINE_CACHE_DIR to a directory that it can.")

    # A prefix has its own path compiled in, so it cannot be built aside and renamed into place.
    prefix = home.resolve() / f"postgresql-{version}"
    complete = prefix / ".complete"
    if not complete.exists():
        lock_path = home / "lock"
        lock_path.touch(mode=0o600)
        with lock_path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _download(version, prefix, lock.fileno())
                complete.touch(mode=0o644)
    return prefix / "bin"


def _download(version: int, prefix: Path, lock: int) -> None:
    if importlib.util.find_spec("rattler") is None:
        raise LocalPostgresError(
            f"PostgreSQL {version} is not installed. Install it, or install Trunkline with its "
            "`local` extra, which downloads a server."
        )
    print(f"Downloading PostgreSQL {version} from conda-forge into {prefix}", file=sys.stderr)
    if prefix.exists():  # left by an interrupted download
        shutil.rmtree(prefix)
    # In a process of its own, it gets its own umask and event loop. It shares the lock, which
    # therefore holds until it ends, even if we are killed first.
    result = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("download.py"), str(version), prefix],
        capture_output=True,
        text=True,
        umask=0o022,
        pass_fds=[lock],
    )
    if result.returncode != 0:
        raise LocalPostgresError(
            f"Could not download PostgreSQL {version} from conda-forge: {result.stderr.strip()}"
        )
