from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ids, wait_for
from trunkline.errors import InvalidArgument


def history(letter):
    return [(entry["attempt"], entry["error"]) for entry in letter.errors]


def kill(client, *errors):
    client.send_batch("q", errors)
    for message in client.receive("q", len(errors)):
        client.reject(message, error=message.body)


def test_the_last_failure_makes_a_dead_letter_with_its_history(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=3)
    client.send("q", {"a": 1}, headers={"h": 1}, key="k", priority=1)
    client.retry(client.receive("q")[0], delay=0, error="first")
    client.receive("q", lease=0)
    client.retry(client.receive("q")[0], delay=3600, error="last")
    [letter] = client.dead_letters("q")
    assert (letter.id, letter.body, letter.headers, letter.key) == (1, {"a": 1}, {"h": 1}, "k")
    assert (letter.reason, letter.attempt, letter.priority) == ("exhausted", 3, 1)
    assert history(letter) == [(1, "first"), (2, "the lease lapsed"), (3, "last")]
    assert client.peek("q") == []


def test_a_message_that_kills_its_consumer_still_dies(sql):
    sql.client.configure_queue("q", max_attempts=3)
    sql.client.send("q", 1)
    assert [len(sql.client.receive("q", lease=0)) for _ in range(5)] == [1, 1, 1, 0, 0]
    [letter] = sql.client.dead_letters("q")
    assert history(letter) == [(attempt, "the lease lapsed") for attempt in (1, 2, 3)]


def test_the_last_attempt_lives_while_its_lease_runs(sql):
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", 1, key="k")
    [message] = sql.client.receive("q")
    sql.client.upkeep()
    assert sql.client.receive("q") == sql.client.dead_letters("q") == []
    sql.client.extend(message)


@pytest.mark.parametrize("take", ["receive", "pop"])
def test_exhausted_messages_do_not_use_up_a_batch(sql, take):
    client = sql.client
    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", range(301))
    client.receive("q", 300, lease=0)
    assert ids(getattr(client, take)("q")) == [301]
    assert client.stats("q").dead == 300


def test_two_retries_with_one_receipt_make_one_dead_letter(sql, connect):
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", 1)
    messages = sql.client.receive("q")
    first, second = connect().begin(), connect().begin()
    assert first.client.retry_batch(messages, error="first") == [1]
    with ThreadPoolExecutor() as pool:
        retried = pool.submit(second.client.retry_batch, messages, error="second")
        sql.wait_until_blocked(second)
        first.commit()
        assert retried.result() == []
    second.commit()
    assert [history(letter) for letter in sql.client.dead_letters("q")] == [[(1, "first")]]


def test_a_late_ack_holds_for_a_message_that_died_unreceived(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", [1, 2, 3])
    first, second, _ = client.receive("q", 3, lease=0)
    assert client.receive("q") == []
    client.ack(first)
    assert client.ack_batch([second], archive=True) == [2]
    assert (ids(client.dead_letters("q")), ids(client.archived("q"))) == ([3], [2])
    assert client.peek("q") == []


def test_redrive_keeps_the_id_and_history_and_renews_the_attempts(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=1)
    client.send("q", 1, headers={"h": 1})
    [old] = client.receive("q")
    client.retry(old, error="first life")
    client.send("q", 2)
    assert (client.redrive("q"), client.redrive("q")) == (1, 0)
    [new] = client.receive("q")
    assert (new.id, new.attempt, new.headers) == (1, 1, {"h": 1})
    assert client.ack_batch([old]) == []
    client.reject(new, error="second life")
    [letter] = client.dead_letters("q")
    assert (letter.reason, history(letter)) == ("rejected", [(1, "first life"), (1, "second life")])


def test_dead_letters_page_and_filter(sql):
    client = sql.client
    kill(client, "timeout", "100% bad", "read timeout", "timeout")
    assert ids(client.dead_letters("q", after_id=1, max_messages=2)) == [2, 3]
    assert ids(client.dead_letters("q", error_contains="timeout", max_messages=2)) == [1, 3]
    assert ids(client.dead_letters("q", error_contains="%")) == [2]


@pytest.mark.parametrize(("verb", "live"), [("redrive", [1, 2, 3]), ("purge_dead_letters", [])])
def test_redrive_and_purge_take_only_what_is_chosen(sql, verb, live):
    kill(sql.client, "a", "b", "a", "b")
    take = getattr(sql.client, verb)
    assert take("q", []) == 0
    assert take("q", [2, 2, 99]) == 1
    assert take("q", [1, 4], error_contains="a") == 1
    assert take("q", error_contains="a") == 1
    assert (ids(sql.client.dead_letters("q")), ids(sql.client.peek("q"))) == ([4], live)


def test_two_redrives_revive_a_message_once(sql, connect):
    kill(sql.client, "a")
    first, second = connect().begin(), connect().begin()
    assert first.client.redrive("q") == 1
    with ThreadPoolExecutor() as pool:
        count = pool.submit(second.client.redrive, "q")
        sql.wait_until_blocked(second)
        first.commit()
        assert count.result() == 0
    assert ids(sql.client.receive("q", 9)) == [1]


def test_another_queue_gets_dead_letters_in_the_same_transaction(sql, connect):
    client = sql.client
    client.create_queue("morgue", storage="dedicated")
    client.configure_queue("q", dead_letter_queue="morgue", max_attempts=1)
    client.send("q", "rejected", headers={"h": 1})
    client.send("q", "lapsed")
    [message] = client.receive("q")
    consumer = connect().begin()
    consumer.client.reject(message, error="no")
    assert client.receive("morgue") == []
    consumer.commit()
    client.receive("q", lease=0)
    assert client.receive("q") == client.peek("q") == client.dead_letters("q") == []

    rejected, lapsed = client.receive("morgue", 9)
    assert (rejected.body, rejected.attempt, rejected.headers["h"]) == ("rejected", 1, 1)
    origin = rejected.headers["dead_letter"]
    assert (origin["queue"], origin["id"], origin["reason"]) == ("q", 1, "rejected")
    assert origin["errors"][0]["error"] == "no"
    assert lapsed.headers["dead_letter"]["reason"] == "exhausted"


def test_dead_letters_stay_home_once_their_queue_is_dropped(sql):
    sql.client.create_queue("morgue")
    sql.client.configure_queue("q", dead_letter_queue="morgue")
    sql.client.drop_queue("morgue")
    kill(sql.client, "a")
    assert ids(sql.client.dead_letters("q")) == [1]


def test_two_open_changes_cannot_make_a_circle(sql, connect):
    sql.client.create_queue("other")
    first, second = connect().begin(), connect().begin()
    first.client.configure_queue("q", dead_letter_queue="other")
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(second.client.configure_queue, "other", dead_letter_queue="q")
        wait_for(lambda: closing.done() or sql.value("select pg_blocking_pids(%s)", second.pid))
        first.commit()
        with pytest.raises(InvalidArgument, match="lead back"):
            closing.result()
