"""What a test holds: one database's record of sends, its clock, and a way to run its handlers."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar, Unpack

import psycopg

from trunkline._sync.client.client import Client
from trunkline.client import calls
from trunkline.client.drivers.psycopg_common import check_dsn, translate, use_default_formats
from trunkline.errors import InvalidArgument, InvalidBody
from trunkline.models import Duration, Queue, check_options
from trunkline.records import QueueInfo
from trunkline.testing import draining
from trunkline.testing.sent import Sent, Wanted, differences, report
from trunkline.worker import Worker

T = TypeVar("T")

_ANY_BODY: Any = object()
_LONGEST_SKIP = timedelta(days=36500)
_SENT = """
    select q.name, s.id, s.body::text, s.headers, s.key, s.dedupe, s.priority, s.delay
    from trunkline_testing.sent s join trunkline.queue q on q.id = s.queue_id
    where %(queue)s::text is null or q.id = (
        trunkline._queue(%(queue)s, 'manage', trunkline._caller())).id order by s.serial
"""
_NEXT_STOP = """
    select least(%s, min(next_tick)) from trunkline.schedule
    where next_tick > trunkline_testing.clock_timestamp()
"""
# A letter that went to a dead-letter queue is on the record of sends, with its errors in a header.
_LAST_SENT = "select coalesce(max(serial), 0) from trunkline_testing.sent"
_UNDECODABLE = """
    select queue, errors -> -1 ->> 'error' from (
        select q.name, d.id, d.errors
        from trunkline.dead_letter d join trunkline.queue q on q.id = d.queue_id
        where d.died_at >= %s
        union all
        select s.headers #>> '{dead_letter,queue}', s.id, s.headers #> '{dead_letter,errors}'
        from trunkline_testing.sent s where s.serial > %s
    ) letter (queue, id, errors)
    where errors -> -1 ->> 'error' like 'message %% cannot be decoded: %%' order by queue, id
"""


class Harness:
    """Works on a database that `prepare_database` has set up, and refuses any other."""

    def __init__(self, dsn: str) -> None:
        check_dsn(dsn)
        self.dsn = dsn
        self._connection = psycopg.connect(dsn, autocommit=True, client_encoding="utf8")
        use_default_formats(self._connection)
        self.client = Client(dsn)
        if self._value("select to_regnamespace('trunkline_testing')") is None:
            self.close()
            raise InvalidArgument(
                "This is not a test database. If tests may ruin it, "
                "call trunkline.testing.prepare_database(dsn) first."
            )

    def close(self) -> None:
        self.client.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _rows(self, query: str, values: Any = None) -> list[Any]:
        try:
            return self._connection.execute(query.encode(), values).fetchall()
        except psycopg.Error as error:
            raise translate(error) from None

    def _value(self, query: str, *values: object) -> Any:
        return self._rows(query, values)[0][0]

    # What was sent

    def sent(self, queue: Queue[T] | str | None = None) -> list[Sent[T]]:
        """Every committed send to a queue, or to any, in order. Handled messages are included."""
        name = None if queue is None else calls.name_of(queue)
        decode = calls.codec_of(queue or "").decode
        rows = self._rows(_SENT, {"queue": name})
        return [Sent(to, id, decode(body), *rest) for to, id, body, *rest in rows]

    def assert_sent(
        self,
        queue: Queue[T] | str,
        body: Any = _ANY_BODY,
        *,
        times: int = 1,
        **wanted: Unpack[Wanted],
    ) -> list[Sent[T]]:
        """Fail unless exactly `times` of the queue's messages are as given. Returns those."""
        __tracebackhide__ = True
        check_options(wanted, Wanted)
        conditions = {**({} if body is _ANY_BODY else {"body": body}), **wanted}
        sent = self.sent(queue)
        found = [message for message in sent if not any(differences(message, conditions))]
        if len(found) != times:
            raise AssertionError(report(calls.name_of(queue), times, conditions, sent))
        return found

    def assert_nothing_sent(self, queue: Queue[Any] | str | None = None) -> None:
        """Fail if anything was sent to a queue, or to any."""
        __tracebackhide__ = True
        if names := dict.fromkeys(message.queue for message in self.sent(queue)):
            raise AssertionError("\n".join(report(name, 0, {}, self.sent(name)) for name in names))

    def forget_sent(self) -> None:
        """Start the record of sends afresh. The messages stay in their queues."""
        self._connection.execute("delete from trunkline_testing.sent")

    # Running handlers

    def drain(
        self, app: Worker, *, raise_errors: bool = True, timeout: Duration = 30
    ) -> list[BaseException]:
        """Run a worker on this database until no message is ready.

        The first exception from a handler, other than Retry and Reject, stops it and is raised
        here. Without `raise_errors` it carries on as in production, and returns the exceptions.
        """
        __tracebackhide__ = True
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise InvalidArgument("In an async test, use `await trunkline.drain_async(app)`.")
        return asyncio.run(self.drain_async(app, raise_errors=raise_errors, timeout=timeout))

    async def drain_async(
        self, app: Worker, *, raise_errors: bool = True, timeout: Duration = 30
    ) -> list[BaseException]:
        """As `drain`, with async handlers in the test's own event loop."""
        __tracebackhide__ = True
        if not isinstance(app, Worker):
            raise InvalidArgument(f"drain takes a Worker, got {type(app).__name__}")
        started = [self.now(), self._value(_LAST_SENT)]
        try:
            errors = await draining.run_until_empty(
                app, self.dsn, stop_on_error=raise_errors, timeout=calls.seconds("timeout", timeout)
            )
        except TimeoutError as error:
            error.args = ("\n".join([str(error), *map(self._left_in, self.client.list_queues())]),)
            raise
        # These never reach a handler, so nothing has raised.
        errors += [
            InvalidBody(f"In {queue!r}, {text}")
            for queue, text in self._rows(_UNDECODABLE, started)
        ]
        if errors and raise_errors:
            raise errors[0]
        return errors

    def _left_in(self, queue: QueueInfo) -> str:
        stats = self.client.stats(queue.name)
        text = f"{queue.name!r} has {stats.ready} ready"
        if stats.ready and queue.rate_limit is not None:
            text += (
                f", and its rate_limit lets {queue.rate_limit} through every "
                f"{queue.rate_period.total_seconds():g} s. To lift that, call "
                f"client.configure_queue({queue.name!r}, rate_limit=None)"
            )
        if stats.ready and queue.max_leased is not None and stats.leased >= queue.max_leased:
            text += f". Its max_leased of {queue.max_leased} is reached"
        return text

    # Time

    def now(self) -> datetime:
        """The time on the engine's clock, which is the real time plus all that was skipped."""
        now: datetime = self._value("select trunkline_testing.clock_timestamp()")
        return now.astimezone(UTC)

    def skip(self, duration: Duration) -> None:
        """Put the engine's clock forward, with upkeep at each schedule's tick and at the end."""
        seconds = calls.seconds("duration", duration)
        if not 0 <= seconds <= _LONGEST_SKIP.total_seconds():
            raise InvalidArgument(f"duration must be from 0 to 100 years, got {duration}")
        self._skip_to(self.now() + timedelta(seconds=seconds))

    def skip_to_next(self, queue: Queue[Any] | str) -> timedelta:
        """Skip to a queue's next tick, or end of a delay, backoff or lease. Returns how far."""
        __tracebackhide__ = True
        name, now = calls.name_of(queue), self.now()
        target: datetime | None = self._value("select trunkline_testing.next_event(%s)", name)
        if target is None:
            stats = self.client.stats(name)
            raise AssertionError(
                f"Nothing in {name!r} waits for a later time. "
                f"It has {stats.ready} ready, {stats.blocked} blocked and {stats.dead} dead."
            )
        self._skip_to(target)
        return target - now

    def _skip_to(self, target: datetime) -> None:
        self._keep_up()
        reached = None
        while reached != target:
            reached = self._value(_NEXT_STOP, target)
            self._value("select trunkline_testing.skip_to(%s)", reached)
            self._keep_up()

    def _keep_up(self) -> None:
        """A round that returns no tasks has given way to a running worker's."""
        while not (tasks := self.client.upkeep()) or any(task.more for task in tasks):
            pass
