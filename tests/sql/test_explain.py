from datetime import timedelta


def test_a_message_is_explained_through_its_life(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=3)
    assert client.explain("q", 1).state == "unknown"

    client.send("q", 1, ttl=7200)
    ready = client.explain("q", 1)
    assert (ready.state, ready.attempt, ready.max_attempts, ready.errors) == ("ready", 0, 3, [])
    assert ready.next_run_at <= sql.value("select now()") < ready.expires_at

    [message] = client.receive("q", consumer="billing-7")
    leased = client.explain("q", 1)
    assert (leased.state, leased.consumer, leased.attempt) == ("leased", "billing-7", 1)
    assert leased.leased_until == leased.next_run_at == client.peek("q")[0].available_at
    assert "billing-7" in leased.summary

    client.retry(message, delay=3600, error="timeout")
    delayed = client.explain("q", 1)
    assert (delayed.state, delayed.consumer, delayed.leased_until) == ("delayed", None, None)
    assert delayed.next_run_at == client.peek("q")[0].available_at
    assert delayed.errors[0]["error"] == "timeout"


def test_each_way_out_is_explained(sql):
    client = sql.client
    client.send_batch("q", [1, 2, 3])
    dead, archived, acked = client.receive("q", 3)
    client.reject(dead, error="no")
    client.ack(archived, archive=True)
    client.ack(acked)
    states = [client.explain("q", id).state for id in (1, 2, 3, 4, 0)]
    assert states == ["dead", "archived", "gone", "unknown", "unknown"]
    letter = client.explain("q", 1)
    assert (letter.errors[0]["error"], letter.next_run_at) == ("no", None)
    assert "rejected" in letter.summary


def test_a_holder_without_a_name_is_known_by_its_process(sql):
    sql.client.send("q", 1)
    sql.client.receive("q")
    assert str(sql.pid) in sql.client.explain("q", 1).consumer


def test_a_lapsed_lease_shows_as_an_error(sql):
    sql.client.send("q", 1)
    sql.client.receive("q", lease=0)
    lapsed = sql.client.explain("q", 1)
    assert (lapsed.state, lapsed.errors[0]["error"]) == ("ready", "the lease lapsed")


def test_a_message_that_will_not_run_again_says_so(sql):
    client = sql.client
    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", [1, 2])
    client.receive("q")
    client.receive("q", lease=0)
    client.send("q", 3, delay=3600, ttl=60)
    leased, exhausted, expiring = (client.explain("q", id) for id in (1, 2, 3))
    assert leased.next_run_at is exhausted.next_run_at is expiring.next_run_at is None
    assert "exhausted" in exhausted.summary
    assert "expired" in expiring.summary


def test_a_blocked_message_names_what_it_waits_behind(sql):
    def waits_behind_first(how):
        blocked = client.explain("q", 3)
        assert (blocked.state, blocked.behind, blocked.next_run_at) == ("blocked", 1, None)
        assert how in blocked.summary

    client = sql.client
    client.configure_queue("q", dead_letters_block_key=True)
    client.send_batch("q", [1, 2, 3], key="k")
    waits_behind_first("goes first")
    [message] = client.receive("q")
    waits_behind_first("leased")
    client.reject(message)
    waits_behind_first("dead letter")
    client.redrive("q")
    client.retry(client.receive("q")[0], delay=3600)
    waits_behind_first("delayed")


def test_a_message_may_wait_behind_a_younger_one(sql):
    sql.client.send_batch("q", [1, 2], key="k")
    sql.client.release(sql.client.receive("q", 2, per_key=2)[0])
    assert sql.client.explain("q", 1).behind == 2


def test_what_holds_up_the_whole_queue_is_named(sql):
    client = sql.client
    client.configure_queue("q", max_leased=1, rate_limit=1, rate_period=3600)
    client.send_batch("q", [1, 2])
    held = client.receive("q")
    assert "limit of 1" in client.explain("q", 2).summary
    client.ack_batch(held)
    throttled = client.explain("q", 2)
    assert "rate of 1" in throttled.summary
    assert throttled.next_run_at > sql.value("select now()") + timedelta(minutes=50)
    client.pause("q")
    paused = client.explain("q", 2)
    assert ("paused" in paused.summary, paused.next_run_at) == (True, None)
