"""Reads its orders from one line of input, and ends with that input at the latest."""

import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from random import Random

from faults.history import History
from faults.roles import Part, consumer, producer, worker

ROLES = {"producer": producer.play, "worker": worker.play, "consumer": consumer.play}


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
dsn, directory, seed, rate = json.loads(sys.stdin.readline())
threading.Thread(target=_die_with_parent, daemon=True).start()
logging.basicConfig(format="%(asctime)s %(process)d %(message)s")
print("ready", flush=True)
os.dup2(2, 1)
ROLES[sys.argv[1]](Part(dsn, History(Path(directory)), Random(seed), rate, stopping))
