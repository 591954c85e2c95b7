"""What scenarios ask of a contender, and how a Python one does it."""

import asyncio
import time
from abc import ABC, abstractmethod
from array import array
from collections.abc import Awaitable, Callable, Coroutine, Sequence, Sized
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar

import psycopg

from benchmarks import payloads
from benchmarks.payloads import Body

QUEUE = "bench"
POLL = 0.005  # seconds between looks at whether a worker has finished

Handler = Callable[[Any], Awaitable[None]]


class Contender(ABC):
    """One queue in one database."""

    unfinished_sql: ClassVar[str]  # selects the `id` of every message not yet acknowledged
    newest_first: ClassVar[str] = "id desc"  # an order for them that an index gives

    def __init__(self, dsn: str) -> None:
        self.dsn = dsn

    @abstractmethod
    def version(self) -> str:
        """The product's name and version."""

    @abstractmethod
    async def install(self) -> None:
        """Create the schema and the queue."""

    @abstractmethod
    async def load(self, count: int, batch: int) -> float:
        """Send `count` typical bodies, one batch after another, and return the seconds taken."""

    @abstractmethod
    async def drain(self, count: int) -> tuple[float, Sequence[int]]:
        """Start a worker; return the seconds until all is acknowledged, and the ids it handled."""

    @abstractmethod
    async def trickle(self, gaps: Sequence[float]) -> None:
        """After each gap, send one body with the monotonic clock in `sent_ns`."""

    @abstractmethod
    async def listen(self, count: int) -> list[tuple[int, int]]:
        """Handle `count` messages; return each one's `sent_ns` and its handler's start."""

    def count_unfinished(self) -> int:
        with psycopg.connect(self.dsn) as conn:
            [(count,)] = conn.execute(f"select count(*) from ({self.unfinished_sql}) unfinished")
            return count

    @property
    def newest_unfinished_sql(self) -> str:
        """Newest first, so that a worker's last messages are found before the dead rows."""
        return f"{self.unfinished_sql} order by {self.newest_first} limit 1"

    async def time_emptied(self, watcher: psycopg.AsyncConnection[Any]) -> float:
        """When the first query to find nothing began: its own cost is not the worker's."""
        while True:
            await asyncio.sleep(POLL)
            asked = time.perf_counter()
            if not await (await watcher.execute(self.newest_unfinished_sql)).fetchone():
                return asked


class PythonContender(Contender):
    """Does each job the same way for every library, given its client and its worker."""

    @abstractmethod
    def connected(self) -> AbstractAsyncContextManager[Any]:
        """Hold open the client that the send methods use."""

    @abstractmethod
    async def send(self, body: Body) -> Any: ...

    @abstractmethod
    async def send_batch(self, bodies: list[Body]) -> Any: ...

    @abstractmethod
    async def work(self, handler: Handler, stop: asyncio.Event, *, for_latency: bool) -> None:
        """Call `handler` with each job, which has an `id`, until `stop` is set."""

    async def work_concurrently(self, handler: Handler, stop: asyncio.Event, limit: int) -> None:
        """As `work`, with up to `limit` jobs at once."""
        raise NotImplementedError

    def body_of(self, job: Any) -> Body:
        return job.body

    async def load(self, count: int, batch: int, size: int = payloads.TYPICAL) -> float:
        batches = payloads.batches(count, batch, size)
        async with self.connected():
            started = time.perf_counter()
            for bodies in batches:
                await self.send_batch(bodies)
            return time.perf_counter() - started

    async def drain(self, count: int) -> tuple[float, Sequence[int]]:
        async def work(ids: array, stop: asyncio.Event) -> None:
            async def handler(job: Any) -> None:
                ids.append(job.id)

            await self.work(handler, stop, for_latency=False)

        return await self.time_work(work, count)

    async def time_work(
        self, work: Callable[[array, asyncio.Event], Coroutine[Any, Any, None]], count: int
    ) -> tuple[float, Sequence[int]]:
        """As `drain`, for a worker that appends each id to the array and stops on the event."""
        ids, stop = array("q"), asyncio.Event()
        watcher = await psycopg.AsyncConnection.connect(self.dsn, autocommit=True)
        async with watcher, asyncio.TaskGroup() as tasks:
            started = time.perf_counter()
            tasks.create_task(work(ids, stop))
            await _filled(ids, count, POLL)
            finished = await self.time_emptied(watcher)
            stop.set()
        return finished - started, ids

    async def trickle(self, gaps: Sequence[float]) -> None:
        async with self.connected():
            for gap, body in zip(gaps, payloads.stream(), strict=False):
                await asyncio.sleep(gap)
                await self.send({**body, "sent_ns": time.monotonic_ns()})

    async def listen(self, count: int) -> list[tuple[int, int]]:
        stamps: list[tuple[int, int]] = []
        stop = asyncio.Event()

        async def handler(job: Any) -> None:
            started = time.monotonic_ns()
            stamps.append((self.body_of(job)["sent_ns"], started))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.work(handler, stop, for_latency=True))
            await _filled(stamps, count, 0.2)  # seldom, to leave the worker idle
            stop.set()
        return stamps


class ClientContender(PythonContender):
    """One whose client also receives and acknowledges by hand."""

    @abstractmethod
    async def send_batch(self, bodies: list[Body], delay: int | None = None) -> list[int]: ...

    @abstractmethod
    async def receive(self, count: int, lease: int | None = None) -> list[Any]: ...

    @abstractmethod
    async def ack(self, message: Any) -> None: ...

    @abstractmethod
    async def ack_batch(self, messages: list[Any]) -> None: ...

    @abstractmethod
    async def purge(self) -> None: ...

    @abstractmethod
    async def statistics(self) -> None: ...

    @abstractmethod
    def ids_of(self, messages: list[Any]) -> list[int]: ...

    @abstractmethod
    def send_within(self, conn: psycopg.Connection[Any], body: Body) -> None:
        """Send in the transaction that `conn` has open."""


class FeatureContender(ClientContender):
    """One that also has keys, an archive and topics."""

    @abstractmethod
    async def send_keyed(self, bodies: list[Body], keys: list[str]) -> None: ...

    @abstractmethod
    async def receive_keyed(self, count: int) -> list[Any]:
        """Receive the first message of each of up to `count` keys."""

    @abstractmethod
    async def archive_batch(self, messages: list[Any]) -> None: ...

    @abstractmethod
    async def subscribe(self, queue: str, pattern: str) -> None:
        """Create a queue, and bind it."""

    @abstractmethod
    async def publish(self, topic: str, bodies: list[Body]) -> int:
        """Publish in one call, the single form for one body, and return how many copies it made."""


class HandlerContender(PythonContender):
    """One whose worker takes other kinds of handler. Each method works until `stop` is set."""

    @abstractmethod
    async def work_plain(self, handler: Callable[[Any], None], stop: asyncio.Event) -> None: ...

    @abstractmethod
    async def work_in_batches(self, handler: Handler, stop: asyncio.Event) -> None:
        """The handler takes a list of up to 1,000 jobs."""

    @abstractmethod
    async def work_typed(self, handler: Handler, stop: asyncio.Event, kind: type) -> None:
        """Each job's `body` is a `kind`."""

    @abstractmethod
    async def work_writing(
        self, statement: str, done: Callable[[int], None], stop: asyncio.Event, connections: int
    ) -> None:
        """Commit `statement` with each job's ack, and then call `done`. Both take the job's id."""


class Awaited:
    """Lets async code drive a sync client. Each call blocks, as it would in a plain script."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._client, name)

        async def call(*args: Any, **options: Any) -> Any:
            return method(*args, **options)

        setattr(self, name, call)
        return call


async def run_until(
    stop: asyncio.Event, worker: Coroutine[Any, Any, Any], ask_to_stop: Callable[[], Any]
) -> None:
    """Run `worker`, ask it to end once `stop` is set, and wait until it has."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(worker)
        await stop.wait()
        ask_to_stop()


async def _filled(items: Sized, count: int, interval: float) -> None:
    while len(items) < count:
        await asyncio.sleep(interval)
