"""What only the dashboard asks of the engine. Samples come in seconds, and long texts cut short."""

from datetime import datetime
from typing import Any, NamedTuple

from trunkline import AsyncClient
from trunkline.client.drivers import Columns, Statement, columns_of

LONGEST_TEXT = 50_000


class Server(NamedTuple):
    database: str
    standby: bool
    now: datetime


class Sample(NamedTuple):
    at: float
    ready: float
    waiting: float  # delayed or blocked
    leased: float
    oldest_age: float
    send_rate: float | None
    finish_rate: float | None
    estimated: bool


class WorkerRow(NamedTuple):
    name: str
    queues: list[str]
    concurrency: int
    started_at: datetime
    seen_at: datetime
    alive: bool


class Listed(NamedTuple):
    """A message in a list. `at` is when it was sent, or when it died."""

    id: int
    state: str
    attempt: int
    key: str | None
    at: datetime
    body: str | None
    error: str | None


class Contents(NamedTuple):
    key: str | None
    priority: int
    sent_at: datetime
    body: str | None
    headers: str | None


def _start_of(text: str, length: int) -> str:
    """At least `length` characters. SQL_ASCII counts bytes, and half a character cannot be sent."""
    size = 4 * length + 4
    whole = rf"regexp_replace(left({text}, {size}), E'[\\xc0-\\xff][\\x80-\\xbf]*$', '')"
    return (
        f"case when getdatabaseencoding() = 'SQL_ASCII' then case when length({text}) > {size} "
        f"then {whole} else {text} end else left({text}, {length}) end"
    )


_SERVER = Statement(
    "select current_database()::text, pg_is_in_recovery(), clock_timestamp()",
    (),
    columns_of(Server),
)
_HISTORY = Statement(
    "select u.name, date_part('epoch', at), ready, delayed + blocked, leased, "
    "coalesce(date_part('epoch', oldest_age), 0), send_rate, finish_rate, estimated "
    "from unnest($1::text[]) u (name), trunkline.history(u.name, $2::integer * interval '1 s')",
    ("text[]", "integer"),
    (str, *columns_of(Sample)),
)
_WORKERS = Statement(
    "select name, array_agg(queue_name order by queue_name), sum(concurrency), min(started_at), "
    "max(seen_at), bool_or(alive) from trunkline.list_workers($1::text) "
    "group by name order by bool_or(alive) desc, name",
    ("text",),
    columns_of(WorkerRow),
)
_PAGE = "($1::text, $2::bigint, $3::integer)", ("text", "bigint", "integer")
_PREVIEW = ", ".join(_start_of(text, 160) for text in ("body::text", "errors -> -1 ->> 'error'"))
_LISTS = {
    "live": f"select id, state, attempt, key, sent_at, {_PREVIEW} from trunkline.peek",
    "dead": f"select id, reason, attempt, key, died_at, {_PREVIEW} from trunkline.dead_letters",
}
_CONTENTS = (
    f"select id, key, priority, sent_at, {_start_of('body::text', LONGEST_TEXT + 1)}, "
    f"{_start_of('headers::text', LONGEST_TEXT + 1)} from trunkline."
)


class Database(AsyncClient):
    async def _run(self, statement: Statement, *values: Any) -> list[Any]:
        return await self._driver.run(statement, values)

    async def _page(self, select: str, columns: Columns, *page: str | int) -> list[Any]:
        return await self._run(Statement(select + _PAGE[0], _PAGE[1], columns), *page)

    async def server(self) -> Server:
        return Server(*(await self._run(_SERVER))[0])

    async def samples(self, queues: list[str], span: int) -> dict[str, list[Sample]]:
        found: dict[str, list[Sample]] = {queue: [] for queue in queues}
        for queue, *sample in await self._run(_HISTORY, queues, span):
            found[queue].append(Sample(*sample))
        return found

    async def workers(self, queue: str | None = None) -> list[WorkerRow]:
        return [WorkerRow(*row) for row in await self._run(_WORKERS, queue)]

    async def listed(self, kind: str, queue: str, after_id: int, size: int) -> list[Listed]:
        """A page of large messages is short, so only an empty one is the last."""
        found: list[Listed] = []
        while (left := size - len(found)) and (
            rows := await self._page(_LISTS[kind], columns_of(Listed), queue, after_id, left)
        ):
            found += map(Listed._make, rows)
            after_id = found[-1].id
        return found

    async def contents(self, queue: str, id: int, state: str) -> Contents | None:
        """None if the message has left that state meanwhile."""
        function = {"dead": "dead_letters", "archived": "archived"}.get(state, "peek")
        rows = await self._page(
            _CONTENTS + function, (int, *columns_of(Contents)), queue, id - 1, 1
        )
        return next((Contents(*rest) for found, *rest in rows if found == id), None)
