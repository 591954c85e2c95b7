"""The Worker: its handlers, and the wiring and lifecycle of its parts."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any, TypeVar

import psycopg

from trunkline import calls
from trunkline.async_client import AsyncClient
from trunkline.drivers import Statement
from trunkline.errors import InvalidArgument
from trunkline.models import Duration, Queue
from trunkline.worker.consumer import Consumer, Services
from trunkline.worker.leases import Leases
from trunkline.worker.outcomes import logger
from trunkline.worker.recovery import TRANSIENT, Backoff
from trunkline.worker.runners import Handler, Registration
from trunkline.worker.transactions import Transactions
from trunkline.worker.wakeups import Wakeups

H = TypeVar("H", bound=Handler)

_LEASES = Statement(
    "select q.lease from unnest($1::text[]) with ordinality u (name, n), "
    "trunkline.list_queues(u.name) q order by u.n",
    ("text[]",),
)
_SHORTEST_LEASE = 0.1  # a shorter one could not be renewed in time
_UPKEEP_EVERY = 5.0
_LAST_WORDS = 2.0  # seconds after the grace time, to release what was cancelled


class Worker:
    """Runs handlers. A handler that returns acks its message, and one that raises retries it.

    `grace` is how long running handlers get to finish once the worker is asked to stop.
    `max_transactions` bounds the connections that `Message.transaction()` opens.
    """

    def __init__(
        self, dsn: str | None = None, *, grace: Duration = 25, max_transactions: int = 10
    ) -> None:
        if not isinstance(dsn, str | None):
            raise InvalidArgument(f"Worker takes a DSN, got {type(dsn).__name__}")
        self.dsn = dsn
        self._grace = calls.seconds("grace", grace)
        if self._grace < 0 or max_transactions < 1:
            raise InvalidArgument("grace must be zero or more, and max_transactions 1 or more")
        self._max_transactions = max_transactions
        self._registrations: dict[str, Registration] = {}
        self._request_stop: Callable[[], object] | None = None
        self._stop_early = False

    def handler(
        self, queue: Queue[Any] | str, *, concurrency: int = 1, lease: Duration | None = None
    ) -> Callable[[H], H]:
        """Register a function for a queue. An async one runs in tasks, a plain one in threads."""
        name = calls.name_of(queue)
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InvalidArgument(f"concurrency must be 1 or more, got {concurrency!r}")
        if lease is not None and calls.seconds("lease", lease) < _SHORTEST_LEASE:
            raise InvalidArgument(f"lease must be {_SHORTEST_LEASE} s or more, got {lease}")

        def register(function: H) -> H:
            if (
                not callable(function)
                or isgeneratorfunction(function)
                or isasyncgenfunction(function)
            ):
                raise InvalidArgument("a handler must be a function, and one without `yield`")
            if name in self._registrations:
                raise InvalidArgument(f"queue {name!r} already has a handler")
            self._registrations[name] = Registration(queue, function, concurrency, lease)
            return function

        return register

    def stop(self) -> None:
        """Ask `run` to finish what has started and return. Any thread or handler may call it."""
        if request := self._request_stop:
            request()
        else:
            self._stop_early = True

    async def run(self, *, until_empty: bool = False) -> None:
        """Handle messages until stopped, or with `until_empty` until none is available.

        Cancelling it stops it gracefully, and so does SIGTERM unless the program handles that.
        """
        if not self._registrations:
            raise InvalidArgument("This worker has no handlers. Add one with @app.handler(queue).")
        if self.dsn is None:
            raise InvalidArgument("This worker has no DSN. Pass one, or use `trunkline worker`.")
        if self._request_stop:
            raise InvalidArgument("This worker is already running.")
        loop = asyncio.get_running_loop()
        stopping = asyncio.Event()
        self._request_stop = lambda: loop.call_soon_threadsafe(stopping.set)
        if self._stop_early:
            stopping.set()
        serving = asyncio.create_task(self._serve(self.dsn, stopping, until_empty))
        try:
            with _on_sigterm(self.stop):
                try:
                    await asyncio.shield(serving)
                except asyncio.CancelledError:
                    stopping.set()
                    await serving
                    raise
        finally:
            self._request_stop, self._stop_early = None, False

    async def _serve(self, dsn: str, stopping: asyncio.Event, until_empty: bool) -> None:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(AsyncClient(dsn))
            leases = Leases(dsn)
            stack.callback(leases.stop)
            transactions = Transactions(dsn, self._max_transactions)
            stack.push_async_callback(transactions.close)
            wakeups = Wakeups(client._driver)
            changed = asyncio.Event()

            def on_change(consumer: Consumer) -> None:
                wakeups.note(consumer)
                changed.set()

            name = f"{socket.gethostname()[:20]}:{os.getpid()}"
            services = Services(name, client._driver, leases, transactions, on_change)
            consumers = [Consumer(each, services) for each in self._registrations.values()]
            await _read_leases(client, consumers)  # a wrong DSN or name fails now, with no retry
            for consumer in consumers:
                wakeups.add(consumer)

            logger.info("Handling %s", ", ".join(map(repr, self._registrations)))
            consuming = [asyncio.create_task(consumer.run()) for consumer in consumers]
            helpers = [
                stopping.wait(),
                wakeups.listen(),
                wakeups.poll(),
                _keep_up(client, consumers),
            ]
            if until_empty:
                helpers.append(_until_empty(client, consumers, changed))
            helping = [asyncio.create_task(helper) for helper in helpers]
            try:
                await asyncio.wait(consuming + helping, return_when=asyncio.FIRST_COMPLETED)
                for task in helping:
                    task.cancel()
                await self._wind_down(consumers, consuming)
            finally:
                for task in consuming + helping:
                    if not task.cancelling():  # a second cancel would interrupt psycopg's clean-up
                        task.cancel()
                results = await asyncio.gather(*consuming, *helping, return_exceptions=True)
            for result in results:
                while isinstance(result, ExceptionGroup):
                    result = result.exceptions[0]
                if isinstance(result, Exception):
                    raise result

    async def _wind_down(self, consumers: list[Consumer], tasks: list[asyncio.Task[None]]) -> None:
        """Fetching stops first. Leases are renewed until after this returns."""
        for consumer in consumers:
            consumer.stop()
        _, running = await asyncio.wait(tasks, timeout=self._grace)
        if running:
            logger.warning("The grace time is over. Cancelling the handlers that still run.")
            for consumer in consumers:
                consumer.interrupt()
            await asyncio.wait(running, timeout=_LAST_WORDS)


async def _read_leases(client: AsyncClient, consumers: list[Consumer]) -> None:
    """Give each consumer the lease that its handler asked for, or else its queue's."""
    rows = await client._driver.run(_LEASES, [[consumer.queue for consumer in consumers]])
    for consumer, (lease,) in zip(consumers, rows, strict=True):
        asked = consumer.registration.lease
        seconds = calls.seconds("lease", lease if asked is None else asked)
        consumer.lease = max(seconds, _SHORTEST_LEASE)


async def _keep_up(client: AsyncClient, consumers: list[Consumer]) -> None:
    """Delivery does not depend on upkeep, so its failure does not stop the worker."""
    while True:
        try:
            while any(task.more for task in await client.upkeep()):
                await asyncio.sleep(0.05)
            await _read_leases(client, consumers)
        except psycopg.Error as error:
            logger.warning("Upkeep failed: %r", error)
        await asyncio.sleep(_UPKEEP_EVERY)


async def _until_empty(
    client: AsyncClient, consumers: list[Consumer], changed: asyncio.Event
) -> None:
    """Return once nothing is held or available. One handler may feed another's queue."""
    backoff = Backoff("check whether the queues are empty")
    while True:
        while not all(consumer.dry and consumer.idle for consumer in consumers):
            changed.clear()
            await changed.wait()
        received = [consumer.received for consumer in consumers]
        empty = True
        try:
            for consumer in consumers:
                waiting = (await client.stats(consumer.queue)).oldest_age is not None
                if waiting and not (await client.describe_queue(consumer.queue)).paused:
                    consumer.wake()
                    empty = False
        except TRANSIENT as error:
            await backoff.pause(error)
            continue
        if empty and received == [c.received for c in consumers if c.idle]:
            return
        await asyncio.sleep(0.02)


@contextmanager
def _on_sigterm(stop: Callable[[], None]) -> Iterator[None]:
    """Stop gracefully on SIGTERM, where it would otherwise kill the process."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: stop())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
