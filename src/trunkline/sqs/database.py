"""Calls of `trunkline.sqs()` under a role, alone or combined with others of their kind."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, NamedTuple, TypeVar

import msgspec
import psycopg

from trunkline import errors
from trunkline.drivers import Statement
from trunkline.sqs.errors import SqsError
from trunkline.worker.connections_async import AsyncConnections
from trunkline.worker.deadlines import Deadlines

Role = str | None  # None is the role of the server's own connections
Request = TypeVar("Request")
Reply = TypeVar("Reply")

# Each statement is a transaction of its own, and the role ends with it, behind a pooler too.
_AS_ROLE = (
    "select case when set_config('role', coalesce($1::text, current_setting('role')), true) "
    "is not null then ({})::text end"
)
_CALL = Statement(
    _AS_ROLE.format("trunkline.sqs($2::text, $3::text, $4::jsonb, $5::json[])"),
    ("text", "text", "text", "jsonb", "json[]"),
)
_UPKEEP = Statement(_AS_ROLE.format("select bool_or(more) from trunkline.upkeep()"), ("text",))
_ROLE = Statement(_AS_ROLE.format("current_user"), ("text",))

_TIMEOUT = 60  # seconds until a silent connection is cut
_MOST_COMBINED = 160  # messages
_PATIENCE = 0.05  # seconds that a statement may hold up the next of its kind
_BAD_INPUT = (errors.InvalidArgument, errors.InvalidBody, errors.BodyTooLarge)


class _Passenger(NamedTuple):
    request: Any
    messages: int
    reply: asyncio.Future[Any]


class _Refusal(SqsError):
    """The database objected to a value, which may be one request's among several."""


class Database:
    def __init__(self, dsn: str, connections: int, listen_dsn: str | None = None) -> None:
        deadlines = Deadlines()
        self.driver = AsyncConnections(dsn, deadlines, _TIMEOUT, connections)
        self.direct = AsyncConnections(listen_dsn, deadlines, _TIMEOUT) if listen_dsn else None
        self._lines: dict[Hashable, deque[_Passenger]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def call(
        self,
        role: Role,
        action: str,
        queue: str = "",
        request: Any = None,
        bodies: list[bytes] | None = None,
        reply: Any = Any,
    ) -> Any:
        """Return the action's result, decoded as the type `reply`, once it has committed."""
        values = (role, action, queue, msgspec.json.encode(request).decode(), bodies or [])
        try:
            [(result,)] = await self.driver.run(_CALL, values)
        except errors.QueueNotFound:
            raise SqsError("QueueDoesNotExist", "The specified queue does not exist.") from None
        except errors.PermissionDenied as error:
            raise SqsError("AccessDenied", str(error)) from None
        except _BAD_INPUT as error:
            raise _Refusal("InvalidParameterValue", str(error)) from None
        except psycopg.Error as error:
            if error.sqlstate != "TLSQS":
                raise
            diag = error.diag
            raise SqsError(diag.message_hint or "", diag.message_primary or "") from None
        return msgspec.json.decode(result or "null", type=reply)

    async def check_role(self, role: Role) -> None:
        await self.driver.run(_ROLE, [role])

    async def upkeep(self, role: Role) -> bool:
        """Do a round, and return whether more is left."""
        return await self.driver.run(_UPKEEP, [role]) == [("true",)]

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def combine(
        self,
        run: Callable[[Any, list[Request]], Awaitable[list[Reply]]],
        kind: Hashable,
        request: Request,
        messages: int,
    ) -> asyncio.Future[Reply]:
        """Get this request's part of `run(kind, requests)`.

        Requests of one kind that arrive while a statement runs share the next one, and so its
        commit. A request that comes alone waits for nothing.
        """
        reply = asyncio.get_running_loop().create_future()
        if (run, kind) not in self._lines:
            self._lines[run, kind] = deque()
            self.spawn(self._serve(run, kind))
        self._lines[run, kind].append(_Passenger(request, messages, reply))
        return reply

    async def _serve(self, run: Any, kind: Hashable) -> None:
        line = self._lines[run, kind]
        while line:
            group, messages = [], 0
            while line and messages < _MOST_COMBINED:
                group.append(line.popleft())
                messages += group[-1].messages
            await asyncio.wait([self.spawn(self._answer(run, kind, group))], timeout=_PATIENCE)
        del self._lines[run, kind]

    async def _answer(self, run: Any, kind: Hashable, group: list[_Passenger]) -> None:
        try:
            replies = await run(kind, [passenger.request for passenger in group])
        except Exception as error:
            for passenger in group:
                if isinstance(error, _Refusal) and len(group) > 1:
                    await self._answer(run, kind, [passenger])
                elif not passenger.reply.done():
                    passenger.reply.set_exception(error)
        else:
            for passenger, reply in zip(group, replies, strict=True):
                if not passenger.reply.done():
                    passenger.reply.set_result(reply)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.driver.close()
        if self.direct:
            await self.direct.close()
        self.driver.deadlines.close()
