"""Work that needs a key, or an ack in its own transaction, is a Trunkline handler."""

import httpx
from django.conf import settings
from django.db import connection, transaction
from django.db.models.functions import Now

from orders.models import Order
from trunkline import Client, Message, Queue, Reject, Retry, Worker

webhooks = Queue("webhooks", str)
client = Client(connection)
worker = Worker()


@worker.handler(webhooks, concurrency=8)
def announce(msg: Message[str]) -> None:
    order = Order.objects.filter(pk=msg.body)
    reply = httpx.post(
        settings.WEBHOOK_URL,
        json=order.values("reference", "customer", "cents").get(),
        headers={"Idempotency-Key": f"{msg.queue}-{msg.id}"},  # the same on a repeat
        timeout=10,
    )
    if reply.is_server_error or reply.status_code == 429:
        raise Retry(f"the partner answered {reply.status_code}")
    if not reply.is_success:
        raise Reject(f"the partner answered {reply.status_code}")
    with transaction.atomic():  # one commit, so this is written exactly once
        order.update(announced_at=Now())
        client.ack(msg)
