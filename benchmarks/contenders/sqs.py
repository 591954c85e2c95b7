"""Servers of the SQS API, each in a process of its own on loopback."""

import os
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import psycopg

from benchmarks.signed_http import HOST, KEY, SECRET


class SqsServer(ABC):
    package: ClassVar[str]
    messages: ClassVar[dict[int, int]]  # by batch size: how many take it about a second
    concurrent: ClassVar = True

    def __init__(self, dsn: str) -> None:
        self.dsn = dsn

    def version(self) -> str:
        return f"{self.package} {version(self.package)}"

    async def install(self) -> None:  # noqa: B027
        """The servers that keep messages in memory need nothing."""

    @abstractmethod
    def launch(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """Python's arguments, and what to add to the environment."""

    @contextmanager
    def serving(self) -> Iterator[int]:
        """Yield the port."""
        with socket.create_server((HOST, 0)) as free:
            port = free.getsockname()[1]
        with TemporaryDirectory() as scratch:
            arguments, settings = self.launch(port, Path(scratch))
            inherited = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
            with subprocess.Popen(
                [sys.executable, *arguments],
                env=inherited | {"AWS_EC2_METADATA_DISABLED": "true"} | settings,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as process:
                try:
                    _await_port(process, port)
                    yield port
                finally:
                    process.kill()


def _await_port(process: subprocess.Popen, port: int) -> None:
    while process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.02)
    raise RuntimeError(f"the server exited with code {process.returncode}")


class Trunkline(SqsServer):
    """On its defaults, checking every signature."""

    package = "Trunkline"
    messages: ClassVar = {1: 6_000, 10: 20_000}

    async def install(self) -> None:
        from trunkline import schema

        schema.install(self.dsn)

    def launch(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        with psycopg.connect(self.dsn) as conn:
            role = conn.info.user
        keys = scratch / "keys.toml"
        keys.write_text(f'[{KEY}]\nsecret = "{SECRET}"\nrole = "{role}"\n')
        arguments = ["sqs", "--host", HOST, "--port", str(port), "--keys", str(keys)]
        return ["-m", "trunkline", *arguments], {"TRUNKLINE_DSN": self.dsn}


class Moto(SqsServer):
    """Its cost grows with the backlog, so a small one is its best case."""

    package = "moto"
    messages: ClassVar = {1: 96, 10: 320}
    concurrent: ClassVar = False  # its threads can hand one message to two clients

    def launch(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        return ["-m", "moto.server", "--host", HOST, "--port", str(port)], {}


class MiniStack(SqsServer):
    """Its cost grows with the backlog too. Logging each request would slow it."""

    package = "ministack"
    messages: ClassVar = {1: 640, 10: 1_600}

    def launch(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        # By default it listens on every interface, on further ports, and removes Docker containers.
        return ["-c", "from ministack.app import main; main()"], {
            "BIND_HOST": HOST,
            "GATEWAY_PORT": str(port),
            "SERVICES": "sqs",
            "SFTP_ENABLED": "0",
            "IOT_MTLS_ENABLED": "0",
            "DOCKER_HOST": f"unix://{scratch}/none",
            "TMPDIR": str(scratch),
            "LOG_LEVEL": "ERROR",
        }


class SmallMiniStack(MiniStack):
    """A smaller backlog speeds its receives and deletes. Each row takes the faster of the two."""

    messages: ClassVar = {1: 192, 10: 640}
