"""Running the endpoint: starting it, and its background work."""

import asyncio
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress

from trunkline.errors import PermissionDenied
from trunkline.serving.address import Address
from trunkline.serving.server import Server
from trunkline.sqs.app import App, logger
from trunkline.sqs.database import Database, Role
from trunkline.sqs.protocol.keys import Key
from trunkline.worker.recovery import Backoff


async def _upkeep(database: Database, roles: Collection[Role]) -> bool:
    """Do a round as the first role that may, and return whether more is left."""
    for role in roles:
        with suppress(PermissionDenied):
            return await database.upkeep(role)
    return False


async def _keep_up(database: Database, roles: Collection[Role]) -> None:
    """Step the move tasks and do the engine's upkeep. Servers side by side share that work."""
    backoff = Backoff("do upkeep")
    while True:
        try:
            moving = await database.call(None, "step")
            if not (await _upkeep(database, roles) or moving):
                await asyncio.sleep(1)
            backoff.reset()
        except Exception as error:
            await backoff.pause(error)


def serve(
    dsn: str,
    keys: Mapping[str, Key] | None,
    address: Address,
    *,
    listen_dsn: str | None,
    region: str,
    connections: int,
    client_timeout: float,
) -> None:
    """Serve until SIGINT or SIGTERM. With no keys, whoever can connect has the DSN's rights."""
    database = Database(dsn, connections - 1, listen_dsn)  # the last one listens
    app = App(database, keys, region)
    server = Server(app, address, client_timeout, on_stop=app.waiting.close)
    roles: set[Role] = {key.role for key in keys.values()} if keys else {None}

    async def run() -> None:
        try:
            for role in roles:
                await database.check_role(role)
            with address.listen() as listener:
                database.spawn(app.waiting.listen())
                database.spawn(_keep_up(database, roles))
                logger.info("Serving SQS at %s", address.url(listener))
                await server.serve([listener])
        finally:
            await database.close()

    with suppress(ImportError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each long poll holds a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    if sys.platform == "win32":  # psycopg cannot use the default loop there
        new_loop = asyncio.SelectorEventLoop
    else:
        from uvloop import new_event_loop as new_loop
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(run())
