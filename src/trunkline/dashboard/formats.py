"""Numbers, times and users' text, as the pages show them."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

import msgspec

from trunkline import humanize
from trunkline.dashboard.database import LONGEST_TEXT

NOTHING = "\N{EN DASH}"
# Control characters, and those that reorder the text around them.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def link(page: str, **query: object) -> str:
    """A relative URL. A parameter that is None is left out."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{page}?{urlencode(given, quote_via=quote)}" if given else page


def visible(value: object) -> object:
    """Spells out the characters that would hide or disguise text. Markup is the templates' own."""
    if type(value) is not str:
        return value
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), value)


def number(value: float | None) -> str:
    """Whole up to 99,999, and to three figures above that or for a fraction."""
    if value is None:
        return NOTHING
    for size, suffix in ((1e9, "B"), (1e6, "M")):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    if value >= 1e5:
        return f"{value / 1e3:.0f}k"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):.3g}"


def duration(value: float | timedelta | None) -> str:
    """In its two largest units, as in "3m 20s"."""
    if value is None:
        return NOTHING
    seconds = max(value.total_seconds() if isinstance(value, timedelta) else value, 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds else "0s"
    return re.sub(r"(?<=\D)(?=\d)", " ", humanize.age(timedelta(seconds=seconds)))


def relative(at: datetime, now: datetime) -> str:
    seconds = (now - at).total_seconds()
    if abs(seconds) < 1:
        return "now"
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"


def instant(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def indented(document: str) -> str:
    """JSON over several lines, with its numbers and key order untouched."""
    if len(document) > LONGEST_TEXT:
        return f"{document[:LONGEST_TEXT]}\n… cut at {LONGEST_TEXT:,} characters"
    try:
        spread = msgspec.json.format(document, indent=2)
    except (msgspec.DecodeError, RecursionError):
        return document
    return spread if len(spread) < 4 * LONGEST_TEXT else document
