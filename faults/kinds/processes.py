"""Signals to producers and workers."""

import signal
import time
from contextlib import suppress

from faults.crew import Member
from faults.patience import wait_for
from faults.scene import Fault, Scene
from faults.workload import LEASE, STREAMS
from trunkline import Client


def _catch(scene: Scene, role: str) -> Member:
    """Freeze a process. One that receives is caught holding a lease, unless it stays idle."""
    member = scene.rng.choice(scene.crew.playing(role))
    with Client(scene.dsn) as client:

        def caught() -> bool:
            member.process.send_signal(signal.SIGCONT)
            time.sleep(0.01)
            member.process.send_signal(signal.SIGSTOP)
            return role == "producer" or _holds_a_lease(client, member)

        with suppress(TimeoutError):
            wait_for("a lease", caught, 5)
    return member


def _holds_a_lease(client: Client, member: Member) -> bool:
    holders = (
        client.explain(stream.name, message.id).consumer or ""
        for stream in STREAMS
        for message in client.peek(stream.name, max_messages=3)
        if message.state == "leased"
    )
    return any(holder.endswith(f":{member.process.pid}") for holder in holders)


def _kill(scene: Scene, role: str) -> None:
    scene.crew.replace(_catch(scene, role))


def _freeze(scene: Scene, role: str) -> None:
    """Often for longer than a lease."""
    process = _catch(scene, role).process
    try:
        scene.hold(LEASE if role == "producer" else 2 * LEASE)
    finally:
        process.send_signal(signal.SIGCONT)


FAULTS: dict[str, Fault] = {
    "kill-worker": lambda scene: _kill(scene, "worker"),
    "kill-producer": lambda scene: _kill(scene, "producer"),
    "kill-consumer": lambda scene: _kill(scene, "consumer"),
    "freeze-worker": lambda scene: _freeze(scene, "worker"),
    "freeze-producer": lambda scene: _freeze(scene, "producer"),
}
