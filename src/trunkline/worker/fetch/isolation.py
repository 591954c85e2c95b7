"""Running alone a message that may be killing its process, so that it takes no other with it."""

from time import monotonic
from typing import Protocol

from trunkline.client import calls
from trunkline.worker.run.outcomes import logger

_LAST_ATTEMPT = "attempt >= (select max_attempts from trunkline.list_queues($1))"
# One crash leaves a lapse on every message in the process, so one lapse proves little.
_SUSPECT = f"lapses > 1 or lapses = 1 and {_LAST_ATTEMPT}"
# Nothing warns of a first crash, so a last attempt that runs in company must outlive one. A queue
# with a single attempt has asked that nothing run twice.
_RECEIPT = (
    f"case when attempt > 1 and lapses = 0 and {_LAST_ATTEMPT}"
    " then receipt * trunkline.excuse($1, id, receipt)::integer else receipt end"
)
SPARED = 0
# A suspect is released in the transaction that received it, and comes with SPARED for a receipt.
# Releasing it in a later call would let a crash in between spend its last attempt.
SPARING = calls.DELIVERY.replace(
    " receipt,",
    f" case when {_SUSPECT} then {SPARED} * trunkline.release($1, id, receipt)::integer"
    f" else {_RECEIPT} end,",
    1,
)
# A suspect is kept, and a last column says that it is one.
KEEPING = calls.DELIVERY.replace(" from ", f", {_SUSPECT} from ", 1).replace(
    " receipt,", f" {_RECEIPT},", 1
)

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

    def select_for(self, member: Member) -> str | None:
        """How a member may fetch one message while there is an owner, or None if it may not."""
        if member is not self.owner:
            return None
        if all(each.idle for each in self.members):
            return KEEPING
        # Another process may take the suspect while this one waits for a long handler.
        return SPARING if monotonic() >= self._probe_at else None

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
