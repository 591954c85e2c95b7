"""The demo's scenes about delivery. Every outcome that they report is read from the database."""

import signal
import subprocess
import sys

from psycopg import Connection, Rollback

from trunkline import Client
from trunkline.cli.commands.demo.narrator import Narrator
from trunkline.cli.commands.demo.shop import INVOICES, Shop
from trunkline.humanize import count
from trunkline.records import StoredMessage


def introduce(shop: Shop, say: Narrator) -> None:
    [(version, fsync, synchronous)] = shop.reader.execute(
        "select split_part(current_setting('server_version'), ' ', 1), current_setting('fsync'), "
        "current_setting('synchronous_commit')"
    )
    say.aside(f"A throwaway PostgreSQL {version}, fsync {fsync}, synchronous commit {synchronous}")


def commit(shop: Shop, say: Narrator) -> None:
    say.scene("An order and its message commit together")
    with shop.writer.transaction():
        message_id = shop.place_order(118, 42)
        say.step("begin", f"insert order 118, and send message {message_id} to invoice it")
        say.step("meanwhile", f"other connections see {_describe(_seen(shop.reader, 118))}")
    say.step("commit", f"other connections see {_describe(_seen(shop.reader, 118))}")
    shop.work()
    say.step("worker", "its handler writes the invoice and acks, in one commit")
    _prove_invoiced(shop, say, 118)


def rollback(shop: Shop, say: Narrator) -> None:
    say.scene("A rollback leaves neither")
    with shop.writer.transaction():
        shop.place_order(119, 75)
        say.step("begin", f"this transaction sees {_describe(_seen(shop.writer, 119))}")
        raise Rollback
    say.step("rollback", "the application changes its mind", bad=True)
    left = _seen(shop.writer, 119)
    say.proof(left == (0, 0), f"Order 119 left {_describe(left)} behind")


def crash(shop: Shop, say: Narrator) -> None:
    say.scene("A killed consumer's message comes back")
    message_id = shop.place_order(120, 19)
    command = [sys.executable, "-P", "-m", "trunkline.cli.commands.demo.victim"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as victim:
        assert victim.stdin and victim.stdout
        victim.stdin.write(f"{shop.dsn}\n".encode())
        victim.stdin.flush()
        victim.stdout.readline()
        held = shop.client.explain(INVOICES, message_id)
        victim.kill()
    say.step(
        "receive",
        f"process {victim.pid} has message {message_id}: {held.state}, attempt {held.attempt}",
    )
    ending = signal.Signals(-victim.returncode).name
    say.step("kill", f"process {victim.pid} dies of {ending}, with no ack", bad=True)
    lease = shop.client.describe_queue(INVOICES).lease.total_seconds()
    say.step("worker", f"starts, with the message under a lease of {lease:g} s")
    shop.work()
    _tell_failures(say, shop.client.archived(INVOICES)[-1])
    _prove_invoiced(shop, say, 120)


def poison(shop: Shop, say: Narrator) -> None:
    say.scene("A poison message dies, and is redriven")
    shop.place_order(121, 250, "CHF")
    shop.work()
    [letter] = shop.client.dead_letters(INVOICES)
    _tell_failures(say, letter)
    say.step("dead", f"message {letter.id} is kept as a dead letter: {letter.reason}")
    shop.writer.execute("insert into rates values ('CHF', 1.07)")
    redriven = shop.client.redrive(INVOICES)
    say.step("redrive", f"add the missing rate, and put {count(redriven, 'message')} back")
    shop.work()
    _prove_invoiced(shop, say, 121)


def _seen(connection: Connection, order_id: int) -> tuple[int, int]:
    """How many rows and how many messages a connection sees for an order."""
    orders = connection.execute("select from orders where id = %s", [order_id]).rowcount
    messages = Client(connection).peek(INVOICES)
    return orders, sum(message.body["order_id"] == order_id for message in messages)


def _describe(seen: tuple[int, int]) -> str:
    return f"{count(seen[0], 'order')} and {count(seen[1], 'message')}"


def _tell_failures(say: Narrator, message: StoredMessage) -> None:
    for failure in message.errors:
        say.step(f"attempt {failure['attempt']}", failure["error"].splitlines()[0], bad=True)


def _prove_invoiced(shop: Shop, say: Narrator, order_id: int) -> None:
    query = "select count(*), sum(euros), max(attempt) from invoices where order_id = %s"
    [(invoices, euros, attempt)] = shop.reader.execute(query, [order_id])
    left = len(shop.client.peek(INVOICES)) + len(shop.client.dead_letters(INVOICES))
    say.proof(
        (invoices, left) == (1, 0),
        f"Order {order_id} has {count(invoices, 'invoice')} for {euros} EUR, "
        f"from attempt {attempt}; {count(left, 'message')} left",
    )
