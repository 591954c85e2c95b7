"""A soak's figures by phase, held against what it should show."""

import statistics
from typing import NamedTuple

from benchmarks.soak.record import Record, Window

MIN_RATE_SHARE = 0.95
MAX_LATENCY_FACTOR = 2
MAX_GROWTH_SHARE = 0.05


class Phase(NamedTuple):
    rate: float
    p99_ms: float  # of the median window
    worst_p99_ms: float
    table_mb: float  # at its end
    growth: float  # MB a second
    memory_mb: float  # the most


BEFORE, HELD, HELD_END, AFTER, END = PHASES = [
    "Before the snapshot",
    "With the snapshot",
    "Its last third",
    "After the snapshot",
    "The last third of that",
]


def phases(record: Record) -> dict[str, Phase]:
    taken, freed, end = record.snapshot_from or 0, record.snapshot_until or 0, record.seconds
    spans = [
        (0, taken),
        (taken, freed),
        (freed - (freed - taken) / 3, freed),
        (freed, end),
        (end - (end - freed) / 3, end),
    ]
    return {name: _phase(record.windows, *span) for name, span in zip(PHASES, spans, strict=True)}


def claims(record: Record) -> dict[str, bool]:
    by_name = phases(record)
    return {
        "Every message is delivered once": record.delivered == record.sent and not record.repeated,
        f"Throughput stays level: {MIN_RATE_SHARE:.0%} of the offered rate in every phase": all(
            phase.rate >= MIN_RATE_SHARE * record.rate for phase in by_name.values()
        ),
        f"Latency stays level: in no phase over {MAX_LATENCY_FACTOR}x the first's p99": all(
            phase.p99_ms <= MAX_LATENCY_FACTOR * by_name[BEFORE].p99_ms
            for phase in by_name.values()
        ),
        f"Tables stop growing: at the end, under {MAX_GROWTH_SHARE:.0%} of their pace with the "
        "snapshot": by_name[END].growth < MAX_GROWTH_SHARE * by_name[HELD].growth,
    }


def _phase(windows: list[Window], start: float, end: float) -> Phase:
    """From the window that ends nearest to `start`, to the one that ends nearest to `end`."""
    windows = [Window(0, 0, None, 0, 0), *windows]
    first, last = (
        min(range(len(windows)), key=lambda n: abs(windows[n].end - at)) for at in (start, end)
    )
    first = min(first, last - 1)
    inside, seconds = windows[first + 1 : last + 1], windows[last].end - windows[first].end
    handled = sum(w.rate * (w.end - before.end) for before, w in zip(windows[first:], inside))  # noqa: B905
    latencies = [w.p99_ms for w in inside if w.p99_ms is not None] or [float("inf")]
    return Phase(
        handled / seconds,
        statistics.median(latencies),
        max(latencies),
        windows[last].table_mb,
        (windows[last].table_mb - windows[first].table_mb) / seconds,
        max(w.memory_mb for w in inside),
    )
