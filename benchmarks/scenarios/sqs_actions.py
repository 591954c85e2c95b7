"""Each action of the SQS API by itself, from one client."""

import json
import statistics
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import payloads
from benchmarks.model import Figures, Row, Run, Scenario
from benchmarks.scenarios.sqs import RemoteQueue

if TYPE_CHECKING:
    from benchmarks.contenders.sqs import SqsServer

CALLS = 15
SIZES = ["20 B", "2 kB", "100 kB"]
_HELD = {
    "ChangeMessageVisibility": {"VisibilityTimeout": 600},
    "DeleteMessage": {},
}
# In the order they run, each on a queue of its own call.
_ON_QUEUE: dict[str, dict[str, Any]] = {
    "GetQueueAttributes": {"AttributeNames": ["All"]},
    "SetQueueAttributes": {"Attributes": {"VisibilityTimeout": "60"}},
    "TagQueue": {"Tags": {"team": "billing"}},
    "ListQueueTags": {},
    "UntagQueue": {"TagKeys": ["team"]},
    "PurgeQueue": {},
    "DeleteQueue": {},
}
LABELS = [
    "SendMessage",
    *(f"SendMessage, {size}" for size in SIZES),
    "SendMessageBatch",
    "ReceiveMessage",
    "ReceiveMessage, 10",
    *(action + form for action in _HELD for form in ["", "Batch"]),
    "CreateQueue",
    "GetQueueUrl",
    "ListQueues",
    *_ON_QUEUE,
]


async def measure(server: "SqsServer", scale: float) -> Figures:
    calls, figures = max(1, round(CALLS * scale)), {}

    async def timed(label: str, requests: list[bytes]) -> list[Any]:
        """Each request is timed alone, on a new connection."""
        done = [await queue.exchange([request]) for request in requests]
        figures[label] = 1_000 * statistics.median(seconds for seconds, _ in done)
        return [reply for _, [reply] in done]

    with server.serving() as port:
        queue = RemoteQueue(port)
        await queue.create("bench")
        await queue.cycle(10 * calls, 10, clients=1)  # to warm up
        receive = partial(queue.request, "ReceiveMessage", VisibilityTimeout=600)

        await timed("SendMessage", queue.sends(calls, 1))
        replies = await timed("ReceiveMessage", [receive()] * calls)
        handles = [reply["Messages"][0]["ReceiptHandle"] for reply in replies]
        for action, fields in _HELD.items():
            await timed(action, queue.requests(action, "ReceiptHandle", handles, 1, **fields))

        await timed("SendMessageBatch", queue.sends(10 * calls, 10))
        replies = await timed("ReceiveMessage, 10", [receive(MaxNumberOfMessages=10)] * calls)
        handles = [message["ReceiptHandle"] for reply in replies for message in reply["Messages"]]
        for action, fields in _HELD.items():
            batches = queue.requests(action, "ReceiptHandle", handles, 10, **fields)
            await timed(f"{action}Batch", batches)

        for size in SIZES:
            body = json.dumps(payloads.pool(payloads.SIZES[size])[0])
            sends = queue.requests("SendMessage", "MessageBody", [body] * calls, 1)
            await timed(f"SendMessage, {size}", sends)

        names = [f"new-{n}" for n in range(calls)]
        await timed("CreateQueue", [queue.signed("CreateQueue", QueueName=n) for n in names])
        found = await timed(
            "GetQueueUrl", [queue.signed("GetQueueUrl", QueueName=n) for n in names]
        )
        await timed("ListQueues", [queue.signed("ListQueues")] * calls)
        for action, fields in _ON_QUEUE.items():
            await timed(action, [queue.signed(action, **url, **fields) for url in found])
    return figures


SCENARIO = Scenario(
    title="Each SQS action",
    note=f"The median of {CALLS} signed requests, one at a time and each on a new connection. "
    "moto and MiniStack keep everything in memory, and check no signature.",
    runs=[Run(name, measure) for name in ["trunkline:sqs", "moto", "ministack"]],
    rows=[Row.timed(label) for label in LABELS],
)
