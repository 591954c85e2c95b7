"""A project for the tests to run. They give DATABASES in the environment."""

import json
import os

SECRET_KEY = "for tests"
INSTALLED_APPS = ["trunkline.django", "shop"]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", **json.loads(os.environ["DATABASE"])},
    "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}
TASKS = {
    "default": {
        "BACKEND": "trunkline.django.tasks.TrunklineBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"QUEUE_OPTIONS": {"default": {"max_attempts": 2, "backoff": 0}}},
    }
}
globals().update(json.loads(os.environ["OVERRIDES"]))
