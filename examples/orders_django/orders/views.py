from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from orders.jobs import client, webhooks
from orders.models import Order
from orders.tasks import send_invoice

OrderForm = modelform_factory(Order, fields=["reference", "customer", "cents"])


@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.instance
    with transaction.atomic():  # the order and both messages, or none, with no on_commit()
        order.save(force_insert=True)
        send_invoice.enqueue(order.pk)
        client.send(webhooks, order.pk, key=order.customer)  # in order for each customer
    return JsonResponse(form.cleaned_data, status=201)


urlpatterns = [path("orders", place_order)]
