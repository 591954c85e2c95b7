"""Who may ask, under which host name, and from which site."""

from collections.abc import Awaitable, Callable, Iterable
from inspect import isawaitable
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from trunkline.dashboard.passwords import ChosenPassword, RandomPassword
from trunkline.errors import InvalidArgument
from trunkline.serving.address import host_name

Authorize = Callable[[Request], bool | Awaitable[bool]]

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's Origin would be null
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses what is not allowed, and puts the security headers on every response."""

    def __init__(
        self,
        app: ASGIApp,
        password: str | RandomPassword | None,
        authorize: Authorize | None,
        allowed_hosts: Iterable[str],
        read_only: bool,
    ) -> None:
        if password == "" or (password is None and authorize is None):
            raise InvalidArgument("A dashboard needs a password that is not empty, or authorize.")
        if isinstance(allowed_hosts, str):
            raise InvalidArgument("allowed_hosts must be a list of names, got a str")
        self._app = app
        self._password = ChosenPassword(password) if isinstance(password, str) else password
        self._authorize = authorize
        self._hosts = {"localhost", *(host.lower() for host in allowed_hosts)}
        self._read_only = read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http":
            app = await self._refusal(Request(scope)) or app
        elif scope["type"] == "websocket":
            app = WebSocketClose()
        await app(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        if not self._knows(headers.get("host", "")):
            return PlainTextResponse("This host name is not among the allowed hosts.", 400)
        if self._password and (answer := self._password.check(request)):
            return answer
        if self._authorize:
            verdict = self._authorize(request)
            if not (await verdict if isawaitable(verdict) else verdict):
                return PlainTextResponse("You may not see this dashboard.", 403)
        if request.method in ("GET", "HEAD"):
            return None
        if self._read_only:
            return PlainTextResponse("This dashboard is read-only.", 403)
        if not _is_same_origin(headers):
            return PlainTextResponse("A change must come from the dashboard's own pages.", 403)
        return None

    def _knows(self, host: str) -> bool:
        """Another site can point its own name at this server, but it cannot own an address."""
        name = host_name(host.lower()) or ""
        try:
            ip_address(name)
        except ValueError:
            return bool(name) and name in self._hosts
        return True


def _is_same_origin(headers: Headers) -> bool:
    """Either scheme will do, since a proxy may have ended TLS. Browsers then tell them apart."""
    host = headers["host"].lower()
    return (
        headers.get("origin", "").lower() in (f"http://{host}", f"https://{host}")
        and headers.get("sec-fetch-site", "same-origin") == "same-origin"
    )
