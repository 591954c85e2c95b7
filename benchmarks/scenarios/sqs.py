"""The SQS API: Trunkline's durable endpoint beside two servers that keep messages in memory."""

import asyncio
import itertools
import json
import resource
from functools import partial
from typing import TYPE_CHECKING, Any

import psycopg

from benchmarks import payloads
from benchmarks.cycling import describe
from benchmarks.model import Figures, Row, Run, Scenario, check_count, check_delivered

if TYPE_CHECKING:
    from benchmarks.contenders.sqs import SqsServer

CONNECTIONS = 32
SERIAL_MESSAGES = 300
WAITERS = 1_000
PHASES = ("Send", "Receive", "Delete")
SERIAL = "Send, receive and delete, one client that waits for each reply"
HELD = f"Database connections with {WAITERS:,} long polls waiting"


def _label(phase: str, batch: int) -> str:
    return f"{phase}, {describe(batch)}"


class RemoteQueue:
    def __init__(self, port: int) -> None:
        from benchmarks import signed_http  # here, since no other scenario needs botocore

        self.exchange = partial(signed_http.exchange, port)
        self.signed = partial(signed_http.signed, port)

    async def create(self, name: str) -> None:
        _, [reply] = await self.exchange([self.signed("CreateQueue", QueueName=name)])
        self.request = partial(self.signed, QueueUrl=reply["QueueUrl"])

    def requests(
        self, action: str, field: str, values: list[Any], batch: int, **fields: Any
    ) -> list[bytes]:
        if batch == 1:
            return [self.request(action, **{field: value}, **fields) for value in values]
        entries = [{"Id": str(n % batch), field: value, **fields} for n, value in enumerate(values)]
        return [
            self.request(f"{action}Batch", Entries=entries[start : start + batch])
            for start in range(0, len(entries), batch)
        ]

    def sends(self, count: int, batch: int) -> list[bytes]:
        bodies = map(json.dumps, itertools.islice(payloads.stream(), count))
        return self.requests("SendMessage", "MessageBody", list(bodies), batch)

    async def cycle(self, count: int, batch: int, clients: int) -> list[float]:
        """The seconds that each phase took."""
        sending, _ = await self.exchange(self.sends(count, batch), clients)
        receive = self.request("ReceiveMessage", MaxNumberOfMessages=batch, VisibilityTimeout=600)
        receiving, replies = await self.exchange([receive] * (count // batch), clients)
        messages = [message for reply in replies for message in reply.get("Messages", [])]
        check_delivered([message["MessageId"] for message in messages], count)
        handles = [message["ReceiptHandle"] for message in messages]
        deletes = self.requests("DeleteMessage", "ReceiptHandle", handles, batch)
        deleting, _ = await self.exchange(deletes, clients)
        _, [left] = await self.exchange(
            [self.request("GetQueueAttributes", AttributeNames=["All"])]
        )
        check_count("left", int(left["Attributes"]["ApproximateNumberOfMessagesNotVisible"]), 0)
        return [sending, receiving, deleting]


async def throughput(server: "SqsServer", scale: float) -> Figures:
    figures, clients = {}, CONNECTIONS if server.concurrent else 1
    with server.serving() as port:
        queue = RemoteQueue(port)
        await queue.create("bench")
        for batch, messages in server.messages.items():
            count = max(1, round(messages * scale / batch)) * batch
            await queue.cycle(max(1, count // batch // 5) * batch, batch, clients)  # to warm up
            taken = await queue.cycle(count, batch, clients)
            for phase, seconds in zip(PHASES, taken, strict=True):
                figures[_label(phase, batch)] = count / seconds
        count = max(1, round(min(server.messages[1], SERIAL_MESSAGES) * scale))
        figures[SERIAL] = count / sum(await queue.cycle(count, 1, clients=1))
    return figures


async def long_polls(server: "SqsServer", scale: float) -> Figures:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * WAITERS)), hard))
    with server.serving() as port, psycopg.connect(server.dsn, autocommit=True) as conn:
        queue = RemoteQueue(port)
        await queue.create("bench")
        polls = [queue.request("ReceiveMessage", WaitTimeSeconds=20)] * WAITERS
        waiting = asyncio.create_task(queue.exchange(polls, WAITERS))
        await asyncio.sleep(1.5)
        await queue.exchange(queue.sends(WAITERS, 10))
        _, replies = await waiting
        check_delivered([m["MessageId"] for r in replies for m in r.get("Messages", [])], WAITERS)
        [(held,)] = conn.execute(  # the server closes none, so this is its peak
            "select count(*) - 1 from pg_stat_activity "
            "where datname = current_database() and backend_type = 'client backend'"
        )
    return {HELD: held}


SCENARIO = Scenario(
    title="The SQS API",
    note=f"Signed JSON requests from {CONNECTIONS} connections, each with one request at a time. "
    "moto gets one connection, since with more it sometimes delivers a message twice. "
    "Trunkline checks each signature, and commits to disk before it answers. moto and MiniStack do "
    "neither, and get small backlogs, on which they are fastest. Trunkline's concurrent requests "
    "share commits. The row for one client, which shares none, is for information.",
    runs=[
        *[
            Run(name, throughput, once=name == "moto")
            for name in ["trunkline:sqs", "moto", "ministack", "ministack:small"]
        ],
        Run("trunkline:sqs", long_polls, once=True),
    ],
    rows=[
        *[Row(_label(phase, batch), ratio=2) for batch in (1, 10) for phase in PHASES],
        Row(SERIAL),
        Row(HELD, unit="connections", lower_is_better=True, bound=10),
    ],
)
