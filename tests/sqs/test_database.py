"""Requests that share a statement."""

import asyncio

from trunkline.sqs.actions import receiving, sending
from trunkline.sqs.actions.context import Context
from trunkline.sqs.database import Database
from trunkline.sqs.protocol import shapes
from trunkline.sqs.waiting import Waiting


def test_a_value_that_the_database_refuses_fails_only_its_own_request(sqs_dsn, db):
    db.client.create_queue("shared")
    statements = []

    async def send(database, bodies):
        statements.append(len(bodies))
        await database.call(None, "send", "shared", [{"size": 1}] * len(bodies), bodies)
        return bodies

    async def main():
        database = Database(sqs_dsn, 2)
        try:
            replies = [database.combine(send, database, body, 1) for body in (b"1", b"{", b"3")]
            return await asyncio.gather(*replies, return_exceptions=True)
        finally:
            await database.close()

    first, refused, last = asyncio.run(main())
    assert (first, refused.code, last) == (b"1", "InvalidParameterValue", b"3")
    assert statements == [3, 1, 1, 1]
    assert [message.body for message in db.client.peek("shared")] == [1, 3]


def test_large_sends_share_statements_of_a_bounded_size(sqs_dsn, db):
    """A statement past the engine's limit on a batch would fail every request in it."""
    db.client.create_queue("large")
    request = shapes.SendMessage(queue_url="large", message_body="x" * sending.LARGEST)

    async def main():
        database = Database(sqs_dsn, 2)
        context = Context(database, Waiting(database), None, "", "", None)
        try:
            await asyncio.gather(*[sending.send_message(context, request) for _ in range(12)])
        finally:
            await database.close()

    asyncio.run(main())
    commits = db.column(
        "select count(*) from trunkline.message m join trunkline.queue q on q.id = m.queue_id "
        "where q.name = 'large' group by m.xmin::text order by 1"
    )
    assert commits == [2, 10]


def test_large_receives_share_statements_of_a_bounded_size(sqs_dsn, db, monkeypatch):
    """Nor is a request told that the queue is empty because others took a statement's worth."""
    monkeypatch.setattr(receiving, "_SHARED_BYTES", 35_000)
    db.client.create_queue("heavy")
    db.client.send_batch("heavy", ["x" * 10_000] * 20)
    request = shapes.ReceiveMessage(queue_url="heavy")

    async def main():
        database = Database(sqs_dsn, 2)
        context = Context(database, Waiting(database), None, "", "", asyncio.Event().wait)
        try:
            receives = [receiving.receive_message(context, request) for _ in range(21)]
            return await asyncio.gather(*receives)
        finally:
            await database.close()

    assert sorted(len(reply.get("Messages", [])) for reply in asyncio.run(main())) == [0] + [1] * 20
    commits = db.column(
        "select count(*) from trunkline.message m join trunkline.queue q on q.id = m.queue_id "
        "where q.name = 'heavy' group by m.xmin::text order by min(m.id)"
    )
    assert commits[0] == 3
