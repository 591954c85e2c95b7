"""`trunkline serve`: the dashboard and its metrics."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from trunkline.cli import listening
from trunkline.cli.common import CommandError, Dsn, connect, resolve_dsn

PASSWORD = "TRUNKLINE_SERVE_PASSWORD"


def serve(
    host: listening.Host = "127.0.0.1",
    port: listening.Port = 8750,
    certificate: listening.Certificate = None,
    plain_http: listening.PlainHttp = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name to answer to. Repeat it."),
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Refuse to pause, resume and redrive.")
    ] = False,
    dsn: Dsn = None,
) -> None:
    """Serve the dashboard, and /metrics for Prometheus.

    It prints a link that signs your browser in. To choose the password, as you must off
    loopback, set TRUNKLINE_SERVE_PASSWORD.
    """
    from trunkline.logs import log_to_stderr
    from trunkline.serving.address import Address, is_loopback

    with listening.needs_extra("serve"):
        from trunkline.dashboard import Dashboard, server
        from trunkline.dashboard.passwords import RandomPassword

    password = os.environ.get(PASSWORD) or None
    if allow_host and not password:
        raise CommandError(f"--allow-host needs a password. Set {PASSWORD}.")
    if not (password or is_loopback(host)):
        raise CommandError(f"Other machines can reach {host}, so set {PASSWORD} first.")
    address = Address(host, port, certificate, plain_http)
    with connect(dsn) as client:
        client.list_queues()  # a wrong DSN or a missing schema fails now
    random = RandomPassword()
    dashboard = Dashboard(
        resolve_dsn(dsn),
        password=password or random,
        allowed_hosts=[host, *(allow_host or [])],
        read_only=read_only,
    )

    def announce(url: str) -> None:
        typer.echo(f"Serving {url}/" if password else f"Serving {random.link(url)}")

    log_to_stderr()
    with suppress(KeyboardInterrupt):  # being told to stop is how this command ends
        server.serve(dashboard, address, announce)
