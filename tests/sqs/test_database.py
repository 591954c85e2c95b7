"""Requests that share a statement."""

import asyncio

from trunkline.sqs.database import Database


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
