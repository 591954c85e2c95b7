import pytest

from tests.support import ids


def bodies(messages):
    return [message.body for message in messages]


@pytest.fixture
def history(sql):
    """Archives bodies 1 to 6 in three pairs, and returns the time before each pair."""
    sql.client.configure_queue("q", archive=True)
    sql.client.create_queue("copy")
    sql.client.send_batch("q", range(1, 7))
    times = []
    for _ in range(3):
        times.append(sql.value("select now()"))
        sql.client.ack_batch(sql.client.receive("q", 2))
    return times


@pytest.mark.parametrize(("archive", "kept"), [(False, [1, 4, 7]), (True, [1, 3, 4, 6, 7, 9])])
def test_an_ack_follows_the_queues_option_unless_it_says_otherwise(sql, archive, kept):
    client = sql.client
    client.configure_queue("q", archive=archive)
    client.send_batch("q", range(9))
    for choice in (True, False, None):
        client.ack(client.receive("q")[0], archive=choice)
    for choice in (True, False, None):
        client.ack_batch(client.receive("q"), archive=choice)
    client.cancel("q", 7, archive=True)
    client.cancel("q", 8)
    client.pop("q")
    assert (ids(client.archived("q")), client.peek("q")) == (kept, [])


def test_the_archive_keeps_the_whole_message(sql):
    client = sql.client
    client.send("q", {"a": 1}, headers={"h": 1}, key="k", priority=-1)
    client.retry(client.receive("q")[0], delay=0, error="once")
    [message] = client.receive("q")
    client.ack(message, archive=True)
    [kept] = client.archived("q")
    assert (kept.body, kept.headers, kept.key, kept.priority) == ({"a": 1}, {"h": 1}, "k", -1)
    assert (kept.attempt, kept.errors[0]["error"]) == (2, "once")
    assert message.sent_at == kept.sent_at < kept.archived_at


def test_a_popped_message_is_archived_with_its_attempt(sql):
    sql.client.configure_queue("q", archive=True)
    sql.client.send("q", 1)
    assert sql.client.pop("q")[0].attempt == sql.client.archived("q")[0].attempt == 1


def test_a_stale_or_rolled_back_ack_archives_nothing(sql):
    client = sql.client
    client.send("q", 1)
    stale, current = client.receive("q", lease=0), client.receive("q")
    assert client.ack_batch(stale, archive=True) == []
    assert sql.begin().client.ack_batch(current, archive=True) == [1]
    sql.rollback()
    assert client.archived("q") == []


def test_the_archive_pages_by_id_and_time(sql, history):
    def page(**bounds):
        return ids(sql.client.archived("q", **bounds))

    assert page(after_id=2, max_messages=3) == [3, 4, 5]
    assert page(since=history[1]) == [3, 4, 5, 6]
    assert page(until=history[1]) == [1, 2]
    assert page(since=history[1], until=history[2], after_id=3) == [4]
    assert page(since=sql.value("select now()")) == sql.client.archived("copy") == []


def test_a_time_range_finds_messages_archived_out_of_order(sql):
    client = sql.client
    client.send_batch("q", [1, 2, 3])
    first, second, third = client.receive("q", 3)
    client.ack(second, archive=True)
    since = sql.value("select now()")
    client.ack(third, archive=True)
    client.ack(first, archive=True)
    assert ids(client.archived("q", since=since)) == [1, 3]


def test_replay_takes_a_range_of_ids_or_of_time(sql, history):
    def replayed(**bounds):
        count = sql.client.replay("q", "copy", batch=2, **bounds)
        copies = bodies(sql.client.pop("copy", 9))
        assert len(copies) == count
        return copies

    assert replayed() == [1, 2, 3, 4, 5, 6]
    assert replayed(after_id=1, up_to_id=4) == [2, 3, 4]
    assert replayed(since=history[1], until=history[2]) == [3, 4]
    assert replayed(after_id=6) == []
    assert (len(sql.client.archived("q")), sql.client.peek("q")) == (6, [])


def test_a_replay_into_its_own_queue_is_bounded_and_never_meets_its_copies(sql, history):
    pages, until, last_id = [], None, 0
    for _ in range(3):
        [(until, replayed, last_id)] = sql.rows(
            "select * from trunkline.replay('q', after_id => %s, until => %s, max_messages => 4)",
            last_id,
            until,
        )
        pages.append((replayed, bodies(sql.client.pop("q", 9))))
    assert pages == [(4, [1, 2, 3, 4]), (2, [5, 6]), (0, [])]


def test_replayed_messages_are_new_and_keep_their_keys_order(sql):
    client = sql.client
    client.send_batch("q", [1, 2], key="k", headers={"h": 1}, priority=1, dedupes=["a", "b"])
    client.ack_batch(client.receive("q", 2, per_key=2), archive=True)
    assert client.replay("q") == 2
    for body in (1, 2):
        [copy] = client.pop("q", 9)
        assert (copy.id, copy.body, copy.attempt) == (body + 2, body, 1)
        assert (copy.key, copy.headers, copy.priority) == ("k", {"h": 1}, 1)
