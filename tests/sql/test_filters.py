import pytest

from tests.support import ids


@pytest.mark.parametrize("options", [{}, {"priority": 1}])
def test_a_filter_is_json_containment(sql, options):
    client = sql.client
    bodies = [{"a": 1}, {"a": 1, "b": {"c": [1, 2]}}, {"a": "1"}, [{"a": 1}], 7]
    headers = [{"to": "x"}, {"to": "y", "n": 1}, None, {"to": "x"}, None]
    client.configure_queue("q", max_attempts=None)
    client.send_batch("q", bodies, headers_each=headers, **options)

    def matches(**filters):
        return ids(client.receive("q", 9, lease=0, **filters))

    assert matches(body_contains={"a": 1}) == [1, 2]
    assert matches(body_contains={"b": {"c": [2]}}) == [2]
    assert matches(body_contains={"a": 2}) == []
    assert matches(headers_contain={"to": "x"}) == [1, 4]
    assert matches(headers_contain={"to": "x"}, body_contains={"a": 1}) == [1]
    assert matches(headers_contain={}) == [1, 2, 3, 4, 5]
    assert sql.column("select id from trunkline.receive('q', 9, body_contains => '7')") == [5]


def test_what_a_filter_passes_over_is_untouched_and_not_held(sql, connect):
    client = sql.client
    client.send_batch("q", [{"n": n} for n in range(1, 2001)])
    assert ids(client.receive("q", body_contains={"n": 1999})) == [1999]
    assert ids(connect().begin().client.receive("q", body_contains={"n": 2000})) == [2000]
    assert [(m.id, m.attempt) for m in client.receive("q", 2000)] == [
        (n, 1) for n in range(1, 1999)
    ]


def test_a_body_that_jsonb_cannot_hold_fails_no_filter(sql):
    odd = [r'{"a": 1, "b": "\u0000"}', '{"a": 1e400000}', r'"\ud800"']
    sql.run("select trunkline.send_batch('q', %s::text[]::json[])", [*odd, '{"a": 2}'])
    assert ids(sql.client.receive("q", 9, body_contains={"a": 2})) == [4]
    assert ids(sql.client.receive("q", 9)) == [1, 2, 3]


def test_a_filter_keeps_a_keys_order(sql):
    client = sql.client
    for kind in "abbab":
        client.send("q", {"kind": kind}, key="k")
    wanted = {"body_contains": {"kind": "b"}, "per_key": 9}
    assert client.receive("q", 9, **wanted) == []
    assert ids(client.pop("q")) == [1]
    assert ids(client.receive("q", 9, **wanted)) == [2, 3]


def test_a_filter_keeps_priorities_delays_and_limits(sql):
    client = sql.client
    client.configure_queue("q", max_leased=2)
    client.send("q", {"a": 1}, delay=3600)
    client.send("q", {"a": 2}, priority=2)
    client.send_batch("q", [{"a": 1}] * 2)
    client.send("q", {"a": 1}, priority=1)
    assert ids(client.receive("q", 9, body_contains={"a": 1})) == [5, 3]
