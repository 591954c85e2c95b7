import pytest

from trunkline.dashboard import charts, formats
from trunkline.dashboard.database import Sample

HOUR = charts.Window(end=3600, span=3600)


def sample(at, ready):
    return Sample(at, ready, 0, 0, ready, None, None, False)


def test_a_gap_in_the_samples_breaks_the_line():
    depth, rates, _ = charts.charts([sample(0, 0), sample(36, 35), sample(1800, 20)], HOUR)
    assert depth.ticks == ["40", "20", "0"]
    assert depth.series[0].line == "M0.0,100.0 1.0,12.5h0M50.0,50.0h0"
    assert rates.series[0].line == ""


def test_a_sum_does_not_dip_where_one_queue_missed_a_step():
    steady = [sample(at, 1) for at in (5, 45, 85, 125)]
    patchy = [sample(10, 10), sample(90, 20)]
    both = charts.combined([steady, patchy, []], HOUR)
    assert [(s.ready, s.oldest_age) for s in both] == [(11, 10), (11, 10), (21, 20), (21, 20)]


@pytest.mark.parametrize(
    ("show", "shown"),
    [
        (formats.number, {0: "0", 0.256: "0.26", 99_999: "99,999", 999_999: "1M", 5.12e6: "5.12M"}),
        (formats.duration, {-1: "0s", 0.25: "250ms", 200: "3m 20s", 3605: "1h", 9e4: "1d 1h"}),
    ],
)
def test_figures_are_short(show, shown):
    assert {value: show(value) for value in shown} == shown
