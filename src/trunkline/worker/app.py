"""The Worker, as a program sees it."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from trunkline.client import calls
from trunkline.errors import InvalidArgument
from trunkline.models import Duration, Queue
from trunkline.records import DeadLetter
from trunkline.worker.decorators import BatchHandlerOf, HandlerOf
from trunkline.worker.fetch.ledger import Ledger
from trunkline.worker.health import Health
from trunkline.worker.lifecycle import Run
from trunkline.worker.registration import (
    SHORTEST_LEASE,
    Handler,
    Registration,
    Settings,
    check_function,
    checked_batch_size,
    checked_count,
    checked_seconds,
    has_yield,
)
from trunkline.worker.run.hooks import Hooks
from trunkline.worker.run.outcomes import logger
from trunkline.worker.signals import on_sigterm

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)  # for a queue that is given by its name

F = TypeVar("F", bound=Handler)
D = TypeVar("D", bound=Callable[[str, DeadLetter], Any])
S = TypeVar("S", bound=Callable[[], Any])


class Worker:
    """Runs handlers. A handler that returns acks its message, and one that raises retries it.

    `listen_dsn` is a direct address for LISTEN, for when `dsn` leads to a pooler.
    `grace` is how long running handlers get to finish once the worker is asked to stop.
    `max_transactions` bounds the connections that `Message.transaction()` opens.
    `database_timeout` is how long one of the worker's own calls may go unanswered.
    `stall_after` is how long a queue may make no progress before `health()` reports it.
    """

    def __init__(
        self,
        dsn: str | None = None,
        *,
        listen_dsn: str | None = None,
        grace: Duration = 25,
        max_transactions: int = 10,
        database_timeout: Duration = 20,
        stall_after: Duration = 300,
    ) -> None:
        for given in (dsn, listen_dsn):
            if not isinstance(given, str | None):
                raise InvalidArgument(f"Worker takes a DSN, got {type(given).__name__}")
        self.dsn = dsn
        self.listen_dsn = listen_dsn
        self.settings = Settings(
            checked_seconds("grace", grace, 0),
            checked_count("max_transactions", max_transactions),
            checked_seconds("database_timeout", database_timeout, 0.5),
            checked_seconds("stall_after", stall_after, 2),  # an idle worker polls every second
        )
        self._registrations: dict[str, Registration] = {}
        self._hooks = Hooks()
        self._run: Run | None = None
        self._ledger: Ledger | None = None  # set by a process that has a keeper
        self._stop_early = False

    def handler(
        self,
        queue: "Queue[T] | str",
        *,
        concurrency: int = 1,
        lease: Duration | None = None,
        timeout: Duration | None = None,
    ) -> "HandlerOf[T]":
        """Register a function for a queue. An async one runs in tasks, a plain one in threads."""
        return self._registrar(queue, concurrency, lease, timeout)

    def batch_handler(
        self,
        queue: "Queue[T] | str",
        *,
        max_messages: int = 100,
        max_wait: Duration = 0,
        concurrency: int = 1,
        lease: Duration | None = None,
        timeout: Duration | None = None,
    ) -> "BatchHandlerOf[T]":
        """Register a function that takes a list of messages, which waits `max_wait` to fill.

        To fail only some of them, it returns a dict from those messages to exceptions.
        """
        batch = checked_batch_size(max_messages), checked_seconds("max_wait", max_wait, 0)
        return self._registrar(queue, concurrency, lease, timeout, *batch)

    def _registrar(
        self,
        queue: Queue[Any] | str,
        concurrency: int,
        lease: Duration | None,
        timeout: Duration | None,
        *batch: Any,
    ) -> Callable[[F], F]:
        name = calls.name_of(queue)
        limits = (
            checked_count("concurrency", concurrency),
            None if lease is None else checked_seconds("lease", lease, SHORTEST_LEASE),
            None if timeout is None else checked_seconds("timeout", timeout, 0.01),
        )

        def register(function: F) -> F:
            check_function("a handler", function)
            if name in self._registrations:
                raise InvalidArgument(f"queue {name!r} already has a handler")
            registration = Registration(queue, function, *limits, *batch)
            if self._run:  # so that a refusal goes to the caller, and does not stop the worker
                self._hooks.wrap(registration)
            self._registrations[name] = registration
            self._update()
            return function

        return register

    def on_startup(self, function: S) -> S:
        """Run a function before any handler. If it has a `yield`, the rest runs at shut-down."""
        if not callable(function):
            raise InvalidArgument("a start-up hook must be a function")
        self._hooks.startup.append(function)
        return function

    def on_shutdown(self, function: S) -> S:
        """Run a function after the last handler."""
        check_function("a shut-down hook", function)
        self._hooks.shutdown.append(function)
        return function

    def middleware(self, function: F) -> F:
        """Run every handler at the `yield` of a function, which takes what the handler takes."""
        if not has_yield(function):
            raise InvalidArgument("middleware must be a function with a `yield`")
        self._hooks.middleware.append(function)
        return function

    def on_dead_letter(self, function: D) -> D:
        """Call `function(queue, letter)`, at least once, for each dead letter of its queues."""
        check_function("a dead-letter hook", function)
        self._hooks.dead_letter.append(function)
        self._update()
        return function

    def wrap_calls(self, decorator: F) -> F:
        """Apply a decorator to each hook, and to each handler outside its middleware.

        It is how a framework sets up its state. It must keep async functions async, and others not.
        """
        check_function("a decorator", decorator)
        self._hooks.decorators.append(decorator)
        return decorator

    def _update(self) -> None:
        if run := self._run:
            run.update()

    @property
    def queues(self) -> list[str]:
        """The names of the queues that have a handler."""
        return list(self._registrations)

    def health(self) -> Health:
        """Whether the worker is making progress. Any thread may call it. It makes no query."""
        run = self._run
        return run.health() if run else Health(("The worker is not running.",))

    def stop(self) -> None:
        """Ask `run` to finish what has started and return. Any thread or handler may call it."""
        if run := self._run:
            run.stop()
        else:
            self._stop_early = True

    async def run(self, *, until_empty: bool = False) -> None:
        """Handle messages until stopped, or with `until_empty` until none is available.

        Cancelling it stops it gracefully, and so does SIGTERM unless the program handles that.
        """
        if not (self._registrations or self._hooks.startup):
            raise InvalidArgument("This worker has no handlers. Add one with @app.handler(queue).")
        self._begin(until_empty)
        with on_sigterm(self.stop):
            await self._join()

    async def __aenter__(self) -> Self:
        """Start in the background, as in an ASGI lifespan. Signals are left to the program."""
        run = self._begin(until_empty=False)
        started = asyncio.create_task(run.started.wait())
        try:
            await asyncio.wait([started, self._serving], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        finally:
            started.cancel()
        if self._serving.done():
            await self._join()
        self._serving.add_done_callback(_log_failure)
        return self

    async def __aexit__(self, *_: object) -> None:
        if run := self._run:
            run.stop()
        await self._join()

    def _begin(self, until_empty: bool) -> Run:
        if self.dsn is None:
            raise InvalidArgument("This worker has no DSN. Pass one, or use `trunkline worker`.")
        if self._run:
            raise InvalidArgument("This worker is already running.")
        self._run = run = Run(
            self.dsn, self.listen_dsn, self.settings, self._registrations, self._hooks, self._ledger
        )
        if self._stop_early:
            run.stop()
        self._serving = asyncio.create_task(self._serve(run, until_empty))
        return run

    async def _serve(self, run: Run, until_empty: bool) -> None:
        try:
            await run.serve(until_empty)
        finally:
            self._run, self._stop_early = None, False

    async def _join(self) -> None:
        serving = self._serving
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            if run := self._run:
                run.stop()
            await serving
            raise


def _log_failure(serving: asyncio.Task[None]) -> None:
    """Its program would otherwise hear of it only when the block ends."""
    if not serving.cancelled() and (error := serving.exception()):
        logger.error("The worker has stopped", exc_info=error)
