"""The server's main process, which never outlives the process that started it."""

import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from trunkline.local import account
from trunkline.local.datadir import DataDirectory, private
from trunkline.local.errors import LocalPostgresError

StopMode = Literal["fast", "immediate"]
STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}

# Its input is a pipe that only we write to, so `read` returns when we die, even by SIGKILL.
_WATCHDOG = 'read -r _; exec "$0" stop --pgdata="$1" --mode=fast'


class Postmaster:
    def __init__(
        self, bin_dir: Path, directory: DataDirectory, settings: Mapping[str, str]
    ) -> None:
        self._directory = directory
        options = [f"--{name}={value}" for name, value in settings.items()]
        with open(directory.log, "w", opener=private) as log:
            self._process = subprocess.Popen(
                [bin_dir / "postgres", "-D", directory.cluster, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **account.process_options(),
            )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, bin_dir / "pg_ctl", directory.cluster],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **account.process_options(),
        )

    def wait_until_ready(self) -> None:
        """Return once it accepts connections. Crash recovery takes as long as it takes."""
        while not self._is_ready():
            if self._process.poll() is not None:
                last_words = self._directory.log.read_text(errors="replace").splitlines()[-5:]
                raise LocalPostgresError("PostgreSQL did not start: " + "\n".join(last_words))
            time.sleep(0.01)

    def wait(self) -> None:
        self._process.wait()

    def stop(self, mode: StopMode) -> None:
        self._process.send_signal(STOP_SIGNALS[mode])
        self._process.wait()
        with self._watchdog:
            self._watchdog.kill()

    def _is_ready(self) -> bool:
        """Read the status from the lock file, as `pg_ctl --wait` does."""
        try:
            lines = (self._directory.cluster / "postmaster.pid").read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return (
            len(lines) >= 8 and int(lines[0]) == self._process.pid and lines[7].strip() == b"ready"
        )
