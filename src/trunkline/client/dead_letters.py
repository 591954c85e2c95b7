"""Listing, redriving and deleting dead letters."""

from collections.abc import Iterable

from trunkline import records
from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import AnyQueue, name_of
from trunkline.client.drivers import Statement, columns_of

_REDRIVE_CAUSE = Statement("select trunkline.redrive_cause($1::text, $2::text)", ("text", "text"))
# Given the text too, dead_letters would search on from each id that is no match.
_BY_ID = Statement(
    calls.select_record(records.DeadLetter).format(
        "unnest($1::bigint[]) u (wanted), trunkline.dead_letters($2::text, wanted - 1, 1) "
        "where id = wanted and trunkline._mentions(errors, $3::text) order by id"
    ),
    ("bigint[]", "text", "text"),
    columns_of(records.DeadLetter),
)


class AsyncDeadLetters(AsyncBase):
    async def dead_letters(
        self,
        queue: AnyQueue,
        *,
        after_id: int = 0,
        max_messages: int = 100,
        error_contains: str | None = None,
    ) -> list[records.DeadLetter]:
        """A page of dead letters, by id."""
        return await self._records(
            records.DeadLetter,
            "dead_letters",
            queue=name_of(queue),
            after_id=after_id,
            max_messages=max_messages,
            error_contains=error_contains,
        )

    async def redrive(
        self,
        queue: AnyQueue,
        ids: Iterable[int] | None = None,
        *,
        error_contains: str | None = None,
    ) -> int:
        """Put dead letters back in their queue, by default all, and return how many."""
        name = name_of(queue)
        return int(await self._value("redrive", queue=name, ids=ids, error_contains=error_contains))

    async def purge_dead_letters(
        self,
        queue: AnyQueue,
        ids: Iterable[int] | None = None,
        *,
        error_contains: str | None = None,
    ) -> int:
        """Delete dead letters, by default all, and return how many."""
        chosen = {"queue": name_of(queue), "ids": ids, "error_contains": error_contains}
        return int(await self._value("purge_dead_letters", calls.VALUE, **chosen))

    async def dead_letter_causes(self, queue: AnyQueue) -> list[records.DeadLetterCause]:
        return await self._records(
            records.DeadLetterCause, "dead_letter_causes", queue=name_of(queue)
        )

    async def redrive_cause(self, queue: AnyQueue, cause: str) -> int:
        """Put back the dead letters with that cause, and return how many."""
        return int((await self._driver.run(_REDRIVE_CAUSE, [name_of(queue), cause]))[0][0])

    async def dead_letters_by_id(
        self, queue: AnyQueue, ids: Iterable[int], *, error_contains: str | None = None
    ) -> list[records.DeadLetter]:
        """The dead letters that `redrive` and `purge_dead_letters` would choose."""
        wanted = sorted({id for id in ids if id > 0})
        rows = await self._driver.run(_BY_ID, [wanted, name_of(queue), error_contains])
        return calls.read_records(records.DeadLetter, rows)
