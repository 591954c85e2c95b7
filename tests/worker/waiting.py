"""What worker tests wait for."""

import asyncio

from tests.support import wait_for

LEASE = 1.5
"""Short enough to outlast in a test. A renewal may be a second late, as on a loaded machine."""


async def until(condition):
    """For a handler, of either kind."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def wait_until_empty(client, queue="q"):
    wait_for(lambda: not client.peek(queue, max_messages=1))


def live(client):
    return [(message.id, message.state, message.attempt) for message in client.peek("q")]
