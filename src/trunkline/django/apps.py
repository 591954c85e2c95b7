"""The app, which keeps the schema and the Tasks queues current on each `migrate`."""

from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate, pre_migrate

from trunkline.django.backends import task_backends_on
from trunkline.django.schema import install, is_migrated


class TrunklineConfig(AppConfig):
    name = "trunkline.django"
    label = "trunkline"

    def ready(self) -> None:
        pre_migrate.connect(_update_schema, sender=self)
        post_migrate.connect(_create_task_queues, sender=self)


def _update_schema(using: str, **_: Any) -> None:
    """A migration runs once, but each release has new functions. Other migrations may call them."""
    if is_migrated(connections[using]):
        install(connections[using])


def _create_task_queues(using: str, **_: Any) -> None:
    if is_migrated(connections[using]):
        for backend in task_backends_on(using):
            backend.create_queues()
