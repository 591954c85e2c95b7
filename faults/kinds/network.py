"""Faults between the crew and the server."""

import time
from random import Random

from faults.patience import wait_for
from faults.roles.worker import DATABASE_TIMEOUT
from faults.scene import Scene
from faults.site import Site

_COMMIT = b"COMMIT\0"
_READY_OUTSIDE_TRANSACTION = b"Z\0\0\0\x05I"


def lose_commit_replies(site: Site, scene: Scene) -> None:
    """The server commits, and the connection breaks before the client hears of it."""
    lost: list[bool] = []
    rng = Random(scene.rng.random())

    def swallows(reply: bytes) -> bool:
        # A statement outside a transaction commits too.
        odds = 0.5 if _COMMIT in reply else 0.1 * reply.endswith(_READY_OUTSIDE_TRANSACTION)
        if swallowed := rng.random() < odds:
            lost.append(_COMMIT in reply)
        return swallowed

    before, site.network.swallows = site.network.swallows, swallows
    try:
        scene.hold(1)
        wait_for("a commit", lambda: any(lost))
    finally:
        site.network.swallows = before


def silence(site: Site, scene: Scene) -> None:
    """Some connections, or all, carry nothing for about as long as a worker waits for an answer.

    Then each either delivers what it held, however late, or breaks, as when TCP gives up.
    """
    network, rng = site.network, scene.rng
    network.welcoming = partly = rng.random() < 0.5
    seconds, rng = DATABASE_TIMEOUT * rng.uniform(0.3, 1.4), Random(rng.random())
    for link in network.links.copy():
        if not partly or rng.random() < 0.5:
            link.flowing.clear()
    time.sleep(seconds)
    network.welcoming = True
    for link in network.links.copy():
        if not link.flowing.is_set() and rng.random() < 0.5:
            link.cut()
        link.flowing.set()
