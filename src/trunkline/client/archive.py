"""Reading the archive, and sending it again."""

from datetime import datetime

from trunkline import records
from trunkline.client.base import AsyncBase
from trunkline.client.calls import AnyQueue, name_of
from trunkline.errors import InvalidArgument


class AsyncArchive(AsyncBase):
    async def archived(
        self,
        queue: AnyQueue,
        *,
        after_id: int = 0,
        max_messages: int = 100,
        since: datetime | None = None,
        until: datetime | None = None,
        up_to_id: int | None = None,
    ) -> list[records.ArchivedMessage]:
        """A page of archived messages, by id. `since` and `until` bound the time of archiving."""
        page = {"after_id": after_id, "max_messages": max_messages, "since": since, "until": until}
        return await self._records(
            records.ArchivedMessage, "archived", queue=name_of(queue), up_to_id=up_to_id, **page
        )

    async def replay(
        self,
        queue: AnyQueue,
        target: AnyQueue | None = None,
        *,
        after_id: int = 0,
        up_to_id: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        batch: int = 1000,
    ) -> int:
        """Send a range of the archive again, `batch` messages to a call, and return how many."""
        if batch < 1:
            raise InvalidArgument(f"batch must be 1 or more, got {batch}")
        total, replayed = 0, batch
        while replayed:  # a short page is not the last, if its messages were large
            [(until, replayed, after_id)] = await self._typed_rows(
                (datetime, int, int),
                "replay",
                queue=name_of(queue),
                target=None if target is None else name_of(target),
                after_id=after_id,
                up_to_id=up_to_id,
                since=since,
                until=until,
                max_messages=batch,
            )
            total += replayed
        return total
