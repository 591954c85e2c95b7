"""The demo's last scene: many messages, timed."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Any

from trunkline import Message, Queue, Worker
from trunkline.cli.commands.demo.narrator import Narrator
from trunkline.cli.commands.demo.shop import Shop
from trunkline.humanize import count

_EVENTS = Queue("events")
_MESSAGES = 100_000
_BATCH = 2_000


def burst(shop: Shop, say: Narrator) -> None:
    say.scene("A burst, from one sender to one worker process")
    shop.client.create_queue(_EVENTS)
    sent: list[int] = []
    with say.progress("send", _MESSAGES) as show:
        started = perf_counter()
        for first in range(0, _MESSAGES, _BATCH):
            bodies = [{"order_id": n, "event": "viewed"} for n in range(first, first + _BATCH)]
            sent += shop.client.send_batch(_EVENTS, bodies)
            show(len(sent))
        seconds = perf_counter() - started
    say.step("send", _rate(shop.client.stats(_EVENTS, exact=True).ready, seconds))

    with say.progress("handle", len(sent)) as show:
        started = perf_counter()
        handled = asyncio.run(_drain(shop.dsn, show))
        seconds = perf_counter() - started
    after = shop.client.stats(_EVENTS, exact=True)
    left = after.ready + after.delayed + after.leased + after.blocked + after.dead
    say.step("handle", _rate(after.sent - left, seconds))
    say.proof(
        sorted(handled) == sent and not left,
        f"{count(len(handled), 'run')} for {count(len(set(handled)), 'distinct message')}; "
        f"{count(left, 'message')} left",
    )


async def _drain(dsn: str, show: Callable[[int], None]) -> list[int]:
    app = Worker(dsn)
    handled: list[int] = []

    @app.handler(_EVENTS, concurrency=8)
    async def note(message: Message[Any]) -> None:
        handled.append(message.id)
        if len(handled) % _BATCH == 0:
            show(len(handled))

    await app.run(until_empty=True)
    return handled


def _rate(messages: int, seconds: float) -> str:
    return f"{count(messages, 'message')} in {seconds:.2f} s: {messages / seconds:,.0f} a second"
