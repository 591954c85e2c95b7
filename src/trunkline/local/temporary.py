"""A server that is thrown away."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trunkline.local import account
from trunkline.local.server import LocalPostgres
from trunkline.local.signals import unwind_on_termination


@contextmanager
def temporary_postgres(
    settings: Mapping[str, str] | None = None, version: int | None = None
) -> Iterator[LocalPostgres]:
    """Yield a started server, and remove it with its data afterwards, also on Ctrl-C or SIGTERM."""
    # Root's TMPDIR is often private, and so closed to `nobody`.
    parent = None if account.can_enter(Path(tempfile.gettempdir())) else "/tmp"
    with (
        unwind_on_termination(),
        tempfile.TemporaryDirectory(prefix="trunkline-", dir=parent) as data_dir,
    ):
        server = LocalPostgres(data_dir, settings=settings, version=version)
        try:
            server.start()
            yield server
        finally:
            server.stop("immediate")  # nothing is kept, so nothing needs a checkpoint
