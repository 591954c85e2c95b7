"""Workers for tests: in a thread of this process, or in a process of their own."""

import asyncio
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.commands import TRUNKLINE
from tests.support import wait_for
from tests.worker.proxy import Proxy
from trunkline import Worker


@pytest.fixture
def app(dsn, sql):
    return Worker(dsn, grace=10)


@pytest.fixture(params=["async", "sync"])
def kind(request):
    return request.param


@pytest.fixture
def handler(app, kind):
    """Like `app.handler`, but registers the coroutine function as a handler of either kind."""

    def decorator(queue="q", **options):
        def register(function):
            def in_thread(message):
                asyncio.run(function(message))

            app.handler(queue, **options)(function if kind == "async" else in_thread)

        return register

    return decorator


@pytest.fixture
def start(new_database):  # asks for the databases so that they outlive its workers
    """Runs a worker in a thread, and returns the future of its `run`."""
    started = []

    def start(app, **options):
        running = Future()

        def run():
            try:
                running.set_result(asyncio.run(app.run(**options)))
            except BaseException as error:
                running.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        started.append((app, running))
        return running

    yield start
    for app, running in started:
        if not running.done():
            app.stop()
            running.result(timeout=20)


@pytest.fixture
def drain(app, start):
    return lambda: start(app, until_empty=True).result(timeout=20)


class WorkerProcess(subprocess.Popen):
    """`trunkline worker` on jobs.py. Its handlers wait until the test calls `let_finish`."""

    def __init__(self, name, dsn, directory, options, cwd):
        self._directory = directory
        with (directory / "out").open("w") as output:
            super().__init__(
                [*TRUNKLINE, "worker", f"jobs:{name}", "--dsn", dsn, *options],
                cwd=cwd,
                env=os.environ | {"GATE": directory / "gate"},
                stdout=output,
                stderr=output,
                # Tests that run as a background job would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def output(self):
        return (self._directory / "out").read_text()

    def wait_for(self, text):
        wait_for(lambda: text in self.output)

    @property
    def children(self):
        """The processes that it has started, if it supervises."""
        return [int(pid) for pid in re.findall(r"Started process (\d+)", self.output)]

    def let_finish(self):
        (self._directory / "gate").touch()


@pytest.fixture
def proxy(dsn):
    with Proxy(dsn) as opened:
        yield opened


@pytest.fixture
def spawn(dsn, sql, tmp_path_factory):
    with ExitStack() as stack:

        def spawn(name, *options, dsn=dsn, cwd=Path(__file__).parent):
            process = WorkerProcess(name, dsn, tmp_path_factory.mktemp("worker"), options, cwd)
            stack.enter_context(process)
            stack.callback(process.kill)
            stack.callback(process.let_finish)  # so that its children need not wait out the grace
            return process

        yield spawn
