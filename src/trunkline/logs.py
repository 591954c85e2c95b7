"""Logging in which users' text cannot drive the terminal or forge a line."""

import logging

from trunkline.humanize import printable


def _harmless(text: str) -> str:
    """Escapes control characters. Only the first line starts at the margin."""
    return "\n    ".join(map(printable, text.split("\n")))


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.exc_info:  # `escape_traceback` may have indented it already
            record = logging.makeLogRecord(record.__dict__ | {"exc_text": None})
        return _harmless(super().format(record))


def escape_traceback(record: logging.LogRecord) -> bool:
    """A filter for a logger whose handlers are not ours. Their formatters print `exc_text`."""
    if record.exc_info:
        record.exc_text = _harmless(logging.Formatter().formatException(record.exc_info))
    return True


def stderr_handler() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    return handler


def log_to_stderr() -> None:
    """Show INFO and above, unless the program has set up logging for itself."""
    logging.basicConfig(level=logging.INFO, handlers=[stderr_handler()])
