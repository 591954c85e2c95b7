"""`trunkline worker`: run a program's Worker."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.common import CommandError, ListenDsn, resolve_dsn
from trunkline.errors import QueueNotFound

if TYPE_CHECKING:
    from trunkline import Worker


def worker(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:APP", help="Where the Worker is, as in shop.jobs:app.")
    ],
    dsn: Annotated[
        str | None,
        typer.Option(
            "--dsn",
            metavar="DSN",
            help="The database. Default: the Worker's own DSN, then the environment's.",
        ),
    ] = None,
    listen_dsn: ListenDsn = None,
    processes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Supervise N processes, and restart any that dies."),
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a .py file under this directory changes.")
    ] = False,
    health_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="PORT", help="Serve a health check over HTTP."),
    ] = None,
    health_host: Annotated[
        str, typer.Option(metavar="HOST", help="The address of the health check.")
    ] = "127.0.0.1",
    until_empty: Annotated[
        bool, typer.Option("--until-empty", help="Exit once no message is ready.")
    ] = False,
) -> None:
    """Run a Worker's handlers until Ctrl-C or SIGTERM."""
    from trunkline.logs import log_to_stderr
    from trunkline.worker.process import serve

    if processes or reload:  # only the children import the program, which may set up logging
        log_to_stderr()
    try:
        serve(
            partial(_prepare, target, dsn, listen_dsn),
            processes=processes,
            reload=reload,
            until_empty=until_empty,
            health_address=None if health_port is None else (health_host, health_port),
            is_command=True,
        )
    except QueueNotFound as error:
        raise CommandError(
            f"{error}. Create it with `trunkline queue create`, or in a start-up hook."
        ) from None


def _prepare(target: str, dsn: str | None, listen_dsn: str | None) -> "Worker":
    from trunkline.loading import load_worker
    from trunkline.logs import log_to_stderr

    sys.path.insert(0, str(Path.cwd()))
    app = load_worker(target)
    if dsn is not None or app.dsn is None:
        app.dsn = resolve_dsn(dsn)
    app.listen_dsn = listen_dsn or app.listen_dsn
    log_to_stderr()
    return app
