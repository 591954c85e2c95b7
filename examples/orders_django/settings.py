import os

import django
from psycopg.conninfo import conninfo_to_dict

INSTALLED_APPS = ["trunkline.django", "orders"]
ROOT_URLCONF = "orders.views"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
SECRET_KEY = "only for this example"

database = conninfo_to_dict(os.environ.get("TRUNKLINE_DSN", ""))
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": database.pop("dbname", ""),
        "OPTIONS": database,
        "CONN_MAX_AGE": 60,  # or each message opens a connection
    }
}

TASKS = {
    "default": {
        "BACKEND": "trunkline.django.tasks.TrunklineBackend",
        "QUEUES": ["invoices"],
        "OPTIONS": {"QUEUE_OPTIONS": {"invoices": {"backoff": 60}}},
    }
}

DEFAULT_FROM_EMAIL = "billing@shop.example"
host, _, port = os.environ.get("SMTP_SERVER", "").partition(":")
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"OPTIONS": {"host": host, "port": port, "timeout": 10}}}
else:
    EMAIL_HOST, EMAIL_PORT, EMAIL_TIMEOUT = host, port, 10

WEBHOOK_URL = os.environ.get("WEBHOOK_URL")
