"""A Celery application whose broker is the database in TRUNKLINE_DSN."""

import os

import psycopg
from celery import Celery

DSN = os.environ["TRUNKLINE_DSN"]

app = Celery("celery_app", broker=DSN, broker_transport=os.environ["TRANSPORT"])
app.conf.broker_transport_options = {"check_extension": False, "polling_interval": 0.05}


@app.task(bind=True, acks_late=True)
def record(self, number):
    if number == 0 and not self.request.retries:
        raise self.retry(countdown=0)
    with psycopg.connect(DSN) as connection:
        connection.execute("insert into done values (%s, %s)", (number, self.request.retries))


if __name__ == "__main__":
    for number in range(10):
        record.delay(number)
