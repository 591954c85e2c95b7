"""Logging for the commands that keep running."""

import logging

from trunkline.humanize import printable


class _SafeFormatter(logging.Formatter):
    """Escapes control characters. Only a record's first line starts at the margin."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def stderr_handler() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    return handler


def log_to_stderr() -> None:
    """Show INFO and above, unless the program has set up logging for itself."""
    logging.basicConfig(level=logging.INFO, handlers=[stderr_handler()])
