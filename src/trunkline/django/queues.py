"""Keeping the Tasks queues in step with QUEUE_OPTIONS."""

from typing import Any
from uuid import uuid4

from django.apps import apps
from django.db import connections, transaction

from trunkline._sync.client.client import Client
from trunkline.models import Queue
from trunkline.records import QueueInfo


def create_queues(database: str, queues: list[Queue[Any]]) -> None:
    """An option that the settings no longer have is reset. One that they never had is left."""
    client = Client(connections[database])
    # A queue's dead-letter queue must exist already, and may have one of its own.
    for queue in queues:
        storage: Any = {k: v for k, v in queue.options.items() if k == "storage"}
        client.create_queue(queue.name, **storage)
    if apps.is_installed("trunkline.django"):
        _reset_removed(client, database, queues)
    for queue in queues:
        client.create_queue(queue)


def _reset_removed(client: Client, database: str, queues: list[Queue[Any]]) -> None:
    model = apps.get_model("trunkline", "DeclaredQueue")
    if model._meta.db_table not in connections[database].introspection.table_names():
        return  # its migration has not run
    declared = model.objects.using(database)
    before = dict(declared.values_list("name", "options"))
    defaults = None
    for queue in queues:
        options = sorted(queue.options.keys() - {"storage"})
        if removed := set(before.get(queue.name, ())) - set(options):
            defaults = defaults or _defaults(client, database)
            client.configure_queue(queue, **{name: getattr(defaults, name) for name in removed})
        if options != before.get(queue.name, []):
            declared.update_or_create(name=queue.name, defaults={"options": options})


def _defaults(client: Client, database: str) -> QueueInfo:
    """Only the engine knows them, so this makes a queue and rolls that back."""
    with transaction.atomic(database):
        client.create_queue(name := uuid4().hex)
        defaults = client.describe_queue(name)
        transaction.set_rollback(True, database)
    return defaults
