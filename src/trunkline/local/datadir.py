"""A local server's directory.

    lock           held for as long as a process runs the server
    address.json   the port and password, so that the DSN stays the same
    postgres.log   the server's output since it last started
    cluster/       PostgreSQL's own files

Only `cluster` belongs to the server's account, so root never writes where `nobody` can.
"""

import fcntl
import json
import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trunkline.local import account, directories
from trunkline.local.errors import LocalPostgresError

HOST = "127.0.0.1"
SUPERUSER = "postgres"
# Below the ports given to outgoing connections, one of which could take ours during a restart.
PORTS = range(20000, 32768)


@dataclass(frozen=True)
class Address:
    port: int
    password: str = field(repr=False)


class DataDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cluster = path / "cluster"
        self.log = path / "postgres.log"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create the directory if need be, and keep other processes from using it."""
        directories.make_reachable(self.path)
        lock_path = self.path / "lock"
        if self.path.stat().st_uid != os.geteuid():
            raise LocalPostgresError(f"{self.path} belongs to another user. Choose another.")
        if any(self.path.iterdir()) and not lock_path.exists():
            raise LocalPostgresError(f"{self.path} holds other files. Choose an empty directory.")
        directories.restrict(self.path)
        directories.require_reachable(self.path, "Choose a data directory that it can.")
        with open(lock_path, "a", opener=private) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LocalPostgresError(
                    f"A local server is already running in {self.path}. "
                    "Use that one, stop it, or choose another data directory."
                ) from None
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough once we have forked

    def version(self) -> int | None:
        """The major version that made the cluster, or None while there is none."""
        return int((self.cluster / "PG_VERSION").read_text()) if self.cluster.exists() else None

    def address(self, port: int | None) -> Address:
        """The remembered address, moved to `port` if given. A new cluster gets a new one."""
        path = self.path / "address.json"
        if self.cluster.exists():
            saved = Address(**json.loads(path.read_text()))
            address = Address(port or saved.port, saved.password)
        else:
            address = Address(port or _free_port(), secrets.token_hex(16))
        if not _is_free(address.port):
            raise LocalPostgresError(
                f"Port {address.port} is in use. Stop what listens there, or choose another port."
            )
        draft = path.with_suffix(".new")
        with open(draft, "w", opener=private) as file:
            json.dump(asdict(address), file)
            file.flush()
            os.fsync(file)
        draft.replace(path)
        return address

    def create_cluster(self, bin_dir: Path, password: str, *, sync: bool) -> None:
        """Run initdb aside and rename the result, so that an interrupted run leaves no cluster."""
        draft, password_file = self.path / "cluster.new", self.path / "password"
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        account.hand_over(draft)
        password_file.unlink(missing_ok=True)
        with open(password_file, "x", opener=private) as file:
            file.write(password)
        account.hand_over(password_file)
        command = [
            str(bin_dir / "initdb"),
            f"--pgdata={draft}",
            f"--username={SUPERUSER}",
            f"--pwfile={password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            *([] if sync else ["--no-sync"]),
        ]
        initdb = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            **account.process_options(),
        )
        try:
            _, complaint = initdb.communicate()
        finally:
            initdb.wait()  # when interrupted, too: its children must not write behind a clean-up
            password_file.unlink()
        if initdb.returncode != 0:
            raise LocalPostgresError(f"Could not create a database in {self.path}: {complaint}")
        draft.rename(self.cluster)


def private(path: str, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _free_port() -> int:
    while not _is_free(port := secrets.choice(PORTS)):
        pass
    return port


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
