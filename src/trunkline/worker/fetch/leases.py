"""Renewing leases, in a thread so that it goes on while a handler blocks the event loop."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import repeat
from time import monotonic
from typing import Any

from trunkline._sync.client.client import Client
from trunkline._sync.worker.connections import Connections
from trunkline.codec import MAX_BATCH_MESSAGES
from trunkline.models import Message
from trunkline.worker.deadlines import Deadlines
from trunkline.worker.recovery import TRANSIENT
from trunkline.worker.run.outcomes import logger

OnLost = Callable[[list[Message[Any]]], None]

_SHORTEST_PAUSE = 0.01


@dataclass(eq=False)
class _Batch:
    """Messages that were leased together, and so are renewed together."""

    seconds: float
    renewed_at: float
    renew_at: float
    on_lost: OnLost


class Leases:
    """Renews each held lease once a third of it has passed, which leaves time to try again."""

    def __init__(self, dsn: str, deadlines: Deadlines, timeout: float) -> None:
        self._timeout = timeout
        self._client = Client(dsn)
        self._client._driver = self._connections = Connections(dsn, deadlines, timeout)
        self._held: dict[Message[Any], _Batch] = {}
        # Each side writes its own set before it reads the other's, so one of them gives way.
        self.paused: set[Message[Any]] = set()  # by handlers, who must have no renewal under way
        self.renewing: set[Message[Any]] = set()
        self._wake_at = 0.0
        self._changed = threading.Event()
        self._stopped = False
        self._away = False
        threading.Thread(target=self._run, name="trunkline-leases", daemon=True).start()

    def hold(
        self, messages: list[Message[Any]], seconds: float, asked_at: float, on_lost: OnLost
    ) -> None:
        """Renew these until they are dropped. `on_lost` is called in the renewing thread."""
        batch = _Batch(seconds, asked_at, asked_at + seconds / 3, on_lost)
        self._held.update(zip(messages, repeat(batch)))
        if batch.renew_at < self._wake_at:
            self._changed.set()

    def drop(self, messages: Iterable[Message[Any]]) -> None:
        forget = self._held.pop
        for message in messages:
            forget(message, None)

    def stop(self) -> None:
        """What is still held will lapse, so a handler that outlives its worker is told."""
        self._stopped = True
        self._lose(list(self._held.copy()), on_lost=lambda _: None)
        self._changed.set()

    def _run(self) -> None:
        with self._client:
            while not self._stopped:
                self._changed.clear()
                self._wake_at = float("inf")  # a lease that is added during this round must be seen
                now = monotonic()
                held = self._held.copy()
                due: dict[tuple[OnLost, float], list[Message[Any]]] = defaultdict(list)
                for message, batch in held.items():
                    if batch.renew_at <= now:
                        due[batch.on_lost, batch.seconds].append(message)
                self._away = False
                for (on_lost, seconds), messages in due.items():
                    stale = self._renew(messages, seconds)
                    for batch in {held[message] for message in messages}:
                        batch.renew_at = now + seconds / (20 if stale is None else 3)
                        batch.renewed_at = batch.renewed_at if stale is None else now
                    if stale is None:  # past its end, a lease may be anyone's
                        ended = monotonic() - seconds
                        stale = [m for m in messages if held[m].renewed_at <= ended]
                    self._lose(stale, on_lost)
                self._wake_at = min((b.renew_at for b in set(held.values())), default=now + 1)
                self._changed.wait(max(self._wake_at - monotonic(), _SHORTEST_PAUSE))

    def _renew(self, messages: list[Message[Any]], seconds: float) -> list[Message[Any]] | None:
        """Returns those that the database refused to renew, or None if it did not answer."""
        if self._away:  # each queue would wait out the same silence
            return None
        self._connections.timeout = min(self._timeout, max(seconds / 3, 1))
        self.renewing = set(messages)
        paused = self.renewing & self.paused.copy()
        renewed = {message.id for message in paused}  # as for a row that is locked already
        wanted = [message for message in messages if message not in paused]
        try:
            for start in range(0, len(wanted), MAX_BATCH_MESSAGES):
                part = wanted[start : start + MAX_BATCH_MESSAGES]
                renewed.update(
                    self._client._settle_batch(
                        "extend_batch", part, lease=seconds, skip_locked=True
                    )
                )
        except Exception as error:
            self._away = isinstance(error, TRANSIENT)
            if not self._stopped:
                logger.warning("Could not renew leases: %r", error)
            return None
        finally:
            self.renewing = set()
        newest = {message.id: message for message in messages}  # it may have been received twice
        return [m for m in messages if m.id not in renewed or newest[m.id] is not m]

    def _lose(self, stale: list[Message[Any]], on_lost: OnLost) -> None:
        # A message that was settled meanwhile has a stale receipt too, but nothing is lost.
        lost = [m for m in stale if m in self._held and not (m._acked or m._maybe_acked)]
        self.drop(stale)
        for message in lost:
            message.lease_lost = True
        if lost and not self._stopped:
            on_lost(lost)
