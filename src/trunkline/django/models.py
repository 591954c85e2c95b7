"""Django sends its migration signals only to apps that have this module."""

from typing import Any

from django.db import models


class DeclaredQueue(models.Model):
    """Which of a queue's options the settings had at the last `migrate`."""

    name: "models.TextField[str, str]" = models.TextField(primary_key=True)
    options: Any = models.JSONField()

    class Meta:
        app_label = "trunkline"
        default_permissions = ()
        required_db_vendor = "postgresql"
