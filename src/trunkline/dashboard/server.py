"""Running the dashboard by itself."""

import asyncio
from collections.abc import Callable

from trunkline.dashboard.app import Dashboard
from trunkline.serving.address import Address
from trunkline.serving.server import Server

_CLIENT_TIMEOUT = 120  # seconds


def serve(dashboard: Dashboard, address: Address, announce: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `announce` gets the URL, once it can be reached."""
    server = Server(dashboard, address, _CLIENT_TIMEOUT)

    async def run() -> None:
        try:
            with address.listen() as listener:
                announce(address.url(listener))
                await server.serve([listener])
        finally:
            await dashboard.close()

    asyncio.run(run())
