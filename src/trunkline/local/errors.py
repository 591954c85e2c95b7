"""What goes wrong with a local server."""

from trunkline.errors import TrunklineError


class LocalPostgresError(TrunklineError):
    """The local PostgreSQL could not be found, installed or started."""
