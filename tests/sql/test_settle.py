from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support import ids

VERBS = ["ack", "retry", "extend", "release", "reject"]
KINDS = [{}, {"key": "k"}]


def settle(sql, verb, message):
    return sql.value(f"select trunkline.{verb}('q', %s, %s)", message.id, message.receipt)


def assert_stale(sql, message):
    before = sql.client.peek("q"), sql.client.dead_letters("q")
    for verb in VERBS:
        assert settle(sql, verb, message) is False
        assert getattr(sql.client, f"{verb}_batch")([message]) == []
    assert (sql.client.peek("q"), sql.client.dead_letters("q")) == before


@pytest.mark.parametrize("options", KINDS)
def test_an_older_receipt_changes_nothing(sql, options):
    sql.client.send("q", 1, **options)
    [old] = sql.client.receive("q", lease=0)
    [new] = sql.client.receive("q")
    assert_stale(sql, old)
    assert settle(sql, "ack", new) is True


@pytest.mark.parametrize("verb", ["ack", "retry", "release", "reject"])
def test_a_receipt_settles_once_even_after_its_lease_lapsed(sql, verb):
    sql.client.send("q", 1)
    [message] = sql.client.receive("q", lease=0)
    assert settle(sql, verb, message) is True
    assert_stale(sql, message)


def test_a_receipt_is_for_its_own_queue(sql):
    sql.client.create_queue("other")
    for queue in ("q", "other"):
        sql.client.send(queue, 1)
    sql.client.receive("q")
    [foreign] = sql.client.receive("other")
    assert not any(settle(sql, verb, foreign) for verb in VERBS)


@pytest.mark.parametrize(("ending", "left"), [("commit", []), ("rollback", [1])])
def test_an_ack_commits_with_the_callers_writes(sql, connect, ending, left):
    sql.run("create table effects (id bigint)")
    sql.client.send("q", 1)
    [message] = sql.client.receive("q", lease=0)
    consumer = connect().begin()
    consumer.run("insert into effects values (1)")
    consumer.client.ack(message)
    rival = connect().begin()
    assert rival.client.receive("q") == []
    consumer.run(ending)
    assert ids(rival.client.receive("q")) == left
    assert sql.value("select count(*) from effects") == 1 - len(left)


@pytest.mark.parametrize("verb", ["ack", "ack_batch", "retry_batch", "extend_batch"])
def test_a_late_settle_loses_to_an_open_claim(sql, connect, verb):
    sql.client.send("q", 1)
    [old] = sql.client.receive("q", lease=0)
    rival, late = connect().begin(), connect().begin()
    [new] = rival.client.receive("q")
    arguments = (old.id, old.receipt) if verb == "ack" else ([old.id], [old.receipt])
    with ThreadPoolExecutor() as pool:
        changed = pool.submit(late.column, f"select trunkline.{verb}('q', %s, %s)", *arguments)
        sql.wait_until_blocked(late)
        rival.commit()
        assert not any(changed.result())
    late.commit()
    sql.client.ack(new)


@pytest.mark.parametrize("verb", ["ack", "ack_batch", "retry_batch"])
def test_a_settle_that_waits_for_a_renewal_still_holds(sql, connect, verb):
    sql.client.send("q", 1)
    [message] = sql.client.receive("q")
    renewer, settler = connect().begin(), connect().begin()
    renewer.client.extend(message)
    arguments = (1, message.receipt) if verb == "ack" else ([1], [message.receipt])
    with ThreadPoolExecutor() as pool:
        changed = pool.submit(settler.value, f"select trunkline.{verb}('q', %s, %s)", *arguments)
        sql.wait_until_blocked(settler)
        renewer.commit()
        assert changed.result()


@pytest.mark.parametrize("verb", VERBS)
def test_a_batch_reports_each_id_that_it_changed_once(sql, verb):
    client = sql.client
    client.send_batch("q", range(4))
    client.send("q", 0, key="k")
    first, second, untouched, stale, keyed = client.receive("q", 5)
    client.cancel("q", stale.id)
    changed = getattr(client, f"{verb}_batch")([keyed, second, stale, first, second])
    assert sorted(changed) == [1, 2, 5]
    assert sql.column(f"select trunkline.{verb}_batch('q', '{{}}', '{{}}')") == []
    client.ack(untouched)


def test_a_batch_pairs_each_id_with_its_own_receipt(sql):
    sql.client.send_batch("q", [1, 2])
    first, second = (sql.client.receive("q")[0].receipt for _ in range(2))
    assert sql.column("select trunkline.ack_batch('q', '{1,2}', %s)", [second, first]) == []


def test_settle_gives_each_message_its_own_outcome(sql):
    sql.client.send_batch("q", range(4))
    receipts = [message.receipt for message in sql.client.receive("q", 4)]
    settled = sql.column(
        """select trunkline.settle('q', '{4,3,2,1}', %s, outcomes => '{reject,release,retry,ack}',
                                   delays => '{null,null,1h,null}', errors => '{no,null,oops,null}')
        """,
        receipts[::-1],
    )
    assert sorted(settled) == [1, 2, 3, 4]
    retried, released = sql.client.peek("q")
    assert (retried.id, retried.state, retried.errors[0]["error"]) == (2, "delayed", "oops")
    assert (released.id, released.state, released.attempt, released.errors) == (3, "ready", 0, [])
    assert [(d.id, d.errors[0]["error"]) for d in sql.client.dead_letters("q")] == [(4, "no")]


@pytest.mark.parametrize("options", KINDS)
def test_extend_moves_the_deadline_both_ways_and_keeps_the_receipt(sql, options):
    client = sql.client
    client.send("q", 1, **options)
    [message] = client.receive("q", lease=0)
    client.extend(message, lease=3600)
    assert client.receive("q") == []
    client.extend(message)
    [live] = client.peek("q")
    assert timedelta(seconds=30) < live.available_at - live.sent_at < timedelta(minutes=5)
    assert (live.state, live.attempt, live.errors) == ("leased", 1, [])
    client.extend(message, lease=0)
    assert client.receive("q")[0].attempt == 2


def test_release_spends_no_attempt(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=1)
    client.send("q", 1)
    receipts = set()
    for delay in (None, 0, 3600):
        [message] = client.receive("q")
        assert message.attempt == 1
        receipts.add(message.receipt)
        client.release(message, delay=delay)
    assert len(receipts) == 3
    assert [(live.state, live.errors) for live in client.peek("q")] == [("delayed", [])]


@pytest.mark.parametrize(("attempt", "longest"), [(1, 100), (2, 200), (3, 400), (5, 1000)])
def test_backoff_doubles_with_jitter_up_to_its_cap(sql, attempt, longest):
    client = sql.client
    client.configure_queue("q", backoff=100, max_backoff=1000)
    client.send_batch("q", range(50))
    for _ in range(attempt):
        messages = client.receive("q", 50, lease=0)
    client.retry_batch(messages)
    waits = sql.column("""
        select extract(epoch from available_at - (errors -> -1 ->> 'at')::timestamptz)
        from trunkline.peek('q')
    """)
    assert longest / 2 <= min(waits) < 0.75 * longest < max(waits) <= longest


def test_backoff_stays_within_its_cap_at_any_attempt(sql):
    sql.client.configure_queue("q", max_attempts=None, backoff=timedelta(days=36000), max_backoff=9)
    sql.client.send("q", 1)
    [message] = sql.client.receive("q")
    sql.run("update trunkline.message set attempt = 2000000000")
    sql.client.retry(message)
    assert sql.value("select available_at - now() between '1s' and '9s' from trunkline.peek('q')")


def test_error_text_is_cleaned_and_cut(sql):
    client = sql.client
    client.send("q", 1)
    for error in ("a\0b", "a\ud800b"):
        client.retry(client.receive("q")[0], delay=0, error=error)
    sql.run("""select trunkline.retry('q', id, receipt, error => repeat('é', 5000000))
               from trunkline.receive('q')""")
    nul, surrogate, long = (entry["error"] for entry in client.peek("q")[0].errors)
    assert (nul, surrogate, long) == (r"a\x00b", r"a\ud800b", "é" * 4000)


def test_the_error_history_is_bounded_and_keeps_both_ends(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=None)
    client.send("q", 1)
    for _ in range(40):
        client.retry(client.receive("q")[0], delay=0, error="again")
    assert [entry["attempt"] for entry in client.peek("q")[0].errors] == [1, *range(17, 41)]


def test_cancel_removes_a_message_in_any_state(sql):
    client = sql.client
    client.send_batch("q", [1, 2, 3])
    client.send("q", 4, delay=60)
    [held] = client.receive("q")
    assert (client.cancel("q", 2), client.cancel("q", 2)) == (True, False)
    assert sorted(client.cancel_batch("q", [4, 1, 99, 4])) == [1, 4]
    assert_stale(sql, held)
    assert (ids(client.peek("q")), client.dead_letters("q")) == ([3], [])
