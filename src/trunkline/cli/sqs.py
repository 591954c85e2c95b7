"""`trunkline sqs`: serve the SQS API."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.common import CommandError, Dsn, ListenDsn, resolve_dsn


def sqs(
    keys: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file of access keys, each with its role."),
    ] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Check no signatures. On loopback only.")
    ] = False,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 9324,
    region: Annotated[str, typer.Option(help="The region that ARNs name.")] = "us-east-1",
    connections: Annotated[int, typer.Option(min=2, help="The most database connections.")] = 8,
    certificate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Serve HTTPS, with this PEM file's key and chain."),
    ] = None,
    client_timeout: Annotated[
        int,
        typer.Option(
            min=1, metavar="SECONDS", help="A client's time to read a reply and send a request."
        ),
    ] = 120,
    dsn: Dsn = None,
    listen_dsn: ListenDsn = None,
) -> None:
    """Serve the Amazon SQS API until Ctrl-C or SIGTERM."""
    from trunkline.cli.logs import log_to_stderr

    try:
        from trunkline.sqs.keys import load_keys
        from trunkline.sqs.server import serve
    except ModuleNotFoundError as error:
        raise CommandError(f"{error}. Install Trunkline with its [sqs] extra.") from None

    if no_auth == (keys is not None):
        raise CommandError("Pass either --keys FILE or, on loopback, --no-auth.")
    log_to_stderr()
    with suppress(KeyboardInterrupt):  # being told to stop is how this command ends
        serve(
            resolve_dsn(dsn),
            load_keys(keys) if keys else None,
            listen_dsn=listen_dsn,
            host=host,
            port=port,
            region=region,
            connections=connections,
            certificate=certificate,
            client_timeout=client_timeout,
        )
