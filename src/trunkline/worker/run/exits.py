"""Telling a handler's SystemExit or KeyboardInterrupt from a reason for the process to end.

asyncio stops its event loop when any task raises one of the two. A runner catches those of its own
task, and a task factory catches those of the tasks that a handler starts.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from opcode import opmap
from typing import Any

in_handler = ContextVar("trunkline_in_handler", default=False)


def is_ctrl_c(error: BaseException) -> bool:
    """Whether it came from the signal, and not from a `raise` in the program."""
    if type(error) is not KeyboardInterrupt or (last := error.__traceback__) is None:
        return False
    if threading.current_thread() is not threading.main_thread():
        return False
    while last.tb_next:
        last = last.tb_next
    raised = last.tb_frame.f_code.co_code[last.tb_lasti] == opmap["RAISE_VARARGS"]
    return not raised or last.tb_frame.f_globals.get("__name__") == "asyncio.runners"


def end_if_forked(pid: int, error: BaseException | None = None) -> None:
    """A handler's fork that returns, or raises as sys.exit() does, must not go on as a worker."""
    if os.getpid() != pid:
        code = (error.code or 0) if isinstance(error, SystemExit) else int(error is not None)
        os._exit(code if isinstance(code, int) else 1)


@contextmanager
def contained() -> Iterator[None]:
    """Meanwhile, a handler's task that raises either one ends with a RuntimeError instead."""
    loop = asyncio.get_running_loop()
    earlier: Any = loop.get_task_factory()

    def create(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        wanted = in_handler.get() and asyncio.iscoroutine(work)
        run = _contain(work) if wanted else work
        task = earlier(loop, run, **options) if earlier else asyncio.Task(run, loop=loop, **options)
        if wanted:  # if it is cancelled before it starts, nothing else closes it
            task.add_done_callback(lambda _: work.close())
        return task

    loop.set_task_factory(create)
    try:
        yield
    finally:
        if loop.get_task_factory() is create:
            loop.set_task_factory(earlier)


async def _contain(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        if is_ctrl_c(error):
            raise
        raise RuntimeError(f"a handler's task raised {type(error).__name__}") from error
