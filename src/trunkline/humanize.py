"""Counts, durations and text, as people read and type them."""

import re
from datetime import timedelta

_NUMBER = r"\d+(?:\.\d+)?"
DURATION_PART = re.compile(rf"({_NUMBER})(ms|[dhms])")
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


def parse_duration(text: str) -> timedelta:
    """One or more parts, as in 1h30m. A bare number is seconds. Raises ValueError."""
    spelled = f"{text}s" if re.fullmatch(_NUMBER, text) else text
    if not spelled or DURATION_PART.sub("", spelled):
        raise ValueError(f"{text!r} is not a duration. Write 500ms, 30s, 5m, 2h or 7d.")
    try:
        parts = (float(n) * DURATION_UNITS[unit] for n, unit in DURATION_PART.findall(spelled))
        return sum(parts, timedelta())
    except OverflowError:
        raise ValueError(f"{text!r} is too long.") from None


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot drive the terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
