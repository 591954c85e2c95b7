# Generated from monitor/client_async.py by tools/generate_sync.py. Edit that file.
"""The calls of the engine's statistics."""

from collections.abc import Iterable
from datetime import timedelta

from trunkline import calls
from trunkline.calls import name_of
from trunkline.client import AnyQueue, Client
from trunkline.drivers import Statement
from trunkline.models import Duration
from trunkline.monitor.records import DeadLetterCause, Overview, Sample, VacuumHolder, WorkerInfo
from trunkline.records import DeadLetter

_HISTORY = Statement(
    calls.select_record(Sample).format("trunkline.history($1::text, $2::interval)"),
    ("text", "interval"),
)
_REDRIVE_CAUSE = Statement("select trunkline.redrive_cause($1::text, $2::text)", ("text", "text"))
# Given the text too, dead_letters would search on from each id that is no match.
_BY_ID = Statement(
    calls.select_record(DeadLetter).format(
        "unnest($2::bigint[]) u (wanted), trunkline.dead_letters($1::text, wanted - 1, 1) "
        "where id = wanted and trunkline._mentions(errors, $3::text) order by id"
    ),
    ("text", "bigint[]", "text"),
)


class Monitor(Client):
    """A client that can also read the statistics."""

    def overview(self, queue: AnyQueue | None = None) -> list[Overview]:
        """Counts, rates and consumers, for one queue or all."""
        name = None if queue is None else name_of(queue)
        return self._records(Overview, "overview", queue=name)

    def history(self, queue: AnyQueue, *, span: Duration = 3600) -> list[Sample]:
        """Up to 90 samples of a queue's counts and rates, oldest first."""
        values = [name_of(queue), timedelta(seconds=calls.seconds("span", span))]
        return calls.read_records(Sample, self._driver.run(_HISTORY, values))

    def list_workers(self, queue: AnyQueue | None = None) -> list[WorkerInfo]:
        name = None if queue is None else name_of(queue)
        return self._records(WorkerInfo, "list_workers", queue=name)

    def vacuum_holders(self) -> list[VacuumHolder]:
        return self._records(VacuumHolder, "vacuum_holders")

    def dead_letter_causes(self, queue: AnyQueue) -> list[DeadLetterCause]:
        return self._records(DeadLetterCause, "dead_letter_causes", queue=name_of(queue))

    def redrive_cause(self, queue: AnyQueue, cause: str) -> int:
        """Put back the dead letters with that cause, and return how many."""
        return int((self._driver.run(_REDRIVE_CAUSE, [name_of(queue), cause]))[0][0])

    def dead_letters_by_id(
        self, queue: AnyQueue, ids: Iterable[int], *, error_contains: str | None = None
    ) -> list[DeadLetter]:
        """The dead letters that `redrive` and `purge_dead_letters` would choose."""
        wanted = sorted({id for id in ids if id > 0})
        rows = self._driver.run(_BY_ID, [name_of(queue), wanted, error_contains])
        return calls.read_records(DeadLetter, rows)
