"""A Celery application whose broker is the endpoint that SQS_BROKER names."""

import os

from celery import Celery

app = Celery("shop", broker=os.environ["SQS_BROKER"])
app.conf.update(
    broker_transport_options={"region": "us-east-1", "is_secure": False, "polling_interval": 0.05},
    task_default_queue="celery-jobs",
    task_acks_late=True,
)


@app.task(name="double")
def double(number, pass_on):
    if pass_on:
        double.delay(number * 2, False)
    else:
        print("result", number * 2, flush=True)
