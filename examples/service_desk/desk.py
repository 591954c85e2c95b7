"""A morning at a service desk, on the PGMQ facade or on the three-function queue.

python desk.py pgmq|mq, with TRUNKLINE_DSN naming a database that has that facade.
"""

import os
import sys
import time

import psycopg
from psycopg.types.json import Json, Jsonb

PATIENCE = 1
"""The seconds after which a visitor who was called, and did not come, is back in line."""


class PgmqDesk:
    def __init__(self, conn):
        self.conn = conn
        conn.execute("select pgmq.create('visitors')")

    def take_ticket(self, visitor):
        query = "select pgmq.send('visitors', %s)"
        return self.conn.execute(query, [Jsonb(visitor)]).fetchone()[0]

    def call_next(self):
        query = "select msg_id, message from pgmq.read('visitors', vt => %s, qty => 1)"
        return self.conn.execute(query, [PATIENCE]).fetchone()

    def finish(self, ticket):
        self.conn.execute("select pgmq.archive('visitors', %s::bigint)", [ticket])

    def finished(self):
        return self.conn.execute("select msg_id, message from pgmq.a_visitors order by 1")


class MqDesk:
    def __init__(self, conn):
        self.conn = conn
        query = "select trunkline.configure_queue('mq', lease => %s * interval '1 second')"
        conn.execute(query, [PATIENCE])

    def take_ticket(self, visitor):
        return self.conn.execute("select mq.enqueue(%s)", [Json(visitor)]).fetchone()[0]

    def call_next(self):
        return self.conn.execute("select id, message from mq.dequeue(1)").fetchone()

    def finish(self, ticket):
        self.conn.execute("select mq.mark_completed(%s::bigint[])", [[ticket]])

    def finished(self):
        query = "select id, message from mq.queue where status = 'completed' order by 1"
        return self.conn.execute(query)


def call(desk, officer):
    while not (called := desk.call_next()):
        time.sleep(0.1)
    ticket, visitor = called
    print(f"{officer} calls ticket {ticket}, {visitor['name']}")
    return ticket


def morning(desk):
    for terminal, name in [("north", "Ada"), ("south", "Ben"), ("north", "Cleo")]:
        ticket = desk.take_ticket({"name": name, "terminal": terminal})
        print(f"The {terminal} terminal gives {name} ticket {ticket}")

    first = call(desk, "Window 1")
    call(desk, "Window 2")
    print("Nobody comes to window 2")
    third = call(desk, "Window 2")
    desk.finish(first)
    desk.finish(third)

    # Nothing puts the no-show back in line. The call simply runs out.
    desk.finish(call(desk, "Window 1"))
    print("Archived:", ", ".join(f"{ticket} {each['name']}" for ticket, each in desk.finished()))


if __name__ == "__main__":
    desks = {"pgmq": PgmqDesk, "mq": MqDesk}
    if len(sys.argv) != 2 or sys.argv[1] not in desks:
        sys.exit(__doc__)
    with psycopg.connect(os.environ["TRUNKLINE_DSN"], autocommit=True) as connection:
        morning(desks[sys.argv[1]](connection))
