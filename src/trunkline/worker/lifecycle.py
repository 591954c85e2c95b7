"""One run of a Worker: the wiring and the lifecycle of its parts."""

import asyncio
from contextlib import AsyncExitStack, suppress
from time import monotonic
from typing import Any

import psycopg

from trunkline.client import calls
from trunkline.client.client import AsyncClient
from trunkline.errors import TrunklineError
from trunkline.worker.connections import AsyncConnections
from trunkline.worker.deadlines import Deadlines
from trunkline.worker.fetch.consumer import Consumer, Services
from trunkline.worker.fetch.isolation import Isolation
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.fetch.options import read_options, warn_of_differences
from trunkline.worker.fetch.wakeups import Wakeups
from trunkline.worker.health import Health, problems_of
from trunkline.worker.recovery import TRANSIENT, Backoff
from trunkline.worker.registration import Registration, Settings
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
    def __init__(self, dsn: str, listen_dsn: str | None, settings: Settings, hooks: Hooks) -> None:
        self.started = asyncio.Event()
        self._dsn = dsn
        self._listen_dsn = listen_dsn
        self._settings = settings
        self._hooks = hooks
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        self._starting: asyncio.Timeout | None = None
        self._changed = asyncio.Event()
        self._isolation = Isolation()
        self._name = calls.process_name()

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
        limit = self._settings.stall_after
        return Health(tuple(p for each in self._consumers for p in problems_of(each, limit)))

    async def serve(self, registrations: list[Registration], until_empty: bool) -> None:
        async with AsyncExitStack() as stack:
            self._deadlines = Deadlines()
            stack.callback(self._deadlines.close)
            try:
                async with asyncio.timeout(None) as self._starting:
                    await self._hooks.start(stack)  # first, because one may create the queues
                    await self._start(stack, registrations)
            except TRANSIENT:
                if not self._stopping.is_set():
                    raise
            finally:
                self._starting = None
            if not self._stopping.is_set():
                await self._work(until_empty)

    async def _start(self, stack: AsyncExitStack, registrations: list[Registration]) -> None:
        """A wrong DSN or queue name fails here, with no retry."""
        timeout = self._settings.database_timeout
        self._client = AsyncClient(self._dsn)
        self._client._driver = self._connections = AsyncConnections(
            self._dsn, self._deadlines, timeout
        )
        stack.push_async_callback(self._connections.close)
        listening = AsyncConnections(self._listen_dsn or self._dsn, self._deadlines, timeout)
        stack.push_async_callback(listening.close)
        leases = Leases(self._dsn, self._deadlines, timeout)
        stack.callback(leases.stop)
        transactions = Transactions(self._dsn, self._deadlines, self._settings, leases)
        stack.push_async_callback(transactions.close)

        self._wakeups = Wakeups(self._connections, listening, trusted=bool(self._listen_dsn))
        queues = [calls.name_of(each.queue) for each in registrations]
        alerts = [self._hooks.decorated(hook) for hook in self._hooks.dead_letter]
        self._reports = Reports(self._client, queues, alerts)
        services = Services(
            self._name,
            self._connections,
            leases,
            transactions,
            self._isolation,
            self._on_change,
            self._reports.look_soon,
        )
        self._consumers: list[Consumer] = []
        for registration in registrations:
            consumer = Consumer(self._hooks.wrap(registration), services)
            stack.callback(consumer.close)
            self._consumers.append(consumer)
            self._isolation.members.append(consumer)
            self._wakeups.add(consumer)

        infos = await read_options(self._connections, self._consumers)
        for registration, info in zip(registrations, infos, strict=True):
            warn_of_differences(registration.queue, info)
            if self._hooks.dead_letter and info.dead_letter_queue is not None:
                logger.warning(
                    "The dead letters of %r go to queue %r, so on_dead_letter does not see them.",
                    *(info.name, info.dead_letter_queue),
                )
        logger.info("Handling %s", ", ".join(map(repr, queues)))

    def _on_change(self, consumer: Consumer) -> None:
        self._wakeups.note(consumer)
        self._changed.set()
        if self._isolation.owner:
            self._isolation.owner.nudge()

    async def _work(self, until_empty: bool) -> None:
        working = [asyncio.create_task(consumer.run()) for consumer in self._consumers]
        if self._hooks.dead_letter:
            working.append(asyncio.create_task(self._reports.run()))
        helpers = [
            self._stopping.wait(),
            self._wakeups.listen(),
            self._wakeups.poll(),
            self._keep_up(),
        ]
        if until_empty:
            helpers.append(self._until_empty())
        helping: Tasks = [asyncio.create_task(helper) for helper in helpers]
        beating = asyncio.create_task(self._beat())  # goes on while the last handlers finish
        tasks = [*working, *helping, beating]
        self.started.set()
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self._stopping.set()
            for task in helping:
                task.cancel()
            deadline = monotonic() + self._settings.grace + _LAST_WORDS
            await self._wind_down(working, deadline)
            beating.cancel()
            tasks.append(signing_off := asyncio.create_task(self._sign_off(beating)))
            await asyncio.wait([signing_off], timeout=min(_SIGN_OFF, deadline - monotonic()))
        finally:
            await self._end(tasks)
        for task in tasks:
            error = None if task.cancelled() else task.exception()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if error:
                raise error

    async def _wind_down(self, working: Tasks, deadline: float) -> None:
        """Fetching stops first. Leases are renewed until after this returns."""
        self._reports.stop()
        for consumer in self._consumers:
            consumer.stop()
        _, running = await asyncio.wait(working, timeout=self._settings.grace)
        if running:
            logger.warning("The grace time is over. Cancelling the handlers that still run.")
            for consumer in self._consumers:
                consumer.interrupt()
            while running and monotonic() < deadline and any(c.settling for c in self._consumers):
                _, running = await asyncio.wait(running, timeout=_MOMENT)

    async def _sign_off(self, beating: asyncio.Task[None]) -> None:
        """If this fails, the worker is listed until its last heartbeat is old."""
        await asyncio.wait([beating])  # one that is under way would list it again
        queues = [consumer.queue for consumer in self._consumers]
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
            except psycopg.Error as error:
                logger.warning("Upkeep failed: %r", error)
            await asyncio.sleep(_UPKEEP_EVERY)

    async def _beat(self) -> None:
        """Apart from upkeep, a long run of which would make the worker look dead."""
        while True:
            await asyncio.sleep(_HEARTBEAT_EVERY)
            try:
                await read_options(self._connections, self._consumers)
            except psycopg.Error as error:
                logger.warning("A heartbeat failed: %r", error)

    async def _until_empty(self) -> None:
        """Return once nothing is held or available. One handler may feed another's queue."""
        client, consumers = self._client, self._consumers
        backoff = Backoff("check whether the queues are empty")
        while True:
            while not all(consumer.dry and consumer.idle for consumer in consumers):
                self._changed.clear()
                await self._changed.wait()
            received = [consumer.received for consumer in consumers]
            empty = True
            try:
                await self._reports.report_all()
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
