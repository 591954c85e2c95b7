"""Letting concurrent requests share a statement."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, NamedTuple, TypeVar

from trunkline.sqs.protocol.errors import SqsError

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_MOST_COMBINED = 160  # messages
_PATIENCE = 0.05  # seconds that a statement may hold up the next of its kind


class _Passenger(NamedTuple):
    request: Any
    messages: int
    reply: asyncio.Future[Any]


class Refusal(SqsError):
    """The database objected to a value, which may be one request's among several."""


class Combiner:
    def __init__(self, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]) -> None:
        self._spawn = spawn
        self._lines: dict[Hashable, deque[_Passenger]] = {}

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
            self._spawn(self._serve(run, kind))
        self._lines[run, kind].append(_Passenger(request, messages, reply))
        return reply

    async def _serve(self, run: Any, kind: Hashable) -> None:
        line = self._lines[run, kind]
        while line:
            group, messages = [], 0
            while line and messages < _MOST_COMBINED:
                group.append(line.popleft())
                messages += group[-1].messages
            await asyncio.wait([self._spawn(self._answer(run, kind, group))], timeout=_PATIENCE)
        del self._lines[run, kind]

    async def _answer(self, run: Any, kind: Hashable, group: list[_Passenger]) -> None:
        try:
            replies = await run(kind, [passenger.request for passenger in group])
        except Exception as error:
            for passenger in group:
                if isinstance(error, Refusal) and len(group) > 1:
                    await self._answer(run, kind, [passenger])
                elif not passenger.reply.done():
                    passenger.reply.set_exception(error)
        else:
            for passenger, reply in zip(group, replies, strict=True):
                if not passenger.reply.done():
                    passenger.reply.set_result(reply)
