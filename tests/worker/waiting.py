"""What worker tests wait for."""

import asyncio

from tests.support import wait_for

LEASE = 0.8
"""Short enough to outlast in a test, and long enough to renew on a loaded machine."""


async def until(condition):
    """For a handler, of either kind."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def wait_until_empty(client, queue="q"):
    wait_for(lambda: not client.peek(queue, max_messages=1))


def live(client):
    return [(message.id, message.state, message.attempt) for message in client.peek("q")]
