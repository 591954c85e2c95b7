"""One contender's soak: a server, a sender and a worker, all on one core."""

import asyncio
import itertools
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import cast

import psycopg
import uvloop

from benchmarks import contenders, database, environment, payloads
from benchmarks.contenders.base import ClientContender
from benchmarks.soak import worker
from benchmarks.soak.ledger import Ledger
from benchmarks.soak.record import Record, Window

BATCH = 100
WINDOWS = 180
PEAK_WARM_UP, PEAK_SECONDS, PEAK_BACKLOG = 3, 12, 20_000
MAX_BACKLOG_SECONDS = 30  # the sender holds back while this much traffic waits
DRAIN_SECONDS = 40  # after the last send
# Bytes for all contenders together. Past it the snapshot ends early, with room left for vacuum.
MAX_DISK = 30e9
# Without the flush, vacuum's writes gather in the kernel, and commits wait behind them in bursts.
SETTINGS = database.SETTINGS | {"max_wal_size": "2GB", "backend_flush_after": "256kB"}

_TABLE_BYTES = """
    select sum(pg_total_relation_size(oid))::bigint from pg_class
    where relkind = 'r' and relnamespace::regnamespace::text in ('trunkline', 'pgmq')
"""


def run(name: str, core: int, seconds: float, directory: Path) -> None:
    """Write the contender's record into `directory` as the run goes."""
    os.sched_setaffinity(0, {core})  # the server and the worker inherit it
    record = Record(contenders.product(name), seconds)
    try:
        with database.server(None, SETTINGS) as dsn:
            record.environment = environment.describe(dsn, [name], SETTINGS)
            with database.fresh_database(dsn) as trial:
                record.peak = uvloop.run(asyncio.wait_for(_peak(_create(name, trial)), 120))
            record.rate = record.peak / 2
            soak = _Soak(_create(name, dsn), record, directory)
            uvloop.run(asyncio.wait_for(soak.run(), seconds + DRAIN_SECONDS + 300))
            record.error = None
    except Exception as error:
        record.error = repr(error)
        raise
    finally:
        record.save(directory)


def _create(name: str, dsn: str) -> ClientContender:
    return cast(ClientContender, contenders.create(name, dsn))


async def _peak(contender: ClientContender) -> float:
    """Messages a second, from a sender that waits only for the worker to keep up."""
    await contender.install()
    bodies, sent = payloads.stream(), 0

    async def rate(seconds: float) -> float:
        nonlocal sent
        started, before = time.monotonic(), running.handled()
        while (elapsed := time.monotonic() - started) < seconds:
            if sent - running.handled() < PEAK_BACKLOG:
                sent += len(await contender.send_batch(list(itertools.islice(bodies, BATCH))))
            else:
                await asyncio.sleep(0.005)
        return (running.handled() - before) / elapsed

    with worker.running(contender) as running:
        async with contender.connected():
            await rate(PEAK_WARM_UP)
            return await rate(PEAK_SECONDS)


def _disk_used() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).used


class _Soak:
    def __init__(self, contender: ClientContender, record: Record, directory: Path) -> None:
        self._contender, self._record, self._directory = contender, record, directory
        self._ledger = Ledger(round(record.rate * record.seconds) + 2 * BATCH)
        self._disk_limit = _disk_used() + MAX_DISK

    async def run(self) -> None:
        contender, record = self._contender, self._record
        await contender.install()
        with (
            psycopg.connect(contender.dsn, autocommit=True) as self._observer,
            psycopg.connect(contender.dsn, autocommit=True) as self._holder,
            worker.running(contender) as self._worker,
        ):
            async with contender.connected():
                await self._send()
            deadline = time.monotonic() + DRAIN_SECONDS
            while self._worker.handled() < record.sent and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
            self._ledger.handled(self._worker.read())
            balance = self._ledger.balance([])
            if balance.lost:  # or only still queued, which takes a scan of the table to tell
                # In this order, so that a message which leaves the queue meanwhile is in the log.
                stored = [id for (id,) in self._observer.execute(contender.unfinished_sql)]
                await asyncio.sleep(1)
                self._ledger.handled(self._worker.read())
                balance = self._ledger.balance(stored)
        record.delivered, record.repeated, record.waiting, record.lost = balance

    async def _send(self) -> None:
        """Latency counts from when a batch was due, so a stalled sender hides nothing."""
        record, bodies = self._record, payloads.stream()
        self._started = time.monotonic()
        for turn in itertools.count():
            now = time.monotonic() - self._started
            if now >= record.seconds * (len(record.windows) + 1) / WINDOWS:
                self._close_window(now)
                if len(record.windows) == WINDOWS or now >= record.seconds:
                    return
            due = turn * BATCH / record.rate
            if due > now:
                await asyncio.sleep(due - now)
            behind = max(now - due, (record.sent - self._worker.handled()) / record.rate)
            if behind > MAX_BACKLOG_SECONDS:
                record.held_back += BATCH
                continue
            due = min(self._started + due, time.monotonic())  # a sleep can end a little early
            ids = await self._contender.send_batch(list(itertools.islice(bodies, BATCH)))
            self._ledger.sent(ids, due)
            record.sent += len(ids)

    def _close_window(self, now: float) -> None:
        record = self._record
        count, p99 = self._ledger.handled(self._worker.read())
        [(size,)] = self._observer.execute(_TABLE_BYTES)
        rate = count / (now - (record.windows[-1].end if record.windows else 0))
        figures = [now, rate, p99, size / 1e6, self._worker.memory() / 1e6]
        record.windows.append(Window(*(figure and round(figure, 2) for figure in figures)))

        if record.snapshot_from is None:
            if now >= record.seconds / 4:
                self._holder.execute("begin isolation level repeatable read; select from pg_class")
                record.snapshot_from = now
        elif record.snapshot_until is None and (
            now >= record.seconds * 3 / 4 or _disk_used() > self._disk_limit
        ):
            self._holder.execute("rollback")
            record.snapshot_until = now
        record.save(self._directory)
