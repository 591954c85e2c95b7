"""Cron expressions, checked by example and against cronsim."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError

from tests.support import refused
from trunkline import InvalidArgument

MONTHS = ["jan", "FEB", "Mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["sun", "MON", "Tue", "wed", "thu", "fri", "sat"]
CHANGES = {
    "America/New_York": ["2024-03-10 07:00Z", "2024-11-03 06:00Z"],
    "Europe/Dublin": ["2024-03-31 01:00Z", "2024-10-27 01:00Z"],
    "Australia/Sydney": ["2024-04-06 16:00Z", "2024-10-05 16:00Z"],
    "America/Santiago": ["2024-04-07 03:00Z", "2024-09-08 04:00Z"],  # at midnight
    "Antarctica/Troll": ["2024-03-31 01:00Z", "2024-10-27 01:00Z"],  # by two hours
}


def ticks(sql, cron, after, count, zone="UTC"):
    """The ticks as the zone's clock shows them, with its offset unless that is UTC's."""
    found = sql.client.next_ticks(
        cron, time_zone=zone, count=count, after=datetime.fromisoformat(after)
    )
    shown = (tick.astimezone(ZoneInfo(zone)).isoformat(" ", "minutes") for tick in found)
    return [text.removesuffix("+00:00") for text in shown]


def random_field(rng, low, high, names=()):
    def spell(value):
        return rng.choice([str(value), *names[value - low : value - low + 1]])

    def term():
        first, last = map(spell, sorted(rng.choices(range(low, high + 1), k=2)))
        step = rng.randint(1, high)
        forms = [first, f"{first}-{last}", f"{first}-{last}/{step}", f"{first}/{step}", f"*/{step}"]
        return rng.choice(forms)

    return "*" if rng.random() < 0.3 else ",".join(term() for _ in range(rng.randint(1, 3)))


def check_against_cronsim(sql, cron, zone, after):
    try:
        simulated = (tick.astimezone(UTC) for tick in CronSim(cron, after.astimezone(zone)))
    except CronSimError:
        with pytest.raises(InvalidArgument, match="never fires"):
            sql.client.next_ticks(cron)
        return
    # Started in a repeated hour, cronsim begins with fixed times from that hour's first pass.
    expected = list(islice((tick for tick in simulated if tick > after), 12))
    found = sql.client.next_ticks(cron, time_zone=zone.key, count=12, after=after)
    assert [tick.astimezone(UTC) for tick in found] == expected, (cron, zone, after)


def test_random_expressions_agree_with_cronsim(sql):
    rng = random.Random(1)
    for _ in range(400):
        ranges = [(0, 59), (0, 23), (1, 31), (1, 12, MONTHS), (0, 7, WEEKDAYS)]
        cron = " ".join(random_field(rng, *allowed) for allowed in ranges)
        zone = ZoneInfo(rng.choice(["UTC", "Asia/Kathmandu", "America/New_York", "Europe/Paris"]))
        after = datetime(2015, 1, 1, tzinfo=UTC) + timedelta(days=rng.uniform(0, 3000))
        check_against_cronsim(sql, cron, zone, after)


@pytest.mark.parametrize("zone", CHANGES)
def test_clock_changes_agree_with_cronsim(sql, zone):
    rng = random.Random(zone)
    for _ in range(150):
        hours = rng.choice([random_field(rng, 0, 23), "0-3,23", str(rng.randint(0, 3))])
        cron = f"{random_field(rng, 0, 59)} {hours} * * *"
        change = datetime.fromisoformat(rng.choice(CHANGES[zone]))
        after = change + timedelta(seconds=30 * rng.randint(-360, 240))
        check_against_cronsim(sql, cron, ZoneInfo(zone), after)


def test_a_fixed_time_in_a_skipped_hour_runs_once_right_after_the_change(sql):
    assert ticks(sql, "15,45 2 * * *", "2024-03-10 00:00Z", 2, "America/New_York") == [
        "2024-03-10 03:00-04:00",
        "2024-03-11 02:15-04:00",
    ]


def test_a_fixed_time_in_a_repeated_hour_runs_the_first_time_only(sql):
    assert ticks(sql, "30 1 * * *", "2024-11-03 00:00Z", 2, "America/New_York") == [
        "2024-11-03 01:30-04:00",
        "2024-11-04 01:30-05:00",
    ]


def test_a_wildcard_follows_real_time(sql):
    assert ticks(sql, "30 * * * *", "2024-03-10 06:00Z", 2, "America/New_York") == [
        "2024-03-10 01:30-05:00",
        "2024-03-10 03:30-04:00",
    ]
    assert ticks(sql, "*/60 1 3 11 *", "2024-01-01 00:00Z", 3, "America/New_York") == [
        "2024-11-03 01:00-04:00",
        "2024-11-03 01:00-05:00",
        "2025-11-03 01:00-05:00",
    ]


def test_changes_of_half_an_hour_and_of_a_whole_day(sql):
    assert ticks(sql, "45 * * * *", "2024-04-06 14:00Z", 2, "Australia/Lord_Howe") == [
        "2024-04-07 01:45+11:00",
        "2024-04-07 01:45+10:30",
    ]
    assert ticks(sql, "10 2 * * *", "2024-10-05 12:00Z", 1, "Australia/Lord_Howe") == [
        "2024-10-06 02:30+11:00"
    ]
    assert ticks(sql, "0 9 * * *", "2011-12-29 20:00Z", 2, "Pacific/Apia") == [
        "2011-12-31 00:00+14:00",
        "2011-12-31 09:00+14:00",
    ]


def test_a_zone_named_like_an_abbreviation_keeps_its_summer_time(sql):
    assert ticks(sql, "0 9 * * *", "2024-07-01 00:00Z", 1, "CET") == ["2024-07-01 09:00+02:00"]


def test_the_callers_zone_neither_matters_nor_changes(sql):
    sql.begin().run("set time zone 'Asia/Kathmandu'")
    assert ticks(sql, "@daily", "2024-01-01 00:00Z", 1, "Etc/GMT+3") == ["2024-01-01 00:00-03:00"]
    assert sql.value("show time zone") == "Asia/Kathmandu"


def test_shorthands_sundays_and_rare_days(sql):
    first_ticks = {
        "@hourly": "2024-01-02 01:00",
        "@daily": "2024-01-03 00:00",
        " @MIDNIGHT ": "2024-01-03 00:00",
        "@weekly": "2024-01-07 00:00",
        "@monthly": "2024-02-01 00:00",
        "@yearly": "2025-01-01 00:00",
        "@annually": "2025-01-01 00:00",
        "0\t0  * * 7": "2024-01-07 00:00",
        "0 0 7 * sat-sun": "2024-01-06 00:00",
        "0 0 30 2 mon": "2024-02-05 00:00",
        "0 0 29 2 */7": "2032-02-29 00:00",
    }
    assert {
        cron: ticks(sql, cron, "2024-01-02 00:00Z", 1)[0] for cron in first_ticks
    } == first_ticks


def test_bad_expressions_are_refused_with_the_cause(sql):
    causes = {
        None: "five fields.*got null",
        "": "five fields",
        "* * * *": "five fields",
        "* * * * * *": "five fields",
        "@reboot": "@hourly.*@reboot",
        "60 * * * *": 'minute must be from 0 to 59, got "60"',
        "99999999999 * * * *": "minute must be from 0 to 59",
        "* 24 * * *": "hour must be from 0 to 23",
        "* mon * * *": "hour must be from 0 to 23",
        "* * 0 * *": "day of month must be from 1 to 31",
        "* * L * *": "day of month must be from 1 to 31",
        "* * * 13 *": "month must be from 1 to 12 or jan to dec",
        "* * * * 8": "day of week must be from 0 to 7 or sun to sat",
        "*/0 * * * *": "minute step",
        "*/90 * * * *": "minute step must be from 1 to 60",
        "* 22-2 * * *": 'hour must be a range from low to high, got "22-2"',
        "1,,2 * * * *": "minute must be a list",
        "-1 * * * *": "minute must be a list",
        "*-5 * * * *": "minute must be a list",
        "1," * 500 + "1 * * * *": "1000 characters",
        "0 0 30 2 *": "never fires",
        "0 0 31 apr,jun *": "never fires",
    }
    for cron, cause in causes.items():
        with refused("TL002", cause):
            sql.run("select trunkline.next_ticks(%s)", cron)


def test_a_wildcard_that_matches_only_a_skipped_hour_is_refused(sql):
    with pytest.raises(InvalidArgument, match=r"America/New_York.*never fires"):
        ticks(sql, "*/30 2 8-14 3 */7", "2024-01-01 00:00Z", 1, "America/New_York")


def test_bad_zones_counts_and_times_are_refused(sql):
    bad = {
        "time_zone": [None, "", "Mars/Olympus", "Europe", "PDT", "UTC+3", "+03:00", "3"],
        "count": [None, 0, 10_001],
        "after": [None, "infinity"],
    }
    for argument, values in bad.items():
        for value in values:
            with refused("TL002", f"^{argument} must be"):
                sql.run(f"select trunkline.next_ticks('@daily', {argument} => %s)", value)
