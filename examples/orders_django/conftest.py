import os

import django
import pytest
from django.core.management import call_command
from django.test import override_settings

from trunkline.django.worker import prepare
from trunkline.testing.django import use_database


def pytest_configure():
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    django.setup()


@pytest.fixture(scope="session")
def trunkline_template(trunkline_template):
    with use_database(trunkline_template):
        call_command("migrate")
    return trunkline_template


@pytest.fixture(autouse=True)
def services(trunkline_dsn, mail_server, partner):
    host, port = mail_server.host, mail_server.port
    if django.VERSION >= (6, 1):
        mail = {"MAILERS": {"default": {"OPTIONS": {"host": host, "port": port}}}}
    else:
        mail = {"EMAIL_HOST": host, "EMAIL_PORT": port}
    with use_database(trunkline_dsn), override_settings(**mail, WEBHOOK_URL=partner.url):
        yield


@pytest.fixture(scope="session")
def worker(trunkline_template):
    """The handlers and the tasks, as `manage.py trunkline_worker` runs them."""
    from orders import jobs

    with use_database(trunkline_template):
        return prepare(jobs.worker)
