"""`trunkline serve`, in a process of its own."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit


@contextmanager
def serving(dsn: str) -> Iterator[Callable[..., bytes]]:
    """Yield a function that fetches a path, by GET or by the method given. It follows nothing."""
    command = [sys.executable, "-m", "trunkline", "serve", "--dsn", dsn, "--port", "0"]

    def fetch(path: str, method: str = "GET") -> bytes:
        with closing(HTTPConnection(address)) as connection:
            connection.request(method, f"/{path}", headers=headers)
            response = connection.getresponse()
            if response.status >= 400:
                raise RuntimeError(f"/{path} answered {response.status}")
            return response.read()

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            link = urlsplit(server.stdout.readline().split()[-1])
            address, password = link.netloc, link.query.removeprefix("password=")
            headers = {"Origin": f"http://{address}", "Authorization": f"Bearer {password}"}
            yield fetch
        finally:
            server.terminate()
