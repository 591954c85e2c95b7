import json
import threading

import django
from asgiref.sync import sync_to_async
from django.db import connection

if django.VERSION >= (6, 0):
    from django.tasks import signals, task
else:
    from django_tasks import signals, task


def write(value):
    """Not a task."""
    with connection.cursor() as cursor:
        cursor.execute("insert into done (value) values (%s)", [json.dumps(value)])


@task
def note(value, **more):
    write([value, more] if more else value)


@task(queue_name="mail")
async def note_async(value):
    await sync_to_async(write)(value)


@task(takes_context=True)
def fail(context, times):
    write([context.task_result.id, context.attempt])
    if context.attempt <= times:
        raise RuntimeError("not yet")
    return "at last"


def announce(signal, task_result, **_):
    errors = [error.exception_class.__name__ for error in task_result.errors]
    print(task_result.id, task_result.status, *errors, flush=True)


for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
    signal.connect(announce)


@task
def hang():
    threading.Event().wait()
