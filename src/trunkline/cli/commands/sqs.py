"""`trunkline sqs`: serve the SQS API."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli import listening
from trunkline.cli.common import CommandError, Dsn, ListenDsn, resolve_dsn
from trunkline.cli.io import values


def sqs(
    keys: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file of access keys, each with its role."),
    ] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Check no signatures. On loopback only.")
    ] = False,
    host: listening.Host = "127.0.0.1",
    port: listening.Port = 9324,
    certificate: listening.Certificate = None,
    plain_http: listening.PlainHttp = False,
    region: Annotated[str, typer.Option(help="The region that ARNs name.")] = "us-east-1",
    connections: Annotated[int, typer.Option(min=2, help="The most database connections.")] = 8,
    client_timeout: Annotated[
        timedelta | None,
        values.duration_option("A client's time to read a reply and send a request. Default: 2m."),
    ] = None,
    dsn: Dsn = None,
    listen_dsn: ListenDsn = None,
) -> None:
    """Serve the Amazon SQS API until Ctrl-C or SIGTERM."""
    from trunkline.logs import log_to_stderr
    from trunkline.serving.address import Address, is_loopback

    with listening.needs_extra("sqs"):
        from trunkline.sqs.protocol.keys import load_keys
        from trunkline.sqs.server import serve

    if no_auth == (keys is not None):
        raise CommandError("Pass either --keys FILE or, on loopback, --no-auth.")
    if no_auth and not is_loopback(host):
        raise CommandError(f"--no-auth works on loopback only, and {host!r} is not loopback.")
    seconds = 120 if client_timeout is None else client_timeout.total_seconds()
    if seconds < 1:
        raise typer.BadParameter("--client-timeout must be 1s or more.")
    log_to_stderr()
    with suppress(KeyboardInterrupt):  # being told to stop is how this command ends
        serve(
            resolve_dsn(dsn),
            load_keys(keys) if keys else None,
            Address(host, port, certificate, plain_http),
            listen_dsn=listen_dsn,
            region=region,
            connections=connections,
            client_timeout=seconds,
        )
