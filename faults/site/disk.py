"""A file system of the run's own, in memory, which it can fill."""

import errno
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_SIZE = 4 << 30  # only what is written takes memory


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def full(self) -> Iterator[None]:
        """Shrink it first, so that there is little to fill."""
        ballast = self._path / "ballast"
        self._resize(shutil.disk_usage(self._path).used + (64 << 20))
        try:
            with ballast.open("wb", buffering=0) as file:
                _fill(file.write)
            yield
        finally:
            ballast.unlink()
            self._resize(_SIZE)

    def _resize(self, size: int) -> None:
        _run("mount", "-o", f"remount,size={size}", self._path)


def _fill(write: Callable[[bytes], object]) -> None:
    try:
        while True:
            write(bytes(1 << 20))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True, text=True)


@contextmanager
def mounted(path: Path) -> Iterator[Disk]:
    path.mkdir()
    _run("mount", "-t", "tmpfs", "-o", f"size={_SIZE},mode=711", "tmpfs", path)
    try:
        yield Disk(path)
    finally:
        _run("umount", "--lazy", path)


def obstacle() -> str | None:
    try:
        with tempfile.TemporaryDirectory() as parent, mounted(Path(parent, "disk")):
            return None
    except subprocess.CalledProcessError as error:
        return f"mounting a tmpfs is not allowed here ({error.stderr.splitlines()[0]})"
    except FileNotFoundError:
        return "there is no mount command"
