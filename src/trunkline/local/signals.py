"""Let clean-up code run when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does. pytest would take SystemExit for one failed test, and carry on."""


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise _Terminated(number)


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exception inside the block, and SystemExit after it.

    A signal that the program already handles or ignores is left as it is.
    """
    taken = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    for number in taken:
        signal.signal(number, _interrupt)
    try:
        yield
    except _Terminated as terminated:
        if not taken:  # an enclosing block took the signals, and has more to unwind
            raise
        raise SystemExit(128 + terminated.args[0]) from None
    finally:
        for number in taken:
            if signal.getsignal(number) is _interrupt:
                signal.signal(number, signal.SIG_DFL)
