"""What happens after an order commits.

Mail and HTTP can happen twice, so each carries an id that a repeat shares. The note that it was
done commits with the ack, and so is written exactly once.
"""

import asyncio
import os
import smtplib
from email.message import EmailMessage

import httpx
from sqlalchemy import func
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

from models import Order, OrderPlaced, invoices, webhooks
from trunkline import AsyncClient, Message, Reject, Retry, Worker


def create_worker(dsn: str, sessions: async_sessionmaker[AsyncSession]) -> Worker:
    worker = Worker(dsn)
    smtp_server, webhook_url = os.environ["SMTP_SERVER"], os.environ["WEBHOOK_URL"]
    http: httpx.AsyncClient

    @worker.on_startup
    async def share_connections():
        nonlocal http
        async with httpx.AsyncClient(timeout=10) as http:
            yield

    @worker.handler(invoices, concurrency=4)
    async def send_invoice(msg: Message[OrderPlaced]) -> None:
        await asyncio.to_thread(mail_invoice, smtp_server, msg.body)  # an exception retries
        async with sessions.begin() as session:
            order = await session.get_one(Order, msg.body.reference)
            order.invoiced_at = func.now()
            await AsyncClient(session).ack(msg)

    @worker.handler(webhooks, concurrency=8)
    async def announce(msg: Message[OrderPlaced]) -> None:
        headers = {"Idempotency-Key": f"{msg.queue}-{msg.id}"}
        reply = await http.post(webhook_url, json=vars(msg.body), headers=headers)
        if reply.is_server_error or reply.status_code == 429:
            raise Retry(f"the partner answered {reply.status_code}")
        if not reply.is_success:
            raise Reject(f"the partner answered {reply.status_code}")
        async with sessions.begin() as session:
            order = await session.get_one(Order, msg.body.reference)
            order.announced_at = func.now()
            await AsyncClient(session).ack(msg)

    return worker


def mail_invoice(server: str, order: OrderPlaced) -> None:
    mail = EmailMessage()
    mail["From"], mail["To"] = "billing@shop.example", order.customer
    mail["Subject"] = f"Invoice for order {order.reference}"
    mail["Message-ID"] = f"<invoice-{order.reference}@shop.example>"
    mail.set_content(f"Total: {order.cents / 100:.2f}")
    with smtplib.SMTP(server, local_hostname="shop.example", timeout=10) as smtp:
        smtp.send_message(mail)
