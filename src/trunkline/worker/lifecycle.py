"""One run of a Worker: the wiring and the lifecycle of its parts."""

import asyncio
import contextvars
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from time import monotonic
from typing import Any

import psycopg

from trunkline.client import calls
from trunkline.client.client import AsyncClient
from trunkline.errors import PermissionDenied, TrunklineError
from trunkline.worker import signals
from trunkline.worker.connections import AsyncConnections
from trunkline.worker.deadlines import Deadlines
from trunkline.worker.fetch.consumer import Consumer
from trunkline.worker.fetch.isolation import Isolation
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.fetch.ledger import Ledger
from trunkline.worker.fetch.options import read_options
from trunkline.worker.fetch.services import Services
from trunkline.worker.fetch.under_way import SharingConnections
from trunkline.worker.fetch.wakeups import Wakeups
from trunkline.worker.health import Health, problems_of
from trunkline.worker.recovery import REFUSED, TRANSIENT, Backoff, cancelled_by_program
from trunkline.worker.registration import Registration, Settings
from trunkline.worker.run import executors, exits
from trunkline.worker.run.hooks import Hooks
from trunkline.worker.run.outcomes import logger
from trunkline.worker.run.reports import Reports
from trunkline.worker.transaction.blocks import Transactions

Tasks = list[asyncio.Task[Any]]

_UPKEEP_EVERY = 5.0
_HEARTBEAT_EVERY = 5.0  # trunkline._alive allows 20 seconds
_LAST_WORDS = 1.5  # seconds after the grace time, to release what was cancelled
_MOMENT = 0.1
_SIGN_OFF = 1.0  # seconds that the database has to hear that the worker is gone


class Run:
    """`registrations` and `hooks` are the Worker's own, and may grow. See `update`."""

    def __init__(
        self,
        dsn: str,
        listen_dsn: str | None,
        settings: Settings,
        registrations: dict[str, Registration],
        hooks: Hooks,
        ledger: Ledger | None,
    ) -> None:
        self.started = asyncio.Event()
        self.consumers: list[Consumer] = []
        self._dsn = dsn
        self._listen_dsn = listen_dsn
        self._settings = settings
        self._registrations = registrations
        self._hooks = hooks
        self._ledger = ledger
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        self._starting: asyncio.Timeout | None = None
        self._changed = asyncio.Event()
        self._isolation = Isolation()
        self._name = calls.process_name()
        self._working: Tasks = []  # these get the grace time
        self._spawned = 0  # how many of the consumers have a task
        self._reporting = False
        self._failure: BaseException | None = None

    def update(self) -> None:
        """Take up the handlers and hooks that were added. Any thread may call it."""
        if self.started.is_set():  # or else the start does
            with suppress(RuntimeError):  # the event loop has just closed
                self._loop.call_soon_threadsafe(self._update, context=self._context.copy())

    def fail(self, error: BaseException) -> None:
        """Stop, and have `serve` raise this. Any thread may call it."""
        if not self._stopping.is_set():
            self._failure = self._failure or error
            with suppress(RuntimeError):
                self.stop()

    def stop(self) -> None:
        """Any thread may call it."""
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if self._starting and not self._stopping.is_set():
            self._deadlines.close()
            self._starting.reschedule(self._loop.time() + _MOMENT)
        self._stopping.set()

    def health(self) -> Health:
        if self._stopping.is_set():
            return Health(("The worker is stopping.",))
        if not self.started.is_set():
            return Health(("The worker is starting.",))
        silent = monotonic() - self._connections.answered_at
        if silent > _UPKEEP_EVERY + self._settings.database_timeout:
            cause = "The database is away, or the event loop is blocked"
            return Health((f"{cause}: no call has succeeded for {silent:.0f} s.",))
        if not self.consumers:
            return Health(("The worker has no handlers.",))
        limit = self._settings.stall_after
        return Health(tuple(p for each in self.consumers for p in problems_of(each, limit)))

    async def serve(self, until_empty: bool) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(signals.defaults_in_forks())
            stack.enter_context(exits.contained())
            stack.enter_context(executors.watched())
            self._deadlines = Deadlines()
            stack.callback(self._deadlines.close)
            try:
                async with asyncio.timeout(None) as self._starting:
                    await self._hooks.start(stack)  # first, because one may create the queues
                    await self._start(stack)
            except TRANSIENT:
                if not self._stopping.is_set():
                    raise
            finally:
                self._starting = None
            if not self._stopping.is_set():
                await self._work(until_empty)
        if self._failure:
            raise self._failure

    async def _start(self, stack: AsyncExitStack) -> None:
        """A wrong DSN or a missing right fails here, with no retry. A missing queue does not."""
        timeout = self._settings.database_timeout
        self._client = AsyncClient(self._dsn)
        self._client._driver = self._connections = SharingConnections(
            self._dsn, self._deadlines, timeout
        )
        stack.push_async_callback(self._connections.close)
        listening = AsyncConnections(self._listen_dsn or self._dsn, self._deadlines, timeout)
        stack.push_async_callback(listening.close)
        self._wakeups = Wakeups(self._connections, listening, trusted=bool(self._listen_dsn))
        leases = Leases(
            self._dsn, self._deadlines, timeout, self._ledger, self._wakeups.has_unread, self.fail
        )
        stack.callback(leases.stop)
        transactions = Transactions(self._dsn, self._deadlines, self._settings, leases)
        stack.push_async_callback(transactions.close)
        stack.callback(self._close_consumers)

        self._reports = Reports(
            self._client, lambda: [c.queue for c in self._served()], self._hooks
        )
        self._services = Services(
            self._name,
            self._connections,
            leases,
            transactions,
            self._isolation,
            self._on_change,
            self._reports.look_soon,
            self.fail,
            lambda: bool(self._hooks.dead_letter),
        )
        self._context = contextvars.copy_context()  # with what the start-up hooks have set
        self._add_consumers()
        await self._read_options()
        for consumer in self.consumers:
            if isinstance(consumer.trouble, PermissionDenied):
                raise consumer.trouble

    def _add_consumers(self) -> None:
        added = list(self._registrations.values())[len(self.consumers) :]
        for registration in added:
            consumer = Consumer(self._hooks.wrap(registration), self._services)
            self.consumers.append(consumer)
            self._isolation.members.append(consumer)
            self._wakeups.add(consumer)

    def _close_consumers(self) -> None:
        for consumer in self.consumers:
            consumer.close()

    def _update(self) -> None:
        if self._stopping.is_set():
            return
        try:
            self._add_consumers()
        except Exception as error:
            self.fail(error)
        if added := self.consumers[self._spawned :]:
            self._spawned = len(self.consumers)
            logger.info("Handling %s", ", ".join(repr(consumer.queue) for consumer in added))
            self._working += [self._spawn(consumer.run()) for consumer in added]
        if self._hooks.dead_letter and not self._reporting:
            self._reporting = True
            self._working.append(self._spawn(self._reports.run()))

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task whose end, however it comes, stops the worker."""

        def on_done(task: asyncio.Task[Any]) -> None:
            if task.cancelled():
                self.fail(cancelled_by_program())
            self._stopping.set()

        task = asyncio.create_task(work)
        task.add_done_callback(on_done)
        return task

    def _served(self) -> list[Consumer]:
        return [consumer for consumer in self.consumers if not consumer.trouble]

    async def _read_options(self) -> None:
        try:
            await read_options(self._connections, self._name, self._served())
        except REFUSED:
            for consumer in self._served():
                try:
                    await read_options(self._connections, self._name, [consumer])
                except REFUSED as error:
                    consumer.set_aside(error)

    def _on_change(self, consumer: Consumer) -> None:
        self._wakeups.note(consumer)
        self._changed.set()
        if self._isolation.owner:
            self._isolation.owner.nudge()

    async def _work(self, until_empty: bool) -> None:
        helping = [self._spawn(self._wakeups.listen())]
        beating = self._spawn(self._beat())  # goes on while the last handlers finish
        tasks = [*helping, beating]
        try:
            with suppress(TimeoutError):  # what is fetched before that would need checking
                await asyncio.wait_for(self._wakeups.settled.wait(), 3 * _MOMENT)
            self.started.set()
            self._update()
            helpers = [self._wakeups.poll(), self._keep_up()]
            if until_empty:
                helpers.append(self._until_empty())
            helping += map(self._spawn, helpers)
            tasks = [*helping, beating]
            await self._stopping.wait()
            for task in helping:
                task.cancel()
            deadline = monotonic() + self._settings.grace + _LAST_WORDS
            await self._wind_down(deadline)
            beating.cancel()
            tasks.append(signing_off := asyncio.create_task(self._sign_off(beating)))
            await asyncio.wait([signing_off], timeout=min(_SIGN_OFF, deadline - monotonic()))
        finally:
            self._stopping.set()
            tasks = self._working + tasks
            await self._end(tasks)
        for task in tasks:
            error = None if task.cancelled() else task.exception()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if error:
                raise error

    async def _wind_down(self, deadline: float) -> None:
        """Fetching stops first. Leases are renewed until after this returns."""
        self._reports.stop()
        for consumer in self.consumers:
            consumer.stop()
        if not self._working:
            return
        _, running = await asyncio.wait(self._working, timeout=self._settings.grace)
        if running:
            logger.warning("The grace time is over. Cancelling the handlers that still run.")
            for consumer in self.consumers:
                consumer.interrupt()
            while running and monotonic() < deadline and any(c.settling for c in self.consumers):
                _, running = await asyncio.wait(running, timeout=_MOMENT)

    async def _sign_off(self, beating: asyncio.Task[None]) -> None:
        """If this fails, the worker is listed until its last heartbeat is old."""
        await asyncio.wait([beating])  # one that is under way would list it again
        queues = [consumer.queue for consumer in self._served()]
        with suppress(psycopg.Error, TrunklineError):
            await self._client._value("sign_off", worker=self._name, queues=queues)

    async def _end(self, tasks: Tasks) -> None:
        """A cancelled call asks the server to cancel too, and on a silent network that waits.

        So what is left after a moment loses its connections, and is cancelled until it ends.
        """
        _, left = await asyncio.wait(tasks, timeout=3 * _MOMENT)
        if left:
            self._deadlines.close()
        while left := (await asyncio.wait(tasks, timeout=_MOMENT))[1]:
            for task in left:
                task.cancel()

    async def _keep_up(self) -> None:
        """Delivery does not depend on upkeep, so its failure does not stop the worker."""
        while True:
            try:
                while any(task.more for task in await self._client.upkeep()):
                    await asyncio.sleep(0.05)
            except (psycopg.Error, *REFUSED) as error:
                logger.warning("Upkeep failed: %r", error)
            await asyncio.sleep(_UPKEEP_EVERY)

    async def _beat(self) -> None:
        """Apart from upkeep, a long run of which would make the worker look dead."""
        while True:
            await asyncio.sleep(_HEARTBEAT_EVERY)
            try:
                await self._read_options()
            except psycopg.Error as error:
                logger.warning("A heartbeat failed: %r", error)

    async def _until_empty(self) -> None:
        """Return once nothing is held or available. One handler may feed another's queue.

        A queue that cannot be served is an error, once the others are empty.
        """
        consumers = self.consumers
        backoff = Backoff("check whether the queues are empty")
        while True:
            while not all((each.dry or each.trouble) and each.idle for each in consumers):
                self._changed.clear()
                await self._changed.wait()
            received = [consumer.received for consumer in consumers]
            empty = True
            try:
                await self._reports.report_all()
                for consumer in self._served():
                    if await self._has_more(consumer):
                        consumer.wake()
                        empty = False
            except TRANSIENT as error:
                await backoff.pause(error)
                continue
            if empty and received == [c.received for c in consumers if c.idle]:
                for consumer in consumers:
                    if consumer.trouble:
                        raise consumer.trouble
                if len(consumers) == len(self._registrations):
                    return
            await asyncio.sleep(0.02)

    async def _has_more(self, consumer: Consumer) -> bool:
        try:
            if await self._client._value("cut_short", queue=consumer.queue):
                return True
            waiting = (await self._client.stats(consumer.queue)).oldest_age is not None
            return waiting and not (await self._client.describe_queue(consumer.queue)).paused
        except REFUSED as error:
            consumer.set_aside(error)
            return False
