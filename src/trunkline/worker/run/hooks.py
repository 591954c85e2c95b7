"""A program's own code around the worker's: at start-up, at shut-down, and around each run."""

from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from inspect import isasyncgenfunction, isawaitable, isgeneratorfunction
from typing import Any

from trunkline import tracing
from trunkline.client import calls
from trunkline.errors import InvalidArgument
from trunkline.worker.registration import Handler, Registration

Hook = Callable[..., Any]


@dataclass
class Hooks:
    startup: list[Hook] = field(default_factory=list)
    shutdown: list[Hook] = field(default_factory=list)
    middleware: list[Hook] = field(default_factory=list)
    dead_letter: list[Hook] = field(default_factory=list)
    decorators: list[Callable[[Hook], Hook]] = field(default_factory=list)

    def decorated(self, function: Hook) -> Hook:
        for decorator in reversed(self.decorators):
            function = decorator(function)
        return function

    async def start(self, stack: AsyncExitStack) -> None:
        """Run the start-up hooks, and leave on `stack` what must run at shut-down."""
        for hook in self.startup:
            # No error is thrown into a generator, so its second half runs without a `finally`.
            if isasyncgenfunction(hook):
                awaited = asynccontextmanager(hook)()
                await self._call(awaited.__aenter__)
                stack.push_async_callback(self._call, awaited.__aexit__, None, None, None)
            elif isgeneratorfunction(hook):
                manager = contextmanager(hook)()
                await self._call(manager.__enter__)
                stack.push_async_callback(self._call, manager.__exit__, None, None, None)
            else:
                await self._call(hook)
        for hook in reversed(self.shutdown):
            stack.push_async_callback(self._call, hook)

    async def _call(self, hook: Hook, *arguments: object) -> None:
        if isawaitable(result := self.decorated(hook)(*arguments)):
            await result

    def wrap(self, registration: Registration) -> Registration:
        """The same, with its handler inside the middleware. The first registered is outermost."""
        handler = registration.handler
        for layer in reversed([tracing.processing] * tracing.enabled() + self.middleware):
            if not isasyncgenfunction(layer):
                around = _around_async if registration.is_async else _around_sync
                handler = around(contextmanager(layer), handler)
            elif registration.is_async:
                handler = _awaited_around_async(asynccontextmanager(layer), handler)
            else:
                raise InvalidArgument(
                    f"Async middleware cannot wrap the plain handler of "
                    f"{calls.name_of(registration.queue)!r}. Plain middleware wraps both kinds."
                )
        return replace(registration, handler=self.decorated(handler))


def _around_sync(layer: Hook, handler: Handler) -> Handler:
    def wrapped(job: Any) -> Any:
        with layer(job):
            return handler(job)

    return wrapped


def _around_async(layer: Hook, handler: Handler) -> Handler:
    async def wrapped(job: Any) -> Any:
        with layer(job):
            return await handler(job)

    return wrapped


def _awaited_around_async(layer: Hook, handler: Handler) -> Handler:
    async def wrapped(job: Any) -> Any:
        async with layer(job):
            return await handler(job)

    return wrapped
