"""What the commands that serve HTTP share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.common import CommandError

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
Certificate = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Serve HTTPS, with this PEM file's key and chain."),
]
PlainHttp = Annotated[
    bool,
    typer.Option("--plain-http", help="Serve HTTP off loopback, since something else encrypts."),
]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise CommandError(
            f"This needs {error.name}, from an extra: pip install 'trunkline[{extra}]'"
        ) from None
