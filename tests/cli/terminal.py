"""Running the command line in a real terminal."""

import os
import pty
import re
import select
import subprocess
import termios
import time
from contextlib import contextmanager

from tests.cli.commands import TRUNKLINE


class Terminal:
    def __init__(self, keyboard, process):
        self._keyboard = keyboard
        self.process = process
        self.raw = b""

    @property
    def text(self):
        """What has been shown, without colours or movements."""
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", self.raw.decode(errors="replace"))

    def _read(self):
        assert select.select([self._keyboard], [], [], 20)[0], f"silent after {self.text!r}"
        try:
            shown = os.read(self._keyboard, 65536)
        except OSError:  # how Linux says that the other end has closed
            return False
        self.raw += shown
        return bool(shown)

    def expect(self, pattern):
        deadline = time.monotonic() + 20
        while not re.search(pattern, self.text):
            assert time.monotonic() < deadline and self._read(), f"no {pattern!r} in {self.text!r}"

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait()


@contextmanager
def terminal(*arguments, size=(24, 80)):
    keyboard, device = pty.openpty()
    termios.tcsetwinsize(device, size)
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    with subprocess.Popen(
        [*TRUNKLINE, *arguments],
        stdin=device,
        stdout=device,
        stderr=device,
        env=environment | {"TERM": "xterm-256color"},
    ) as process:
        os.close(device)
        try:
            yield Terminal(keyboard, process)
        finally:
            process.kill()
            os.close(keyboard)
