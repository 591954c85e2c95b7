"""The types of the decorators that register handlers, for a queue of `T`.

A handler may take `Other` types too. Keeping those in the result lets decorators be stacked.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar, overload

from trunkline.models import Message

T = TypeVar("T", covariant=True)
Other = TypeVar("Other")
R = TypeVar("R")
One: TypeAlias = Callable[[Message[T]], R]
Many: TypeAlias = Callable[[list[Message[T]]], R]


class HandlerOf(Protocol[T]):
    @overload
    def __call__(self, function: One[T | Other, R], /) -> One[T | Other, R]: ...
    @overload  # pyright needs this when there is no other type
    def __call__(self, function: One[T, R], /) -> One[T, R]: ...


class BatchHandlerOf(Protocol[T]):
    @overload
    def __call__(self, function: Many[T | Other, R], /) -> Many[T | Other, R]: ...
    @overload
    def __call__(self, function: Many[T, R], /) -> Many[T, R]: ...
