"""The overview, in Prometheus's text format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trunkline.monitor import Overview, VacuumHolder

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STATES = ("ready", "delayed", "leased", "blocked")
_GAUGES: dict[str, tuple[str, Callable[[Overview], float | None]]] = {
    "dead_letters": ("Dead letters.", lambda q: q.dead),
    "oldest_age_seconds": ("The wait of the oldest ready message.", lambda q: q.lag),
    "sent_per_second": ("Messages sent, between the last two readings.", lambda q: q.send_rate),
    "finished_per_second": ("Messages that left, likewise.", lambda q: q.finish_rate),
    "workers": ("Workers that handle the queue.", lambda q: q.workers),
}
# A series that is there only while it holds keeps a large scrape small.
_FLAGS: dict[str, tuple[str, Callable[[Overview], bool]]] = {
    "paused": ("The queue is paused.", lambda q: q.paused),
    "no_consumer": ("Nothing has received from the queue lately.", lambda q: not q.has_consumer),
    "estimated": ("Some of the queue's counts are estimates.", lambda q: q.estimated),
}


@dataclass
class _Scrape(Collector):
    queues: list[Overview]
    holders: list[VacuumHolder]

    def collect(self) -> Iterator[Metric]:
        depth = GaugeMetricFamily("trunkline_messages", "Live messages.", labels=["queue", "state"])
        sent = CounterMetricFamily("trunkline_sent", "Message ids given out.", labels=["queue"])
        for queue in self.queues:
            for state in _STATES:
                depth.add_metric([queue.name, state], getattr(queue, state))
            if queue.sent is not None:
                sent.add_metric([queue.name], queue.sent)
        yield from (depth, sent)

        for name, (description, read) in (_GAUGES | _FLAGS).items():
            family = GaugeMetricFamily(f"trunkline_{name}", description, labels=["queue"])
            for queue in self.queues:
                if (value := read(queue)) is not None and value is not False:
                    family.add_metric([queue.name], value)
            yield family

        yield GaugeMetricFamily(
            "trunkline_stale_queues",
            "Queues that upkeep has not sampled in the last minute.",
            sum(queue.stale for queue in self.queues),
        )
        yield GaugeMetricFamily(
            "trunkline_oldest_snapshot_age_seconds",
            "The age of the oldest snapshot.",
            max((h.age.total_seconds() for h in self.holders if h.age), default=0),
        )
        yield GaugeMetricFamily(
            "trunkline_oldest_snapshot_age_transactions",
            "The same in transactions.",
            max((h.xid_age or 0 for h in self.holders), default=0),
        )


def exposition(queues: list[Overview], holders: list[VacuumHolder]) -> bytes:
    return generate_latest(_Scrape(queues, holders))
