"""The workers that tests run as processes. Each handler waits for the file that GATE names."""

import asyncio
import os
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


def worker(handler, **options):
    app = Worker(**options)
    app.handler("q")(handler)
    return app


in_task = worker(awaiting)
in_thread = worker(sleeping)
in_blocked_loop = worker(blocking)
hurried_task = worker(awaiting, grace=0.1)
hurried_thread = worker(sleeping, grace=0.1)
