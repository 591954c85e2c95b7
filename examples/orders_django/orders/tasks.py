"""Work that needs only retries is a plain Django task."""

import django
from django.core.mail import EmailMessage
from django.db.models.functions import Now

from orders.models import Order

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@task(queue_name="invoices")
def send_invoice(reference: str) -> None:
    order = Order.objects.get(pk=reference)
    EmailMessage(
        subject=f"Invoice for order {reference}",
        body=f"Total: {order.cents / 100:.2f}",
        to=[order.customer],
        headers={"Message-ID": f"<invoice-{reference}@shop.example>"},  # the same on a repeat
    ).send()
    Order.objects.filter(pk=reference).update(invoiced_at=Now())
