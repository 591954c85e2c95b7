"""Running a Worker as a program: signals, several processes, reloading and a health port."""

from collections.abc import Callable
from contextlib import ExitStack

from trunkline.errors import InvalidArgument
from trunkline.worker import Worker
from trunkline.worker.process import health_port, single
from trunkline.worker.process.children import Supervisor
from trunkline.worker.process.reloading import watching
from trunkline.worker.registration import checked_count

__all__ = ["serve"]


def serve(
    load: Callable[[], Worker],
    *,
    processes: int | None = None,
    reload: bool = False,
    until_empty: bool = False,
    health_address: tuple[str, int] | None = None,
    is_command: bool = False,
) -> None:
    """Run the Worker that `load` returns, until SIGTERM or SIGINT. Call it in the main thread.

    With `processes` or `reload`, each child is a new interpreter that calls `load`, which must
    then pickle: a module's function, or a partial of one. Otherwise the worker runs right here,
    and a handler that will not end makes the process exit. If `is_command` says that the process
    exists only to make this call, it starts again instead.
    """
    if reload and until_empty:
        raise InvalidArgument("A worker cannot both reload and stop when its queues are empty.")
    with ExitStack() as stack:
        if processes is None and not reload:
            restart = single.restarter() if is_command else None
            app = load()
            stack.enter_context(health_port.serving(health_address, app.health))
            single.run(single.Stopper(app), until_empty, restart, is_sole=is_command)
            return
        count = checked_count("processes", 1 if processes is None else processes)
        supervisor = Supervisor(load, count, until_empty=until_empty, patient=reload)
        stack.enter_context(health_port.serving(health_address, supervisor.health))
        if reload:
            stack.enter_context(watching(supervisor.restart))
        supervisor.run()
