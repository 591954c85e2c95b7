"""What a shared client needs to outlive an event loop or a fork, and to run in green threads."""

import asyncio
import os
import select
import threading
from types import BuiltinFunctionType
from typing import Any, TypeVar

import psycopg
from psycopg import waiting
from psycopg.abc import PQGen

R = TypeVar("R")


class AsyncSlots:
    """A semaphore for each event loop, since one that has had a waiter serves only that loop."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_loop: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}

    def current(self) -> asyncio.Semaphore:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in filter(lambda each: each.is_closed(), self._by_loop.copy()):
                self._by_loop.pop(other, None)
            self._by_loop[loop] = asyncio.Semaphore(self._count)
        return self._by_loop[loop]


class Slots:
    """A semaphore for each process, since the threads that held it at a fork never give it back.

    It is made at its first use, so that it is a green one even if the client is older than that.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_process: dict[int, threading.Semaphore] = {}

    def current(self) -> threading.Semaphore:
        pid, made = os.getpid(), self._by_process
        return made.get(pid) or made.setdefault(pid, threading.Semaphore(self._count))


class _GreenConnection(psycopg.Connection[Any]):
    """psycopg waits in C, which stops all green threads, unless gevent was there before it."""

    def wait(self, gen: PQGen[R], interval: Any = 0.1, *more: Any, **options: Any) -> R:
        return waiting.wait_select(gen, self.pgconn.socket, interval, *more, **options)


def connection_class_for_sync() -> type[psycopg.Connection[Any]]:
    is_patched = not isinstance(select.select, BuiltinFunctionType)
    return _GreenConnection if is_patched else psycopg.Connection


def connection_class_for_async() -> type[psycopg.AsyncConnection[Any]]:
    return psycopg.AsyncConnection
