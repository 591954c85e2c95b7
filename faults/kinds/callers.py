"""Callers that keep their transactions open while the rest go on.

Another fault may end such a transaction at any point, and the history allows for that.
"""

from contextlib import suppress
from functools import partial
from time import monotonic
from uuid import uuid4

import psycopg

from faults.patience import OUTAGE, wait_for
from faults.receiving import receive_uncommitted, settle
from faults.scene import Fault, Scene
from faults.sending import A_FEW, send_and_undo, transaction
from faults.workload import MANUAL
from trunkline import Client

# A transaction may receive its own sends before it rolls back, which the checker would report.
_ELSEWHERE = {stream: count for stream, count in A_FEW.items() if stream != MANUAL}


def long_snapshot(scene: Scene) -> None:
    with suppress(*OUTAGE), scene.connect() as connection:
        connection.execute("begin isolation level repeatable read; select 1")
        scene.hold(3)


def long_sender(scene: Scene) -> None:
    shipment = scene.shipment()
    with suppress(*OUTAGE), scene.connect() as connection, transaction(connection, shipment):
        shipment.send(Client(connection))
        scene.hold(3)


def _old_snapshot(isolation: str, scene: Scene) -> None:
    """Sends, receives and acks on a snapshot that others have long since passed."""
    shipment, began_at = scene.shipment(_ELSEWHERE), monotonic()
    with (
        suppress(*OUTAGE),
        scene.connect() as connection,
        transaction(connection, shipment, isolation),
    ):
        connection.execute("select 1")
        scene.hold(0.7)
        shipment.send(Client(connection))
        with suppress(psycopg.errors.SerializationFailure), connection.transaction():
            messages = receive_uncommitted(scene.history, connection, began_at)
            settle(scene.history, connection, messages)
        scene.hold(0.7)


def savepoints(scene: Scene) -> None:
    """Holds messages under a savepoint and lets go of them, between sends that are kept."""
    shipment, began_at = scene.shipment(_ELSEWHERE), monotonic()
    with suppress(*OUTAGE), scene.connect() as connection, transaction(connection, shipment):
        with connection.transaction():
            shipment.send(Client(connection))
        with connection.transaction(force_rollback=True):
            send_and_undo(connection, scene.shipment())
            messages = receive_uncommitted(scene.history, connection, began_at)
            settle(scene.history, connection, messages)
            scene.hold(0.7)
        scene.hold(0.7)


def prepared(scene: Scene) -> None:
    """Sends, receives and acks in a transaction that another connection ends."""
    shipment, began_at, name = scene.shipment(_ELSEWHERE), monotonic(), f"faults-{uuid4()}"
    verb = scene.rng.choice(["commit", "commit", "rollback"])
    if verb == "rollback":
        shipment.rolled_back()
    with suppress(*OUTAGE), scene.connect() as connection:
        connection.execute("begin; set local trunkline.notify = off")
        shipment.send(Client(connection))
        settle(scene.history, connection, receive_uncommitted(scene.history, connection, began_at))
        connection.execute(f"prepare transaction '{name}'")
    scene.hold()

    def end() -> bool:
        with suppress(psycopg.errors.UndefinedObject), scene.connect() as connection:
            connection.execute(f"{verb} prepared '{name}'")
            if verb == "commit":
                shipment.committed()
        return True

    wait_for("the end of a prepared transaction", end)


FAULTS: dict[str, Fault] = {
    "long-snapshot": long_snapshot,
    "long-sender": long_sender,
    "repeatable-read": partial(_old_snapshot, "repeatable read"),
    "serializable": partial(_old_snapshot, "serializable"),
    "savepoints": savepoints,
    "prepared": prepared,
}
