"""Running alone a message that may be killing its process, so that it takes no other with it.

The database says which messages are suspects. See exchange_guarded.
"""

from time import monotonic
from typing import Protocol

from trunkline.worker.run.outcomes import logger

PROBE_EVERY = 1.0


class Member(Protocol):
    queue: str

    @property
    def idle(self) -> bool: ...

    def nudge(self) -> None: ...


class Isolation:
    """While a consumer owns it, no other fetches, and the owner fetches one message at a time."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self.owner: Member | None = None
        self._probe_at = 0.0

    def may_fetch(self, member: Member) -> bool:
        """Whether a member may fetch one message while there is an owner."""
        # Another process may take the suspect while this one waits for a long handler.
        return member is self.owner and (self.alone or monotonic() >= self._probe_at)

    @property
    def alone(self) -> bool:
        """Whether the process holds nothing that a crash would take with it."""
        return all(each.idle for each in self.members)

    def spared(self, member: Member) -> None:
        """The member has met a suspect, and released it."""
        if self.owner is None:
            logger.warning(
                "A message of %r was in a process that died, and may be the cause. "
                "Fetching pauses, so that it can run alone.",
                member.queue,
            )
            self.owner = member
        if self.owner is member:
            self._probe_at = monotonic() + PROBE_EVERY

    def kept(self) -> None:
        """The owner holds a suspect."""
        self._probe_at = float("inf")

    def end(self) -> None:
        self.owner, self._probe_at = None, 0.0
        for member in self.members:
            member.nudge()
