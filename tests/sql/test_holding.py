"""`hold` and `excuse`."""

from tests.support import ids


def call(sql, function, message):
    return sql.value(f"select trunkline.{function}('q', %s, %s)", message.id, message.receipt)


def test_a_held_message_and_its_key_go_to_nobody_after_the_lease(sql, connect):
    late, holder = connect().begin(), connect()
    late.client.send("q", "commits late", key="k")
    sql.client.send_batch("q", ["held", "behind", "free"], keys=["k", "k", "other"])
    [message] = sql.client.receive("q", lease=0)
    assert call(holder.begin("repeatable read"), "hold", message)
    late.commit()
    assert [m.body for m in sql.client.receive("q", 10)] == ["free"]
    holder.client.ack(message)
    holder.commit()
    assert [m.body for m in sql.client.receive("q", 10)] == ["commits late"]


def test_a_held_message_counts_towards_max_leased(sql, connect):
    sql.client.configure_queue("q", max_leased=1)
    sql.client.send_batch("q", range(2))
    [message] = sql.client.receive("q", lease=0)
    holder = connect().begin()
    assert call(holder, "hold", message)
    assert sql.client.receive("q") == []
    holder.rollback()
    assert ids(sql.client.receive("q", 2)) == [1]


def test_an_excuse_gives_back_one_attempt(sql):
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", 1)
    [first] = sql.client.receive("q", lease=0)
    assert call(sql, "excuse", first)
    assert sql.client.explain("q", 1).next_run_at is not None
    [second] = sql.client.receive("q", lease=0)
    assert (second.attempt, second.lapses) == (1, 1)
    assert (call(sql, "excuse", first), call(sql, "hold", first)) == (False, False)
    assert (sql.client.receive("q"), ids(sql.client.dead_letters("q"))) == ([], [1])


def test_an_excuse_does_not_cover_a_retry(sql):
    sql.client.send("q", 1)
    [first] = sql.client.receive("q")
    assert call(sql, "excuse", first)
    sql.client.retry(first, delay=0)
    assert sql.client.receive("q")[0].attempt == 2
