"""Knowing when the reader of a pipe has taken what was written to it."""

import os
import select
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import typer

from trunkline.cli.common import Status


@contextmanager
def watching_stdout() -> Iterator[Callable[[], None] | None]:
    """Yield a function that waits for the reader, or None if standard output is not a pipe.

    Only Linux tells the writer how much is unread.
    """
    pipe = sys.stdout.fileno()
    try:
        import termios
        from fcntl import F_GETPIPE_SZ, F_SETPIPE_SZ, fcntl, ioctl
    except ImportError:
        yield None
        return
    if not stat.S_ISFIFO(os.fstat(pipe).st_mode):
        yield None
        return
    poller = select.poll()
    poller.register(pipe, select.POLLOUT)

    def unread() -> int:
        return int.from_bytes(ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)

    def wait() -> None:
        while unread():
            [(_, events)] = poller.poll()
            if unread():
                if events & select.POLLERR:
                    raise typer.Exit(int(Status.PIPE_CLOSED))
                time.sleep(0.001)

    with ExitStack() as stack:
        same = os.dup(pipe)  # a write that fails points standard output elsewhere
        stack.callback(os.close, same)
        # A pipe of one page has room only when it is empty, so poll() wakes just then.
        with suppress(OSError):  # it holds more than that from an earlier writer
            size = fcntl(pipe, F_GETPIPE_SZ)
            fcntl(pipe, F_SETPIPE_SZ, 1)
            stack.callback(fcntl, same, F_SETPIPE_SZ, size)
        yield wait
