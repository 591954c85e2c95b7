"""Django follows a test's database, in every thread, and then goes back."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from psycopg.conninfo import conninfo_to_dict

from tests.django.in_process import django_on
from trunkline.testing.django import use_database


def current_database():
    with connection.cursor() as cursor:
        return cursor.execute("select current_database()").fetchone()[0]


def test_every_thread_follows(new_database):
    own, *others = [new_database() for _ in range(3)]
    with django_on(own), ThreadPoolExecutor(1) as thread:
        before = current_database()
        for dsn in others:
            with use_database(dsn):
                name = conninfo_to_dict(dsn)["dbname"]
                assert current_database() == thread.submit(current_database).result() == name
        assert current_database() == before
