"""Find the project's Tasks backends that are Trunkline's, in a project that may have no Tasks."""

from typing import TYPE_CHECKING

from django.conf import settings

if TYPE_CHECKING:
    from trunkline.django.tasks import TrunklineBackend


def task_backends_on(database: str) -> "list[TrunklineBackend]":
    if not getattr(settings, "TASKS", None):  # then Django 5.2 may lack the framework
        return []
    from trunkline.django.tasks import TrunklineBackend, task_backends

    ours = [backend for backend in task_backends.all() if isinstance(backend, TrunklineBackend)]
    return [backend for backend in ours if backend.database == database]
