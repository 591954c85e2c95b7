"""The overview, in Prometheus's text format.

prometheus-client checks, sorts and escapes the labels of every sample, which for a thousand
queues takes about as long as the query does.
"""

from collections.abc import Callable, Iterable

from trunkline.records import Overview, VacuumHolder

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_STATES = ("ready", "delayed", "leased", "blocked")
_GAUGES: dict[str, tuple[str, Callable[[Overview], float | None]]] = {
    "dead_letters": ("Dead letters.", lambda q: q.dead),
    "oldest_age_seconds": ("The wait of the oldest ready message.", lambda q: q.lag),
    "sent_per_second": ("Messages sent, between the last two readings.", lambda q: q.send_rate),
    "finished_per_second": ("Messages that left, likewise.", lambda q: q.finish_rate),
    "workers": ("Workers that handle the queue.", lambda q: q.workers),
    # A series that is there only while it holds keeps a large scrape small.
    "paused": ("The queue is paused.", lambda q: 1 if q.paused else None),
    "no_consumer": (
        "Nothing has received lately.",
        lambda q: None if q.has_consumer else 1,
    ),
    "estimated": ("Some of its counts are estimates.", lambda q: 1 if q.estimated else None),
}


def _family(
    name: str, description: str, samples: Iterable[tuple[str, float | None]], kind: str = "gauge"
) -> str:
    """Each sample is its labels and its value. One whose value is None is left out."""
    name = f"trunkline_{name}"
    lines = [f"{name}{labels} {value}\n" for labels, value in samples if value is not None]
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{''.join(lines)}"


def exposition(queues: list[Overview], holders: list[VacuumHolder]) -> str:
    labelled = [(f'queue="{queue.name.translate(_ESCAPES)}"', queue) for queue in queues]

    def each(read: Callable[[Overview], float | None]) -> list[tuple[str, float | None]]:
        return [(f"{{{label}}}", read(queue)) for label, queue in labelled]

    depths = (
        (f'{{{label},state="{state}"}}', getattr(queue, state))
        for label, queue in labelled
        for state in _STATES
    )
    overall = {
        "stale_queues": (
            "Queues that upkeep has not sampled in the last minute.",
            sum(queue.stale for queue in queues),
        ),
        "oldest_snapshot_age_seconds": (
            "The age of the oldest snapshot.",
            max((h.age.total_seconds() for h in holders if h.age), default=0),
        ),
        "oldest_snapshot_age_transactions": (
            "The same in transactions.",
            max((h.xid_age or 0 for h in holders), default=0),
        ),
    }
    families = [
        _family("messages", "Live messages.", depths),
        _family("sent_total", "Message ids given out.", each(lambda q: q.sent), "counter"),
        *(_family(name, text, each(read)) for name, (text, read) in _GAUGES.items()),
        *(_family(name, text, [("", value)]) for name, (text, value) in overall.items()),
    ]
    return "".join(families)
