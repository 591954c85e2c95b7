"""PGMQ's way of doing Trunkline's operations, under Trunkline's names."""

from functools import partial
from typing import Any

from benchmarks.contenders.base import QUEUE as Q
from benchmarks.contenders.table import BATCH
from benchmarks.operations import BODIES, BODY, PATTERN, TOPIC, Operation

_ON = f"'{Q}'"
_ID, _IDS = f"{_ON}, %(id)s::bigint", f"{_ON}, %(ids)s::bigint[]"


async def ready(count: int, client: Any) -> None:
    await client.send_batch(Q, BODIES[:count])


async def leased(count: int, client: Any) -> list[int]:
    await ready(count, client)
    return [message.msg_id for message in await client.read_batch(Q, 600, count)]


async def bound(client: Any) -> None:
    await client.bind_topic(PATTERN, Q)


async def dropped(client: Any) -> None:
    await client.drop_queue(Q)


async def created(client: Any) -> None:
    await client.create_queue(Q)


async def unbound(client: Any) -> None:
    await client.unbind_topic(PATTERN, Q)


async def reset(client: Any) -> None:
    await dropped(client)
    await created(client)


def keys_of(ids: list[int]) -> tuple[list[int], list[int]]:
    return ids, []


one, many = partial(leased, 1), partial(leased, BATCH)
_DELETE = Operation(f"pgmq.delete({_ID})", lambda c, m: c.delete(Q, m[0]), one)
_DELETE_MANY = Operation(f"pgmq.delete({_IDS})", lambda c, m: c.delete_batch(Q, m), many)
_SET_VT = Operation(f"pgmq.set_vt({_ID}, 600)", lambda c, m: c.set_vt(Q, m[0], 600), one)
_SET_VT_MANY = Operation(f"pgmq.set_vt({_IDS}, 600)", lambda c, m: c.set_vt(Q, m, 600), many)

OPERATIONS = {
    "send": Operation(f"pgmq.send({_ON}, %(body)s::jsonb)", lambda c, _: c.send(Q, BODY)),
    "send, delayed": Operation(
        f"pgmq.send({_ON}, %(body)s::jsonb, 600)", lambda c, _: c.send(Q, BODY, delay=600)
    ),
    "send_batch": Operation(
        f"pgmq.send_batch({_ON}, %(bodies)s::jsonb[])", lambda c, _: c.send_batch(Q, BODIES)
    ),
    "receive": Operation(f"pgmq.read({_ON}, 30, 1)", lambda c, _: c.read(Q), partial(ready, 1)),
    f"receive, {BATCH}": Operation(
        f"pgmq.read({_ON}, 30, {BATCH})",
        lambda c, _: c.read_batch(Q, 30, BATCH),
        partial(ready, BATCH),
    ),
    "pop": Operation(f"pgmq.pop({_ON})", lambda c, _: c.pop(Q), partial(ready, 1)),
    "ack": _DELETE,
    "ack_batch": _DELETE_MANY,
    "ack, to the archive": Operation(f"pgmq.archive({_ID})", lambda c, m: c.archive(Q, m[0]), one),
    "cancel": _DELETE,
    "cancel_batch": _DELETE_MANY,
    **dict.fromkeys(["retry", "extend", "release"], _SET_VT),
    **dict.fromkeys(["retry_batch", "extend_batch", "release_batch"], _SET_VT_MANY),
    "publish": Operation(
        f"pgmq.send_topic('{TOPIC}', %(body)s::jsonb)",
        lambda c, _: c.send_topic(TOPIC, BODY),
        bound,
    ),
    "publish_batch": Operation(
        f"pgmq.send_batch_topic('{TOPIC}', %(bodies)s::jsonb[])",
        lambda c, _: c.send_batch_topic(TOPIC, BODIES),
        bound,
    ),
    "bind": Operation(f"pgmq.bind_topic('{PATTERN}', {_ON})", lambda c, _: bound(c), unbound),
    "unbind": Operation(f"pgmq.unbind_topic('{PATTERN}', {_ON})", lambda c, _: unbound(c), bound),
    "list_bindings": Operation(
        "pgmq.list_topic_bindings()", lambda c, _: c.list_topic_bindings(), bound
    ),
    "stats": Operation(f"pgmq.metrics({_ON})", lambda c, _: c.metrics(Q), partial(ready, BATCH)),
    "create_queue": Operation(f"pgmq.create({_ON})", lambda c, _: created(c), dropped),
    "list_queues": Operation("pgmq.list_queues()", lambda c, _: c.list_queues()),
    "purge": Operation(f"pgmq.purge_queue({_ON})", lambda c, _: c.purge(Q), partial(ready, BATCH)),
    "drop_queue": Operation(f"pgmq.drop_queue({_ON})", lambda c, _: dropped(c), created),
}
