"""Short ways to send and read through the PGMQ facade."""

import json


def send(sql, group=None, delay=0, queue="q"):
    headers = group and json.dumps({"x-pgmq-group": group})
    return sql.value("select pgmq.send(%s, '{}', %s::jsonb, %s::integer)", queue, headers, delay)


def read(sql, quantity=9, function="read", vt=3600, queue="q"):
    return sql.column(f"select msg_id from pgmq.{function}(%s, %s, %s)", queue, vt, quantity)


def live(sql, queue="q"):
    return sql.column(f"select msg_id from pgmq.q_{queue} order by 1")


def heard(listener):
    """The channels notified so far. Notifications arrive in commit order, so a last one ends it."""
    listener.run("listen done; notify done")
    channels = []
    for notification in listener.connection.notifies(timeout=20):
        if notification.channel == "done":
            break
        channels.append(notification.channel)
    return channels
