"""`trunkline dev`: a local server that keeps its data."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.common import CommandError, forget_libpq_variables
from trunkline.humanize import printable


def dev(
    data_dir: Annotated[
        Path | None,
        typer.Option(help="Where to keep the data. Default: trunkline/dev in your data directory."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Listen on this port, now and on later runs."),
    ] = None,
) -> None:
    """Run a local PostgreSQL that keeps its data, with Trunkline installed."""
    from trunkline import schema
    from trunkline.local import LocalPostgres
    from trunkline.local.directories import data_home
    from trunkline.local.signals import unwind_on_termination

    forget_libpq_variables()
    server = LocalPostgres(
        data_dir or data_home() / "dev", settings={"port": str(port)} if port else None
    )
    # Being told to stop is how this command ends, so it is a success.
    with unwind_on_termination(), suppress(KeyboardInterrupt), server:
        schema.install(server.dsn)
        typer.echo(
            f"PostgreSQL is running on {printable(str(server.data_dir))}. Ctrl-C stops it.\n"
            "To use it, set TRUNKLINE_DSN to:",
            err=True,
        )
        typer.echo(server.dsn)
        server.wait()
        raise CommandError(f"PostgreSQL has stopped. Its log is {server.log_file}.")
