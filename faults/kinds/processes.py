"""Signals to producers and workers."""

import signal

from faults.scene import Fault, Scene
from faults.workload import LEASE


def _kill(scene: Scene, role: str) -> None:
    scene.crew.replace(scene.rng.choice(scene.crew.playing(role)))


def _freeze(scene: Scene, role: str) -> None:
    """Often for longer than a lease."""
    process = scene.rng.choice(scene.crew.playing(role)).process
    process.send_signal(signal.SIGSTOP)
    try:
        scene.hold(2 * LEASE if role != "producer" else LEASE)
    finally:
        process.send_signal(signal.SIGCONT)


FAULTS: dict[str, Fault] = {
    "kill-worker": lambda scene: _kill(scene, "worker"),
    "kill-producer": lambda scene: _kill(scene, "producer"),
    "kill-consumer": lambda scene: _kill(scene, "consumer"),
    "freeze-worker": lambda scene: _freeze(scene, "worker"),
    "freeze-producer": lambda scene: _freeze(scene, "producer"),
}
