"""Running the endpoint: its socket, its background work, and stopping."""

import asyncio
import resource
import signal
import socket
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from trunkline.errors import InvalidArgument, PermissionDenied
from trunkline.sqs.app import App, is_loopback, logger
from trunkline.sqs.database import Database, Role
from trunkline.sqs.keys import Key
from trunkline.worker.recovery import Backoff

_LONGEST_HEAD = 64 * 1024


class _BoundedProtocol(HttpToolsProtocol):
    """uvicorn would buffer a request's head however long it was, and wait for it for ever."""

    _unparsed = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._answered_at = monotonic()
        super().connection_made(transport)

    def on_response_complete(self) -> None:
        self._answered_at = monotonic()
        super().on_response_complete()

    def cut_if_slow(self, since: float) -> None:
        """Hang up if it has been the client's turn, to read or to send, since that time."""
        answering = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        if self._answered_at < since and (self.flow.write_paused or not answering):
            self.transport.abort()  # close() would wait for the client to read

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > _LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        super().on_message_complete()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, client_timeout: float) -> None:
        super().__init__(config)
        self._client_timeout = client_timeout

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # a sweep each second costs less than a timer for each request
            since = monotonic() - self._client_timeout
            for connection in list(self.server_state.connections):
                assert isinstance(connection, _BoundedProtocol)
                connection.cut_if_slow(since)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert isinstance(self.config.app, App)
        self.config.app.waiting.close()
        await super().shutdown(sockets)


async def _upkeep(database: Database, roles: Collection[Role]) -> bool:
    """Do a round as the first role that may, and return whether more is left."""
    for role in roles:
        with suppress(PermissionDenied):
            return await database.upkeep(role)
    return False


async def _keep_up(database: Database, roles: Collection[Role]) -> None:
    """Step the move tasks and do the engine's upkeep. Servers side by side share that work."""
    backoff = Backoff("do upkeep")
    while True:
        try:
            moving = await database.call(None, "step")
            if not (await _upkeep(database, roles) or moving):
                await asyncio.sleep(1)
            backoff.reset()
        except Exception as error:
            await backoff.pause(error)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidArgument(f"Cannot listen on {host}, port {port}: {error}") from None


async def _run(server: _Server, app: App, database: Database, roles: set[Role]) -> None:
    config = server.config
    try:
        for role in roles:
            await database.check_role(role)
        with _bind(config.host, config.port) as listener:
            listener.listen(config.backlog)
            database.spawn(app.waiting.listen())
            database.spawn(_keep_up(database, roles))
            host = f"[{config.host}]" if ":" in config.host else config.host
            scheme = "https" if config.is_ssl else "http"
            logger.info("Serving SQS at %s://%s:%d", scheme, host, listener.getsockname()[1])
            await server.serve([listener])
    finally:
        await database.close()


def serve(
    dsn: str,
    keys: Mapping[str, Key] | None,
    *,
    listen_dsn: str | None,
    host: str,
    port: int,
    region: str,
    connections: int,
    certificate: Path | None,
    client_timeout: float,
) -> None:
    """Serve until SIGINT or SIGTERM. With no keys, whoever can connect has the DSN's rights."""
    if keys is None and not is_loopback(host):
        raise InvalidArgument(f"--no-auth works on loopback only, and {host!r} is not loopback.")
    database = Database(dsn, connections - 1, listen_dsn)  # the last one listens
    app = App(database, keys, region)
    config = uvicorn.Config(
        app,
        host=host,
        port=port,
        http=_BoundedProtocol,
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than SDKs and load balancers keep an idle connection
        timeout_graceful_shutdown=10,
        ssl_certfile=certificate,
    )
    try:
        config.load()
    except OSError as error:
        raise InvalidArgument(f"Cannot use the certificate in {certificate}: {error}") from None
    roles: set[Role] = {key.role for key in keys.values()} if keys else {None}
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each long poll holds a socket
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    # uvicorn raises the signal again once it has stopped, and the connections are still to close.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    uvloop.run(_run(_Server(config, client_timeout), app, database, roles))
