"""A clock for the servers alone, through libfaketime. The machine's own is never touched."""

import shlex
from pathlib import Path


def _library() -> Path | None:
    places = ("lib/*/faketime", "lib*/faketime", "local/lib/faketime")
    found = (path for place in places for path in Path("/usr").glob(f"{place}/libfaketime.so.1"))
    return next(found, None)


def obstacle() -> str | None:
    return None if _library() else "libfaketime is not installed"


class Clock:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = 0
        self.move(0)

    def programs(self, bin_dir: Path) -> Path:
        """A stand-in for `bin_dir`, whose `postgres` runs on this clock."""
        stand_in = self._file.with_name("bin")
        if not stand_in.exists():
            stand_in.mkdir()
            stand_in.chmod(0o755)
            for program in bin_dir.iterdir():
                if program.name != "postgres":
                    (stand_in / program.name).symlink_to(program)
            command = [
                f"LD_PRELOAD={_library()}",
                f"FAKETIME_TIMESTAMP_FILE={self._file}",
                "FAKETIME_NO_CACHE=1",  # so that all its processes see a change at one moment
                "FAKETIME_DONT_FAKE_MONOTONIC=1",
                str(bin_dir / "postgres"),
            ]
            (stand_in / "postgres").write_text(f'#!/bin/sh\nexec env {shlex.join(command)} "$@"\n')
            (stand_in / "postgres").chmod(0o755)
        return stand_in

    def move(self, seconds: int) -> None:
        self._offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+}\n")
        draft.chmod(0o644)
        draft.replace(self._file)
