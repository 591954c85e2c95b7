from itertools import product

import pytest

from tests.support import ids, refused


def matches(pattern, topic):
    """AMQP's rule, on lists of words."""
    if not pattern:
        return not topic
    if pattern[0] == "#":
        return any(matches(pattern[1:], topic[skip:]) for skip in range(len(topic) + 1))
    return bool(topic) and pattern[0] in ("*", topic[0]) and matches(pattern[1:], topic[1:])


def phrases(words, longest):
    return [".".join(p) for size in range(1, longest + 1) for p in product(words, repeat=size)]


def matching(client, topic):
    return sorted(binding.pattern for binding in client.list_bindings(topic=topic))


@pytest.fixture
def bound(sql):
    sql.client.create_queue("audit", storage="dedicated")
    for queue, pattern in (("q", "orders.*"), ("q", "*.paid"), ("audit", "#")):
        sql.client.bind(queue, pattern)
    return sql.client


@pytest.mark.parametrize(("pattern", "topic"), [("logs.#", "logs"), ("a.#.b", "a.b")])
def test_a_hash_may_stand_for_no_word(sql, pattern, topic):
    sql.client.bind("q", pattern)
    assert sql.client.publish(topic, 1) == {"q": 1}


def test_every_short_pattern_matches_as_in_amqp(sql):
    patterns = sorted(phrases(["a", "ab", "*", "#"], 4))
    sql.run("select trunkline.bind('q', unnest(%s::text[]))", patterns)
    for topic in phrases(["a", "ab", "b"], 3):
        expected = [p for p in patterns if matches(p.split("."), topic.split("."))]
        assert matching(sql.client, topic) == expected, topic


def test_other_characters_stand_for_themselves(sql):
    words = ["a", "A", "aa", "a+", "a?", "a|b", "(a", "[a]", "a{2}", "^a$", "\\", "\\w", "%", "é"]
    for word in words:
        sql.client.bind("q", f"*.{word}")
    for word in words:
        assert matching(sql.client, f"a.{word}") == [f"*.{word}"]
    assert matching(sql.client, "a+.b") == []


def test_the_longest_pattern_of_wildcards_is_cheap_to_match(sql):
    sql.client.bind("q", "#.a." * 63 + "b")
    sql.run("set statement_timeout = '10s'")
    with refused("TL007"):
        sql.run("select trunkline.publish(%s, '1')", "b." + "a." * 126 + "a")
    assert sql.client.publish("a." * 127 + "b", 1) == {"q": 1}


def test_a_publish_reaches_each_matching_queue_once(bound):
    assert bound.publish("orders.paid", 1) == {"audit": 1, "q": 1}
    assert bound.publish("users.new", 2) == {"audit": 2}
    assert bound.publish_batch("orders.paid", [3, 4]) == {"audit": [3, 4], "q": [2, 3]}
    assert bound.publish_batch("orders.paid", []) == {}
    assert [message.body for message in bound.pop("q", 9)] == [1, 3, 4]
    assert [message.body for message in bound.pop("audit", 9)] == [1, 2, 3, 4]


@pytest.mark.parametrize(("ending", "sent"), [("commit", [1]), ("rollback", [])])
def test_all_copies_share_the_senders_transaction(connect, bound, ending, sent):
    sender = connect().begin()
    sender.client.publish("orders.paid", 1)
    assert bound.peek("q") == bound.peek("audit") == []
    sender.run(ending)
    assert ids(bound.receive("q")) == ids(bound.receive("audit")) == sent


def test_each_copy_gets_the_options_and_the_exact_body(sql, bound):
    sql.run("""
        select trunkline.publish(topic => 'orders.new', body => '{"b":1,  "a":2}', key => 'k',
                                 headers => '{"h": 1}', priority => 1, delay => '1h', ttl => '2h')
    """)
    for queue in ("q", "audit"):
        [copy] = bound.peek(queue)
        assert (copy.raw_body, copy.headers, copy.key) == ('{"b":1,  "a":2}', {"h": 1}, "k")
        assert (copy.priority, copy.state) == (1, "delayed")
        assert copy.expires_at > copy.available_at


def test_each_queue_deduplicates_for_itself(bound):
    bound.publish("orders.new", 1, dedupe="d")
    bound.pop("q")
    assert bound.publish("orders.new", 2, dedupe="d") == {"audit": 1, "q": 2}


@pytest.mark.parametrize("call", ["publish('nowhere', '1'", "publish_batch('nowhere', '{1,2}'"])
def test_a_publish_that_would_be_lost_is_refused_unless_it_may_go_nowhere(sql, call):
    with refused("TL007", 'no queue is bound to topic "nowhere"'):
        sql.run(f"select trunkline.{call})")
    assert sql.rows(f"select * from trunkline.{call}, allow_unbound => true)") == []


def test_bindings_come_and_go(bound):
    assert (bound.bind("q", "x"), bound.bind("q", "x")) == (True, False)
    assert (bound.unbind("q", "*.paid"), bound.unbind("q", "*.paid")) == (True, False)
    assert not bound.unbind("q", "#")
    assert [binding.pattern for binding in bound.list_bindings("q")] == ["orders.*", "x"]
    bound.drop_queue("audit")
    assert bound.list_bindings(topic="bills.paid") == []


def test_a_publisher_waits_for_no_publisher_or_binder(connect, bound):
    connect().begin().client.publish("orders.new", 1)
    binder = connect().begin().client
    binder.bind("q", "#")
    binder.unbind("audit", "#")
    assert connect().begin().client.publish("orders.new", 2) == {"audit": 2, "q": 2}
