"""Durations, as they are typed and shown."""

from datetime import timedelta

import pytest
import typer

from trunkline import humanize
from trunkline.cli.io import values


@pytest.mark.parametrize(
    ("typed", "seconds", "shown", "as_age"),
    [
        ("0", 0, "0s", "0s"),
        ("500ms", 0.5, "500ms", "0s"),
        ("90", 90, "1m30s", "1m30s"),
        ("1.5h5s", 5405, "1h30m5s", "1h30m"),
        ("7d5m", 605100, "7d5m", "7d"),
    ],
)
def test_durations(typed, seconds, shown, as_age):
    length = values.duration(typed)
    assert length == timedelta(seconds=seconds)
    assert (humanize.duration(length), humanize.age(length)) == (shown, as_age)


@pytest.mark.parametrize("typed", ["", "-5s", "5M", "1h30", "1,5h", "nan", "9" * 400 + "d"])
def test_what_is_no_duration(typed):
    with pytest.raises(typer.BadParameter):
        values.duration(typed)
