"""The workers that tests run as processes. Each handler waits for the file that GATE names."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

from trunkline import Worker

GATE = Path(os.environ["GATE"])


async def awaiting(message):
    print(f"started {message.id}", flush=True)
    while not GATE.exists():
        await asyncio.sleep(0.005)


def sleeping(message):
    print(f"started {message.id}", flush=True)
    while not GATE.exists():
        time.sleep(0.005)


async def blocking(message):
    sleeping(message)


async def blocking_in_c(message):
    """Locks a mutex twice. No signal interrupts that, and PyDLL keeps the GIL too."""
    libc = {"released": ctypes.CDLL, "held": ctypes.PyDLL}[message.body](None)
    mutex = ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    print(f"started {message.id}", flush=True)
    libc.pthread_mutex_lock(mutex)


async def leaving_a_thread(message):
    print(f"started {message.id}", flush=True)
    await asyncio.to_thread(threading.Event().wait)


def forking(message):
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
    forked.start()
    time.sleep(0.05)
    forked.terminate()
    forked.join()
    print(f"fork {message.id} ended with {forked.exitcode}", flush=True)


async def deadly(message):
    """The poison waits until its process has prefetched, and has others running."""
    await asyncio.sleep(0.001)
    if message.body == "poison":
        await asyncio.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    os.write(1, f"done {message.queue} {message.id}\n".encode())


def deadly_in_thread(message):
    asyncio.run(deadly(message))


COUNT = "update counter set n = n + 1 where id = %s"


async def counting(message):
    print(f"attempt {message.attempt}", flush=True)
    async with message.transaction() as connection:
        for id in message.body:
            await connection.execute(COUNT, [id])


def counting_in_thread(message):
    print(f"attempt {message.attempt}", flush=True)
    with message.transaction() as connection:
        for id in message.body:
            connection.execute(COUNT, [id])


def worker(handler, **options):
    app = Worker(**options)
    app.handler("q")(handler)
    return app


in_task = worker(awaiting)
in_thread = worker(sleeping)
in_blocked_loop = worker(blocking)
hurried_task = worker(awaiting, grace=0.1)
hurried_thread = worker(sleeping, grace=0.1)
hurried_loop = worker(blocking, grace=0.1, stall_after=2)
hurried_c = worker(blocking_in_c, grace=0.1)
hurried_executor = worker(leaving_a_thread, grace=0.1)
with_forks = worker(forking)

counting_task, counting_thread = Worker(), Worker()
counting_task.handler("q", concurrency=4)(counting)
counting_thread.handler("q", concurrency=4)(counting_in_thread)

poisoned = Worker()
poisoned.handler("q", concurrency=8)(deadly)
poisoned.handler("other", concurrency=4)(deadly_in_thread)
poisoned.on_dead_letter(lambda queue, letter: os.write(1, f"dead {queue} {letter.id}\n".encode()))
