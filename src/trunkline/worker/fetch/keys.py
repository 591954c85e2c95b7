"""Keeping a key's runs apart in this process, even when one of them has lost its lease.

Once a message is cancelled or its lease lapses, the database gives out the key's next message. A
handler in a thread may still be busy with the first.
"""

from collections.abc import Iterable
from typing import Any

from trunkline.models import Message


class Keys:
    def __init__(self) -> None:
        self.newest: dict[str, Message[Any]] = {}  # of each key's unfinished messages
        self._behind: dict[Message[Any], Message[Any]] = {}  # who waits for each

    def admit(self, messages: list[Message[Any]]) -> list[Message[Any]]:
        """Returns those that may start, and keeps the rest."""
        free = []
        for message in messages:
            if (key := message.key) is not None:
                ahead, self.newest[key] = self.newest.get(key), message
                if ahead is not None and not (ahead._acked or ahead._maybe_acked):
                    self._behind[ahead] = message
                    continue
            free.append(message)
        return free

    def finish(self, messages: Iterable[Message[Any]]) -> list[Message[Any]]:
        """Returns those that waited for these."""
        freed = []
        for message in messages:
            if (key := message.key) is not None:
                if self.newest.get(key) is message:
                    del self.newest[key]
                elif (waiting := self._behind.pop(message, None)) is not None:
                    freed.append(waiting)
        return freed

    def give_up(self) -> list[Message[Any]]:
        """Returns all that wait. Those that they waited for still hold their keys."""
        waiting = list(self._behind.values())
        for ahead in self._behind.keys() - waiting:
            assert ahead.key is not None
            self.newest[ahead.key] = ahead
        self._behind.clear()
        return waiting
