"""A clock for the servers alone, through libfaketime. The machine's own is never touched."""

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

    def environment(self) -> dict[str, str]:
        """With no cache, every process of a server sees a change at the same moment."""
        return {
            "LD_PRELOAD": str(_library()),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def move(self, seconds: int) -> None:
        self._offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+}\n")
        draft.chmod(0o644)
        draft.replace(self._file)
