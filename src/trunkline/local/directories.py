"""Where programs and data are kept: within the server's reach, and out of other users'."""

import grp
import os
import pwd
import stat
from pathlib import Path

from trunkline.local import account
from trunkline.local.errors import LocalPostgresError


def cache_home() -> Path:
    """The directory for downloaded servers."""
    if chosen := os.environ.get("TRUNKLINE_CACHE_DIR"):
        return Path(chosen).absolute()
    if account.is_root():  # `nobody` cannot enter root's home
        return Path("/var/cache/trunkline")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trunkline")


def data_home() -> Path:
    """The directory for databases that are kept."""
    if account.is_root():
        return Path("/var/lib/trunkline")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "trunkline")


def make_reachable(directory: Path) -> None:
    """Create what is missing of `directory`, so that the server can enter it under any umask."""
    for path in (*reversed(directory.parents), directory):
        if not path.exists():
            path.mkdir(mode=0o700, exist_ok=True)
            restrict(path)


def restrict(directory: Path) -> None:
    """Close `directory` to others, but for letting `nobody` pass through when we are root."""
    directory.chmod(0o711 if account.is_root() else 0o700)


def require_reachable(directory: Path, remedy: str) -> None:
    if not account.can_enter(directory):
        raise LocalPostgresError(
            f"PostgreSQL does not run as root, and the user nobody cannot enter {directory}. "
            f"{remedy}"
        )


def require_trusted(directory: Path) -> None:
    """Refuse a directory in which another user could plant or swap the programs we run."""
    real = directory.resolve()
    for path in (directory, *directory.parents, real, *real.parents):
        status = path.lstat()
        # In a sticky directory such as /tmp, others can add entries but cannot replace ours.
        guarded = stat.S_ISLNK(status.st_mode) or (
            status.st_mode & stat.S_ISVTX and path not in (directory, real)
        )
        if status.st_uid not in (0, os.geteuid()) or (_others_can_write(status) and not guarded):
            raise LocalPostgresError(
                f"Will not run programs from {directory}, because another user can change {path}. "
                "Set TRUNKLINE_CACHE_DIR to a directory that only you can write to."
            )


def _others_can_write(status: os.stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_personal_group(status.st_gid)


def _is_personal_group(gid: int) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
