"""A Worker with a batch handler, a handler of keyed messages, and one that uses transactions."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from faults import workload
from faults.patience import OUTAGE
from faults.roles import Part
from faults.workload import BULK, KEYED, LEASE, LEDGER, Body, Messages, plan_of
from trunkline import Message, Reject, Retry, Worker
from trunkline.worker.fetch.leases import Leases

DATABASE_TIMEOUT = 3
_WORK = 0.02
_SLOW = 0.4 * LEASE  # long enough for a renewal


def _note_when_leases_began() -> None:
    """The checker needs to know when a message was asked for, which handlers are not told."""
    hold = Leases.hold

    def noting(self: Leases, messages: Any, seconds: float, asked_at: float, holder: Any) -> None:
        for message in messages:
            message.headers["asked_at"] = asked_at
        hold(self, messages, seconds, asked_at, holder)

    Leases.hold = noting  # type: ignore[method-assign]


def _failure(message: Message[Body]) -> Exception | None:
    match plan_of(message):
        case "reject":
            return Reject("as planned")
        case "retry once" | "exhaust":
            return Retry("as planned")
    return None


def build(part: Part) -> Worker:
    app = Worker(part.dsn, database_timeout=DATABASE_TIMEOUT, stall_after=60)

    def start(messages: Messages) -> None:
        asked_at = [message.headers["asked_at"] for message in messages]
        workload.record_start(part.history, messages, asked_at, LEASE)

    @contextmanager
    def running(message: Message[Body]) -> Iterator[None]:
        start([message])
        done = []
        try:
            yield
            if failure := _failure(message):
                raise failure
            done.append(message)
        finally:
            workload.record_end(part.history, [message], done)

    @app.batch_handler(BULK.queue, max_messages=200, concurrency=4)
    async def handle_bulk(batch: list[Message[Body]]) -> dict[Message[Body], Exception]:
        start(batch)
        done = []
        try:
            await asyncio.sleep(_WORK)
            failed = {message: error for message in batch if (error := _failure(message))}
            done = [message for message in batch if message not in failed]
        finally:
            workload.record_end(part.history, batch, done)
        return failed

    @app.handler(KEYED.queue, concurrency=32)
    async def handle_keyed(message: Message[Body]) -> None:
        with running(message):
            await asyncio.sleep(_SLOW if plan_of(message) == "slow" else _WORK)

    @app.handler(LEDGER.queue, concurrency=4)
    def handle_ledger(message: Message[Body]) -> None:
        isolation = part.rng.choice(workload.ISOLATION_LEVELS)
        with message.transaction() as connection, running(message):
            connection.execute(f"set transaction isolation level {isolation}")
            connection.execute(workload.ADD_EFFECT, [message.body.serial, message.receipt])
            time.sleep(_SLOW if plan_of(message) == "slow" else _WORK)

    return app


async def _serve(part: Part) -> None:
    """A start may fail in an outage. After that, the worker has to ride out everything."""
    app = build(part)
    async with AsyncExitStack() as stack:
        while not part.stopping.is_set():
            try:
                await stack.enter_async_context(app)
                break
            except OUTAGE:
                await asyncio.sleep(0.1)
        healthy_at = time.monotonic()
        while not part.stopping.is_set():
            if not (problems := app.health().problems):
                healthy_at = time.monotonic()
            elif time.monotonic() - healthy_at > 30:
                raise RuntimeError(f"The worker has not recovered: {problems}")
            await asyncio.sleep(0.1)


def play(part: Part) -> None:
    _note_when_leases_began()
    asyncio.run(_serve(part))
