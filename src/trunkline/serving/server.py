"""uvicorn, with bounds on what a client can make it hold, and for how long."""

import asyncio
import signal
import socket
from collections.abc import Callable
from time import monotonic
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from trunkline.errors import InvalidArgument
from trunkline.serving.address import Address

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

    def data_received(self, data: bytes | memoryview) -> None:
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


class Server(uvicorn.Server):
    """Serves until SIGINT or SIGTERM, and then raises KeyboardInterrupt."""

    def __init__(
        self,
        app: Any,
        address: Address,
        client_timeout: float,
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        config = uvicorn.Config(
            app,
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
            ssl_certfile=address.certificate,
        )
        try:
            config.load()
        except OSError as error:
            raise InvalidArgument(
                f"{address.certificate} must be a PEM file with a private key and its "
                f"certificates: {error}"
            ) from None
        super().__init__(config)
        self._client_timeout, self._on_stop = client_timeout, on_stop
        # uvicorn raises the signal again once it has stopped, and the caller is still to tidy up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # a sweep each second costs less than a timer for each request
            since = monotonic() - self._client_timeout
            for connection in list(self.server_state.connections):
                assert isinstance(connection, _BoundedProtocol)
                connection.cut_if_slow(since)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)
