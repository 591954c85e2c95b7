"""The account that runs the server: this user, or `nobody` because PostgreSQL refuses root."""

import os
import pwd
import subprocess
from pathlib import Path
from typing import Any


def is_root() -> bool:
    return os.geteuid() == 0


def process_options() -> dict[str, Any]:
    """Arguments for `subprocess` that run a PostgreSQL program under the server's account."""
    # PGPORT, PGDATA and their kin describe some other server.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    # A session of its own keeps the terminal's Ctrl-C away, so that we choose when it stops.
    options = {"env": env | {"LC_ALL": "C"}, "cwd": "/", "start_new_session": True}
    if not is_root():
        return options
    nobody = pwd.getpwnam("nobody")
    return options | {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(path: Path) -> None:
    """Make the server's account the owner of `path`."""
    if is_root():
        nobody = pwd.getpwnam("nobody")
        os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)


def can_enter(directory: Path) -> bool:
    """Whether the server's account can reach into `directory`."""
    return subprocess.run(["test", "-x", directory], **process_options()).returncode == 0
