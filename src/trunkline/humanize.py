"""Counts and durations, as people read them."""

from datetime import timedelta

DURATION_UNITS = {
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "m": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(length: timedelta) -> str:
    """Every unit that it needs, as in 1h30m."""
    parts = []
    for name, unit in DURATION_UNITS.items():
        whole, length = divmod(length, unit)
        if whole:
            parts.append(f"{whole}{name}")
    return "".join(parts) or "0s"


def age(length: timedelta) -> str:
    """Cut to its two largest units, and to whole seconds."""
    day, hour, minute, second, _ = DURATION_UNITS.values()
    step = hour if length >= day else minute if length >= hour else second
    return duration(max(length, timedelta()) // step * step)
