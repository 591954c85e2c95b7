"""Trunkline's operations, each with the bare table statement that is most like it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from benchmarks.contenders.base import QUEUE as Q
from benchmarks.contenders.table import BATCH, Bare
from benchmarks.operations import BODIES, BODY, PATTERN, TOPIC, Given, Operation, nothing
from trunkline import AsyncClient, Message

ROLE = "pg_monitor"  # one that every server has
CRON = "0 9 * * mon-fri"
_ON = f"'{Q}'"
_ID, _IDS = f"{_ON}, %(id)s, %(receipt)s", f"{_ON}, %(ids)s, %(receipts)s"


async def ready(count: int, client: AsyncClient, queue: str = Q) -> None:
    await client.send_batch(queue, BODIES[:count])


async def leased(count: int, client: AsyncClient, queue: str = Q) -> list[Message[Any]]:
    await ready(count, client, queue)
    return await client.receive(queue, count, lease=600)


async def leased_and_waiting(client: AsyncClient) -> list[Message[Any]]:
    await ready(BATCH, client)
    return await leased(BATCH, client)


async def sampled(client: AsyncClient) -> None:
    await client.upkeep()


async def beating(client: AsyncClient) -> None:
    await client._rows(
        "select * from {}, trunkline.heartbeat('w', array[name], '{8}')", "list_queues"
    )


async def dead(client: AsyncClient) -> None:
    await client.reject_batch(await leased(BATCH, client), error="no such order")


async def archived(client: AsyncClient) -> None:
    await client.purge(Q)
    if not await client.archived(Q, max_messages=1):
        await client.ack_batch(await leased(BATCH, client), archive=True)


async def bound(client: AsyncClient) -> None:
    await client.bind(Q, PATTERN)


async def unbound(client: AsyncClient) -> None:
    await client.unbind(Q, PATTERN)


async def scheduled(client: AsyncClient) -> None:
    await client.schedule("digest", Q, CRON, BODY)


async def unscheduled(client: AsyncClient) -> None:
    await client.unschedule("digest")


async def granted(client: AsyncClient) -> None:
    await client.grant(Q, ROLE, "produce")


async def revoked(client: AsyncClient) -> None:
    await client.revoke(Q, ROLE)


async def paused(client: AsyncClient) -> None:
    await client.pause(Q)


async def resumed(client: AsyncClient) -> None:
    await client.resume(Q)


async def dropped(client: AsyncClient) -> None:
    await client.drop_queue(Q)


async def created(client: AsyncClient) -> None:
    await client.create_queue(Q)


async def reset(client: AsyncClient) -> None:
    await dropped(client)
    await created(client)


def keys_of(messages: list[Message[Any]]) -> tuple[list[int], list[int]]:
    return [message.id for message in messages], [message.receipt for message in messages]


async def _bodies(receiving: Awaitable[list[Message[Any]]]) -> list[Any]:
    """They are decoded on first use, where PGMQ's client decodes at once."""
    return [message.body for message in await receiving]


one, many, waiting = partial(leased, 1), partial(leased, BATCH), partial(ready, BATCH)
OPERATIONS: dict[str, Operation] = {}
BARE: dict[str, Bare] = {}


def _add(
    name: str,
    bare: Bare,
    arguments: str | None,
    method: Callable[[Any, Any], Awaitable[Any]] | None = None,
    given: Given = nothing,
) -> None:
    """The name starts with that of the SQL function, if there is one."""
    function = name.partition(",")[0]
    qualified = function if "." in function else f"trunkline.{function}"
    sql = None if arguments is None else f"{qualified}({arguments})"
    OPERATIONS[name], BARE[name] = Operation(sql, method, given), bare


def _add_send(name: str, argument: str, **option: Any) -> None:
    _add(
        name,
        Bare.INSERT,
        f"{_ON}, %(body)s::json{argument}",
        lambda c, _: c.send(Q, BODY, **option),
    )


def _add_settling(name: str, single: Bare, batch: Bare, argument: str = "", **option: Any) -> None:
    _add(name, single, _ID + argument, lambda c, m: getattr(c, name)(m[0], **option), one)
    plural = f"{name}_batch"
    _add(plural, batch, _IDS + argument, lambda c, m: getattr(c, plural)(m, **option), many)


def _add_on_queue(name: str, bare: Bare, given: Given = nothing) -> None:
    _add(name, bare, _ON, lambda c, _: getattr(c, name)(Q), given)


_add_send("send", "")
_add_send("send, delayed", ", delay => '600 s'", delay=600)
_add_send("send, keyed", ", key => 'customer-7'", key="customer-7")
_add_send("send, a duplicate", ", dedupe => 'order-118'", dedupe="order-118")
_add("send_batch", Bare.INSERT_MANY, f"{_ON}, %(bodies)s", lambda c, _: c.send_batch(Q, BODIES))
_add("receive", Bare.UPDATE, _ON, lambda c, _: _bodies(c.receive(Q)), partial(ready, 1))
_add(
    f"receive, {BATCH}",
    Bare.UPDATE_MANY,
    f"{_ON}, {BATCH}",
    lambda c, _: _bodies(c.receive(Q, BATCH)),
    waiting,
)
_add("pop", Bare.DELETE, _ON, lambda c, _: _bodies(c.pop(Q)), partial(ready, 1))
_add_settling("ack", Bare.DELETE, Bare.DELETE_MANY)
_add(
    "ack, to the archive", Bare.UPDATE, f"{_ID}, true", lambda c, m: c.ack(m[0], archive=True), one
)
_add("cancel", Bare.DELETE, f"{_ON}, %(id)s", lambda c, m: c.cancel(Q, m[0].id), one)
_add(
    "cancel_batch",
    Bare.DELETE_MANY,
    f"{_ON}, %(ids)s",
    lambda c, m: c.cancel_batch(Q, [message.id for message in m]),
    many,
)
_add_settling("retry", Bare.UPDATE, Bare.UPDATE_MANY, ", delay => '600 s'", delay=600)
_add_settling("extend", Bare.UPDATE, Bare.UPDATE_MANY, ", lease => '600 s'", lease=600)
_add_settling("release", Bare.UPDATE, Bare.UPDATE_MANY, ", delay => '600 s'", delay=600)
_add_settling("reject", Bare.UPDATE, Bare.UPDATE_MANY)
_add("settle", Bare.DELETE_MANY, _IDS, given=many)
_add("exchange", Bare.UPDATE_MANY, f"{_IDS}, {BATCH}", given=leased_and_waiting)
_add("hold", Bare.UPDATE, _ID, given=one)
_add("excuse", Bare.UPDATE, _ID, given=one)
_add("prepare_wait", Bare.SELECT, f"array[{_ON}]", given=waiting)

_add_on_queue("dead_letters", Bare.SELECT_MANY, dead)
_add("dead_letter_causes", Bare.COUNT, _ON, given=dead)
_add("claim_dead_letter", Bare.UPDATE, f"array[{_ON}]", given=dead)
_add_on_queue("redrive", Bare.UPDATE_MANY, dead)
_add("redrive_cause", Bare.UPDATE_MANY, f"{_ON}, 'no such order'", given=dead)
_add_on_queue("purge_dead_letters", Bare.DELETE_MANY, dead)
_add_on_queue("archived", Bare.SELECT_MANY, archived)
_add_on_queue("replay", Bare.INSERT_MANY, archived)

_add(
    "publish", Bare.INSERT, f"'{TOPIC}', %(body)s::json", lambda c, _: c.publish(TOPIC, BODY), bound
)
_add(
    "publish_batch",
    Bare.INSERT_MANY,
    f"'{TOPIC}', %(bodies)s",
    lambda c, _: c.publish_batch(TOPIC, BODIES),
    bound,
)
_add("bind", Bare.INSERT, f"{_ON}, '{PATTERN}'", lambda c, _: bound(c), unbound)
_add("unbind", Bare.DELETE, f"{_ON}, '{PATTERN}'", lambda c, _: unbound(c), bound)
_add("list_bindings", Bare.SELECT, "", lambda c, _: c.list_bindings(), bound)

_add(
    "schedule",
    Bare.INSERT,
    f"'digest', {_ON}, '{CRON}', %(body)s::json",
    lambda c, _: scheduled(c),
    unscheduled,
)
_add("unschedule", Bare.DELETE, "'digest'", lambda c, _: unscheduled(c), scheduled)
_add_on_queue("list_schedules", Bare.SELECT, scheduled)
_add("next_ticks", Bare.SELECT, f"'{CRON}'", lambda c, _: c.next_ticks(CRON))

_add_on_queue("peek", Bare.SELECT_MANY, waiting)
_add("explain", Bare.SELECT, f"{_ON}, %(id)s", lambda c, m: c.explain(Q, m[0].id), one)
_add_on_queue("stats", Bare.COUNT, waiting)
_add("overview", Bare.COUNT, _ON, given=waiting)
_add("upkeep", Bare.UPDATE, "", lambda c, _: c.upkeep())
_add("heartbeat", Bare.UPDATE, f"'worker', array[{_ON}], array[8]")
_add("sign_off", Bare.DELETE, f"'worker', array[{_ON}]")
_add("list_workers", Bare.SELECT, "", given=beating)
_add("history", Bare.SELECT, _ON, given=sampled)
_add("skip_ids", Bare.UPDATE, f"{_ON}, 1")

_add_on_queue("create_queue", Bare.INSERT, dropped)
_add("configure_queue", Bare.UPDATE, f"{_ON}, '60 s'", lambda c, _: c.configure_queue(Q, lease=60))
_add("list_queues", Bare.SELECT, "", lambda c, _: c.list_queues())
_add("describe_queue", Bare.SELECT, None, lambda c, _: c.describe_queue(Q))
_add_on_queue("pause", Bare.UPDATE, resumed)
_add_on_queue("resume", Bare.UPDATE, paused)
_add("grant", Bare.INSERT, f"{_ON}, '{ROLE}', 'produce'", lambda c, _: granted(c), revoked)
_add("revoke", Bare.DELETE, f"{_ON}, '{ROLE}'", lambda c, _: revoked(c), granted)
_add_on_queue("list_grants", Bare.SELECT, granted)
_add_on_queue("purge", Bare.DELETE_MANY, waiting)
_add_on_queue("drop_queue", Bare.DELETE, created)

_add("mq.enqueue", Bare.INSERT, "%(body)s")
_add("mq.dequeue", Bare.UPDATE_MANY, str(BATCH), given=partial(waiting, queue="mq"))
_add("mq.mark_completed", Bare.UPDATE_MANY, "%(ids)s", given=partial(many, queue="mq"))
