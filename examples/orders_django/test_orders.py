from django.core.management import call_command
from django.db import transaction
from django.test import Client

from orders.jobs import webhooks
from orders.models import Order

ADA, BOB = "ada@example.com", "bob@example.com"


def place(reference, customer=ADA):
    order = {"reference": reference, "customer": customer, "cents": 1250}
    return Client(SERVER_NAME="localhost").post("/orders", order).status_code


def test_an_order_and_its_messages_commit_together(trunkline):
    with transaction.atomic():
        assert place("A1") == 201
        transaction.set_rollback(True)
    trunkline.assert_nothing_sent()

    assert [place("A1"), place("A1")] == [201, 400]
    trunkline.assert_sent("invoices", {"task": "orders.tasks.send_invoice", "args": ["A1"]})
    trunkline.assert_sent(webhooks, "A1", key=ADA)


def test_the_invoice_waits_for_the_mail_server(trunkline, worker, mail_server):
    mail_server.reply = "451 Try again later"
    place("A1")
    [error] = trunkline.drain(worker, raise_errors=False)
    assert error.smtp_code == 451
    assert Order.objects.get().invoiced_at is None

    mail_server.reply = "250 OK"
    trunkline.skip_to_next("invoices")
    trunkline.drain(worker)
    [mail] = mail_server.inbox
    assert (mail["To"], mail.get_content().strip()) == (ADA, "Total: 12.50")
    assert Order.objects.get().invoiced_at


def test_a_failing_webhook_holds_back_only_its_customer(trunkline, worker, partner):
    partner.statuses = {"A1": 503}
    for reference, customer in [("A1", ADA), ("A2", ADA), ("B1", BOB)]:
        place(reference, customer)
    trunkline.drain(worker)
    assert partner.accepted == ["B1"]

    partner.statuses = {}
    trunkline.skip_to_next(webhooks)
    trunkline.drain(worker)
    assert partner.accepted == ["B1", "A1", "A2"]
    assert partner.calls.count(("A1", "webhooks-1")) == 2
    assert not Order.objects.filter(announced_at=None)


def test_a_refused_webhook_becomes_a_dead_letter(trunkline, worker, partner):
    partner.statuses = {"A1": 422}
    place("A1")
    trunkline.drain(worker)
    [letter] = trunkline.client.dead_letters(webhooks)
    assert letter.errors[-1]["error"] == "the partner answered 422"


def test_the_migrations_are_complete():
    call_command("makemigrations", "--check", "--dry-run")
