"""The geometry of the charts. Positions are percentages, so that a chart fits any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from trunkline.dashboard import formats
from trunkline.dashboard.database import Sample

SLOTS = 90  # as many as the engine keeps
_AGE_SCALES = [2, 10, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400]


class Window(NamedTuple):
    """The `span` seconds up to `end`."""

    end: float
    span: int

    def x(self, at: float) -> float:
        return min(max(100 + 100 * (at - self.end) / self.span, 0), 100)

    @property
    def gap(self) -> float:
        """Samples further apart than this are not joined. pg_cron may take one a minute."""
        return max(3 * self.span / SLOTS, 90)


class Series(NamedTuple):
    label: str
    field: str
    line: str
    area: str


class Probe(NamedTuple):
    """A strip of a chart, and what it says under the pointer."""

    left: float
    width: float
    x: float
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    ticks: list[str]  # the top, the middle and zero
    probes: list[Probe]
    estimated: bool


def charts(samples: Sequence[Sample], window: Window) -> list[Chart]:
    depth = {"ready": "Ready", "waiting": "Delayed or blocked", "leased": "Leased"}
    rates = {"send_rate": "Sent", "finish_rate": "Finished"}
    return [
        _chart("Depth", depth, samples, window),
        _chart("Throughput per second", rates, samples, window),
        _chart("Age", {"oldest_age": "Oldest ready"}, samples, window, formats.duration, _age_top),
    ]


def sparkline(samples: Sequence[Sample], window: Window) -> Series:
    top = max((sample.ready for sample in samples), default=0) or 1
    return _series("Ready", "ready", samples, window, top)


def combined(histories: Iterable[Sequence[Sample]], window: Window) -> list[Sample]:
    """Several queues as one. Each sample stands until its queue's next, or until a gap."""
    step = window.span / SLOTS
    columns: dict[int, list[Sample]] = {}
    histories = [history for history in histories if history]
    last = max((history[-1].at for history in histories), default=0)
    for history in histories:
        ends = [int(sample.at // step) for sample in history[1:]] + [int(last // step) + 1]
        for sample, end in zip(history, ends, strict=True):
            start = int(sample.at // step)
            for column in range(start, end if (end - start) * step <= window.gap else start + 1):
                columns.setdefault(column, []).append(sample)
    return [_sum(column * step, found) for column, found in sorted(columns.items())]


def _sum(at: float, samples: list[Sample]) -> Sample:
    _, ready, waiting, leased, ages, sent, finished, estimated = zip(*samples, strict=True)
    rates = total(sent), total(finished)
    return Sample(at, sum(ready), sum(waiting), sum(leased), max(ages), *rates, any(estimated))


def total(values: Iterable[float | None]) -> float | None:
    """The sum of those that are known, if any is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _round_top(peak: float) -> float:
    """A round number at or above the peak, whose half is round too."""
    power = 10 ** math.floor(math.log10(max(peak, 2)))
    return float(next(n * power for n in (1, 2, 3, 4, 6, 8, 10) if n * power >= max(peak, 2)))


def _age_top(peak: float) -> float:
    return next((top for top in _AGE_SCALES if top >= peak), 86400 * _round_top(peak / 86400))


def _chart(
    title: str,
    labels: dict[str, str],
    samples: Sequence[Sample],
    window: Window,
    show: Callable[[float | None], str] = formats.number,
    round_up: Callable[[float], float] = _round_top,
) -> Chart:
    top = round_up(max((getattr(s, field) or 0 for s in samples for field in labels), default=0))
    places = [window.x(sample.at) for sample in samples]
    edges = [0, *((a + b) / 2 for a, b in pairwise(places)), 100]
    clock = "%H:%M:%S" if window.span <= 3600 else "%a %H:%M"
    probes = [
        Probe(
            round(left, 2),
            round(right - left, 2),
            round(x, 2),
            f"{datetime.fromtimestamp(sample.at, UTC):{clock}} UTC · "
            + " / ".join(show(getattr(sample, field)) for field in labels),
        )
        for sample, x, (left, right) in zip(samples, places, pairwise(edges), strict=False)
    ]
    return Chart(
        title,
        [_series(label, field, samples, window, top) for field, label in labels.items()],
        [show(top), show(top / 2), "0"],
        probes,
        estimated="oldest_age" not in labels and any(sample.estimated for sample in samples),
    )


def _series(
    label: str, field: str, samples: Sequence[Sample], window: Window, top: float
) -> Series:
    runs: list[list[tuple[str, str]]] = []
    joined_until = -math.inf
    gap = window.gap
    for sample in samples:
        if (value := getattr(sample, field)) is None:
            continue
        if sample.at > joined_until:
            runs.append([])
        runs[-1].append((f"{window.x(sample.at):.1f}", f"{100 - 100 * value / top:.1f}"))
        joined_until = sample.at + gap
    line = area = ""
    for run in runs:
        points = " ".join(map(",".join, run))
        line += f"M{points}h0"  # so that a lone sample is a dot
        area += f"M{run[0][0]},100 {points}V100z"
    return Series(label, field, line, area)
