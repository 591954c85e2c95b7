"""Durations, times and other values, as they are typed on the command line."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import typer

from trunkline.humanize import DURATION_PART, parse_duration

OFF = object()
"""The value of an option that was given as `none`."""


def duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def instant(text: str) -> datetime:
    """ISO 8601. The zone is required, since this machine's may not be the one that was meant."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise typer.BadParameter(
            f"{text!r} is not a time with a zone. Write 2030-01-31T09:00Z or 2030-01-31T10:00+01."
        )
    return time


def past_instant(text: str) -> datetime:
    """A time, or a duration that says how long ago."""
    if not DURATION_PART.match(text):
        return instant(text)
    try:
        return datetime.now(UTC) - duration(text)
    except OverflowError:
        raise typer.BadParameter(f"{text!r} is too long ago.") from None


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise typer.BadParameter(f"{text!r} is not a whole number of at most 18 digits.")
    return int(text)


def json_object(text: str) -> dict[str, Any]:
    """Its values stay text, so that no number is rounded."""
    import msgspec

    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise typer.BadParameter(f'Write a JSON object, such as {{"a": 1}}. {error}') from None


def or_none(parse: Callable[[str], object]) -> Callable[[str], object]:
    def parse_or_off(text: str) -> object:
        return OFF if text == "none" else parse(text)

    return parse_or_off


def duration_option(help: str) -> Any:
    return typer.Option(parser=duration, metavar="DURATION", help=help)


def object_option(help: str) -> Any:
    return typer.Option(parser=json_object, metavar="JSON", help=help)


def time_option(help: str, parse: Callable[[str], datetime] = instant) -> Any:
    return typer.Option(parser=parse, metavar="TIME", help=help)
