"""Start, stop and restart a PostgreSQL server on a directory."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from trunkline.local import binaries
from trunkline.local.datadir import HOST, SUPERUSER, Address, DataDirectory
from trunkline.local.errors import LocalPostgresError
from trunkline.local.postmaster import STOP_SIGNALS, Postmaster, StopMode

_DEFAULT_SETTINGS = {"listen_addresses": HOST, "unix_socket_directories": ""}


class LocalPostgres:
    """A server that keeps its data in `data_dir` and listens on loopback, behind a password.

    `settings` are PostgreSQL's own, such as `{"max_connections": "200"}`. `version` is a major
    version from 14 to 18, and defaults to TRUNKLINE_PG_VERSION. The server ends when this process
    does, at the latest.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str],
        *,
        settings: Mapping[str, str] | None = None,
        version: int | None = None,
    ) -> None:
        self.data_dir = Path(data_dir).absolute()
        self._directory = DataDirectory(self.data_dir)
        self._settings = _DEFAULT_SETTINGS | dict(settings or {})
        self._version = binaries.requested_version(version)
        self._chosen_port = _parse_port(self._settings.get("port"))
        self._claim = ExitStack()
        self._address: Address | None = None
        self._bin_dir: Path | None = None
        self._postmaster: Postmaster | None = None

    @property
    def dsn(self) -> str:
        """The superuser's URL for the database `postgres`. It stays the same over restarts."""
        address = self._known_address()
        return f"postgresql://{SUPERUSER}:{address.password}@{HOST}:{address.port}/postgres"

    @property
    def port(self) -> int:
        return self._known_address().port

    @property
    def bin_dir(self) -> Path:
        """The directory of this server's `postgres`, `psql`, `pg_dump` and so on."""
        if self._bin_dir is None:
            self._bin_dir = binaries.find_bin_dir(self._needed_version())
        return self._bin_dir

    @property
    def log_file(self) -> Path:
        """The server's output since it last started."""
        return self._directory.log

    def start(self) -> None:
        """Return once the server accepts connections. The first start creates the database."""
        try:
            if self._postmaster is None:
                self._launch().wait_until_ready()
        except BaseException as error:
            self.stop("immediate")
            if isinstance(error, OSError):
                raise LocalPostgresError(f"Could not start PostgreSQL: {error}") from error
            raise

    def stop(self, mode: StopMode = "fast") -> None:
        """Return once the server is gone. "immediate" is a crash: the next start recovers."""
        if mode not in STOP_SIGNALS:
            raise LocalPostgresError(f'mode must be "fast" or "immediate", not {mode!r}.')
        if self._postmaster is not None:
            self._postmaster.stop(mode)
            self._postmaster = None
        self._claim.close()

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def wait(self) -> None:
        """Block until something else ends the server."""
        if self._postmaster is not None:
            self._postmaster.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _launch(self) -> Postmaster:
        self._claim.enter_context(self._directory.claim())
        bin_dir = self.bin_dir
        self._address = self._directory.address(self._chosen_port)
        if not self._directory.cluster.exists():
            sync = self._settings.get("fsync") != "off"
            self._directory.create_cluster(bin_dir, self._address.password, sync=sync)
        settings = self._settings | {"port": str(self._address.port)}
        self._postmaster = Postmaster(bin_dir, self._directory, settings)
        return self._postmaster

    def _needed_version(self) -> int | None:
        """A cluster only runs on the major version that made it."""
        existing = self._directory.version()
        if existing and self._version and existing != self._version:
            raise LocalPostgresError(
                f"{self.data_dir} holds a PostgreSQL {existing} database, which PostgreSQL "
                f"{self._version} cannot open. Ask for {existing}, or choose another directory."
            )
        return existing or self._version

    def _known_address(self) -> Address:
        if self._address is None:
            raise LocalPostgresError("The server has no address until it starts. Call start().")
        return self._address


def _parse_port(text: str | None) -> int | None:
    if text is None:
        return None
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise LocalPostgresError(f"port must be a number from 1 to 65535, not {text!r}.")
    return int(text)
