"""The workers that tests run as processes. Each handler waits for the file that GATE names."""

import asyncio
import contextlib
import ctypes
import fcntl
import multiprocessing
import os
import signal
import sys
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


def note(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def keeping_the_lock(message):
    """One C call that keeps the interpreter's lock, and returns when the FIFO is opened."""
    note("started", message.id)
    ctypes.PyDLL(None).open(message.body.encode(), os.O_RDONLY)


def hanging(message):
    """Holds a file's lock, which only the end of its process frees."""
    held = (GATE.parent / f"{message.key}.lock").open("w")
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        note("overlap")
    note("started", message.body, message.attempt)
    if message.body == "hang" or (message.body == "bystander" and not GATE.exists()):
        threading.Event().wait()
    held.close()


async def hanging_in_loop(message):
    hanging(message)


async def deaf_to_cancels(message):
    note("started", message.body, message.attempt)
    while message.body == "hang":
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


def pooling(message):
    with multiprocessing.get_context("fork").Pool(1) as pool:  # leaving it sends SIGTERM
        pool.apply_async(time.sleep, [600])
    if os.fork() == 0:
        sys.exit(3)
    note("fork", message.id, "ended with", os.waitstatus_to_exitcode(os.wait()[1]))


def returning_in_fork(message):
    if fork := os.fork():
        note("fork", message.id, "ended with", os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))


async def returning_in_fork_of_loop(message):
    returning_in_fork(message)


async def meddling(message):
    if message.body == "exit":
        asyncio.get_running_loop().call_soon(sys.exit)
    elif message.body == "stop the loop and leave a thread":
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        asyncio.get_running_loop().stop()
    elif message.body == "stop the loop and never end":
        asyncio.get_running_loop().stop()
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
    else:
        for task in asyncio.all_tasks():
            task.cancel()


def timed(handler):
    app = Worker(grace=0.1)
    app.handler("q", timeout=0.1, concurrency=2)(handler)
    app.handler("other")(hanging)
    return app


with_lock = worker(keeping_the_lock)
fork_in_thread, fork_in_task = map(worker, [returning_in_fork, returning_in_fork_of_loop])
meddled_with = worker(meddling, grace=0.1)
stuck_thread, stuck_loop, stuck_task = map(timed, [hanging, hanging_in_loop, deaf_to_cancels])
stuck_with_lock = timed(keeping_the_lock)


async def run_pools(own_handler):
    app = worker(pooling, dsn=os.environ["DSN"])
    if own_handler:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.stop)
    await app.run(until_empty=True)


if __name__ == "__main__":
    asyncio.run(run_pools(own_handler=sys.argv[1] == "own"))
