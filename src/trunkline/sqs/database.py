"""Calls of `trunkline.sqs()` under a role, and the tasks that make them."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import msgspec
import psycopg

from trunkline import errors
from trunkline.client.drivers import Statement
from trunkline.sqs.combining import Combiner, Refusal
from trunkline.sqs.protocol.errors import SqsError, no_such_queue
from trunkline.worker.connections import AsyncConnections
from trunkline.worker.deadlines import Deadlines

Role = str | None  # None is the role of the server's own connections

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
_CUT_SHORT = Statement(_AS_ROLE.format("trunkline.cut_short($2::text)"), ("text", "text"))
_ROLE = Statement(_AS_ROLE.format("current_user"), ("text",))

_TIMEOUT = 60  # seconds until a silent connection is cut
_BAD_INPUT = (errors.InvalidArgument, errors.InvalidBody, errors.BodyTooLarge)


class Database:
    def __init__(self, dsn: str, connections: int, listen_dsn: str | None = None) -> None:
        deadlines = Deadlines()
        self.driver = AsyncConnections(dsn, deadlines, _TIMEOUT, connections)
        self.direct = AsyncConnections(listen_dsn, deadlines, _TIMEOUT) if listen_dsn else None
        self.combine = Combiner(self.spawn).combine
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
            raise no_such_queue() from None
        except errors.PermissionDenied as error:
            raise SqsError("AccessDenied", str(error)) from None
        except _BAD_INPUT as error:
            raise Refusal("InvalidParameterValue", str(error)) from None
        except psycopg.Error as error:
            if error.sqlstate != "TLSQS":
                raise
            diag = error.diag
            raise SqsError(diag.message_hint or "", diag.message_primary or "") from None
        return msgspec.json.decode(result or "null", type=reply)

    async def cut_short(self, role: Role, queue: str) -> bool:
        """Whether the last receive ran out of budget."""
        try:
            return await self.driver.run(_CUT_SHORT, [role, queue]) == [("true",)]
        except (errors.QueueNotFound, errors.PermissionDenied):  # since that receive
            return False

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

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.driver.close()
        if self.direct:
            await self.direct.close()
        self.driver.deadlines.close()
