"""The two kinds of password. `check` answers a request itself, or lets it pass with None."""

import base64
import hmac
import secrets

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from trunkline.dashboard.guesses import Guesses


class ChosenPassword:
    """One that a person chose, and that might so be guessed."""

    def __init__(self, password: str) -> None:
        self._password = password.encode()
        self._guesses = Guesses()

    def check(self, request: Request) -> Response | None:
        """Past the limit even the right one is refused, or the answer would tell a guesser."""
        host = request.client.host if request.client else ""
        if seconds := self._guesses.wait(host):
            text = f"There were too many wrong passwords. Try again in {seconds} s."
            return PlainTextResponse(text, 429, {"Retry-After": str(seconds)})
        offered = _offered(request.headers)
        if hmac.compare_digest(offered, self._password):
            return None
        if offered:
            self._guesses.note_wrong(host, offered)
        challenge = {"WWW-Authenticate": 'Basic realm="Trunkline", charset="UTF-8"'}
        return PlainTextResponse("The password is missing or wrong.", 401, challenge)


class RandomPassword:
    """One that lasts as long as a server on loopback, and comes with a link that signs in.

    Guesses have no limit. They are hopeless, and every user of the machine has the same address,
    so a limit would only let one lock out another.
    """

    def __init__(self) -> None:
        self._password = secrets.token_hex(24)
        self._session = secrets.token_hex(24)

    def link(self, url: str) -> str:
        return f"{url}/?password={self._password}"

    def check(self, request: Request) -> Response | None:
        if "password" in request.query_params:
            return self._sign_in(request)
        if (
            (request.scope["path"] == "/metrics" and _is_direct(request))
            or _equal(request.cookies.get(_cookie_name(request), ""), self._session)
            or hmac.compare_digest(_offered(request.headers), self._password.encode())
        ):
            return None
        # With a Basic challenge, a browser would ask for the password and hide this text.
        challenge = {"WWW-Authenticate": 'Bearer realm="Trunkline"'}
        text = "To sign in, open the link that `trunkline serve` printed when it last started."
        return PlainTextResponse(text, 401, challenge)

    def _sign_in(self, request: Request) -> Response:
        """A redirect, so that no page has the password in its address or sends it as Referer."""
        response = RedirectResponse("/", 303)
        if _equal(request.query_params["password"], self._password):
            # Lax, because the link may be opened from another site, such as a web terminal.
            secure = request.scope["scheme"] == "https"
            response.set_cookie(
                _cookie_name(request), self._session, secure=secure, httponly=True, samesite="lax"
            )
        return response


def _equal(offered: str, secret: str) -> bool:
    return offered.isascii() and hmac.compare_digest(offered, secret)


def _cookie_name(request: Request) -> str:
    """A browser shares a host's cookies among its ports, and two dashboards may run at once."""
    port = request.headers["host"].rpartition(":")[2]
    return f"trunkline-{port}" if port.isdigit() else "trunkline"


def _is_direct(request: Request) -> bool:
    """False if a proxy says that it passed the request on, perhaps from another machine."""
    return not any(
        name in request.headers for name in ("forwarded", "x-forwarded-for", "x-real-ip")
    )


def _offered(headers: Headers) -> bytes:
    """A bearer token, or the password of any user name."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
