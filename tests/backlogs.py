"""Queues that one call cannot get through."""


def behind_a_held_key(sql, queue, sends=20_000):
    """The message "unrelated", behind more sends to a held key than one receive will set aside."""
    sql.client.send(queue, "held", key="busy")
    sql.client.receive(queue, lease=600)
    send = "select count(trunkline.send(%s, '0', key => 'busy')) from generate_series(1, %s)"
    sql.run(send, queue, sends)
    sql.client.send(queue, "unrelated", key="other")


def more_than_a_page(sql, queue):
    """34 messages, of which the 256 MiB of one page hold 33."""
    bodies = "to_json(repeat('x', 8000000)) body, generate_series(1, 34)"
    sql.run(f"select trunkline.send(%s, body) from {bodies}", queue)
