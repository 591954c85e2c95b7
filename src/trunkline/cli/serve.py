"""`trunkline serve`: the dashboard and its metrics."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from trunkline.cli.common import CommandError, Dsn, resolve_dsn

if TYPE_CHECKING:
    from socket import socket

PASSWORD = "TRUNKLINE_SERVE_PASSWORD"


def serve(
    dsn: Dsn = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help=f"Where to listen. Off loopback, set {PASSWORD}."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8750,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name to answer to. May be repeated."),
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Refuse to pause, resume and redrive.")
    ] = False,
) -> None:
    """Serve the dashboard, and /metrics for Prometheus."""
    import asyncio
    import signal

    from trunkline import Client
    from trunkline.cli.logs import log_to_stderr

    try:
        import uvicorn

        from trunkline.dashboard import Dashboard
        from trunkline.dashboard.guard import is_direct
    except ModuleNotFoundError as error:
        raise CommandError(f"serve needs {error.name}. Install trunkline[serve].") from None

    source = resolve_dsn(dsn)
    password = os.environ.get(PASSWORD) or None
    if allow_host and not password:
        raise CommandError(f"--allow-host needs a password. Set {PASSWORD}.")
    with _listen(host, port, loopback_only=not password) as listener:
        with Client(source) as client:
            client.list_queues()  # a wrong DSN or a missing schema fails now
        dashboard = Dashboard(
            source,
            password=password,
            authorize=None if password else is_direct,
            allowed_hosts=[host, *(allow_host or [])],
            read_only=read_only,
        )
        config = uvicorn.Config(
            dashboard,
            log_config=None,
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )

        async def run() -> None:
            try:
                await uvicorn.Server(config).serve([listener])
            finally:
                await dashboard.close()

        log_to_stderr()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        address, port = listener.getsockname()[:2]
        with suppress(KeyboardInterrupt):  # being told to stop is how this command ends
            typer.echo(f"Serving http://{f'[{address}]' if ':' in address else address}:{port}/")
            asyncio.run(run())


def _listen(host: str, port: int, loopback_only: bool) -> "socket":
    import socket
    from ipaddress import ip_address

    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if loopback_only and not ip_address(address[0]).is_loopback:
            raise CommandError(f"Other machines can reach {host}, so set {PASSWORD} first.")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise CommandError(f"Cannot listen on {host!r}, port {port}: {error}") from None
    # Without it, a response on a kept connection waits 40 ms for the client's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
