import html
import re

import pytest

from tests.dashboard.site import ODD_NAME, ODD_TEXT, every_page, fill, words
from tests.sql.clock import SECOND, Clock
from tests.support import ids

Q = {"queue": "q"}


def listed(response):
    return re.findall(r'<th scope="row"><a [^>]*>([^<]*)', response.text)


def test_the_list_puts_trouble_first_and_filters_sorts_and_pages(web, sql):
    for n in range(30):
        sql.client.create_queue(f"idle {n:02}")
    sql.client.send_batch("q", [1, 2])
    sql.client.pause("idle 07")
    assert listed(web.get("/"))[:3] == ["q", "idle 07", "idle 00"]
    assert "q No consumer 2" in words(web.get("/"))
    assert listed(web.get("/?search=LE+1&sort=name")) == [f"idle {n}" for n in range(10, 20)]
    assert listed(web.get("/?sort=name&start=29")) == ["idle 29", "q"]
    assert "No dead letters" in words(web.get("/?show=dead"))


def test_charts_show_the_history_and_a_stale_one_is_said_to_be(web, sql):
    clock = Clock(sql)
    assert "Upkeep has not sampled 1 of 1" in words(web.get("/"))
    for _ in range(3):
        sql.client.send_batch("q", range(80))
        clock.advance(40 * SECOND)
        sql.client.upkeep()
    for page in (words(web.get("/")), words(web.get("/queue", params=Q))):
        assert "UTC · 240 / 0 / 0" in page
        assert "UTC · 2 / 0" in page
        assert "UTC · 2m" in page
        assert "Upkeep has not" not in page
    clock.advance(120 * SECOND)
    assert "The last sample is stale" in words(web.get("/queue", params=Q))


def test_an_estimate_is_marked(web, sql):
    sql.client.send_batch("q", range(10_000))
    assert "≈" not in words(web.get("/queue", params=Q))
    sql.client.send_batch("q", range(10_000))
    assert "Ready ≈ 20,000" in words(web.get("/queue", params=Q))


def test_a_message_is_explained_in_each_state(web, sql):
    fill(sql.client)
    seen = [words(web.get("/message", params=Q | {"id": id})) for id in range(1, 7)]
    expected = ["Attempt 1 now boom", "archived at", "holds it", "is ready", "behind message 4"]
    assert [text in page for text, page in zip(expected, seen, strict=False)] == [True] * 5
    assert all('"text": "secret"' in page and '"header": "secret"' in page for page in seen[:3])
    assert "No message has had this id" in seen[5]


def test_messages_come_a_page_at_a_time_and_a_large_body_is_cut(web, sql):
    sql.client.send_batch("q", ["x" * 2_000_000, *range(29)])
    first = web.get("/messages", params=Q)
    assert (len(listed(first)), "after=25" in first.text) == (25, True)
    assert listed(web.get("/messages?queue=q&after=27")) == ["#28", "#29", "#30"]
    large = web.get("/message?queue=q&id=1")
    assert "cut at 50,000" in words(large)
    assert len(first.text) + len(large.text) < 100_000


def test_it_pauses_and_resumes(web, sql):
    assert "Paused Resume" in words(web.post("/pause", params=Q))
    assert sql.client.describe_queue("q").paused
    assert "Idle Pause" in words(web.post("/resume", params=Q))
    assert web.get("/pause", params=Q).status_code == 405
    assert not sql.client.describe_queue("q").paused


def test_it_groups_dead_letters_and_redrives_one_a_group_or_all(web, sql):
    sql.client.send_batch("q", range(5))
    errors = ["no order 1001", "down", "no order 1002", "down", "other"]
    for message, error in zip(sql.client.receive("q", 5), errors, strict=True):
        sql.client.reject(message, error=error)
    assert "2 no order #" in words(web.get("/dead-letters", params=Q))
    for chosen, left in [({"cause": "no order #"}, [2, 4, 5]), ({"id": 4}, [2, 5]), ({}, [])]:
        assert "Redrove" in words(web.post("/redrive", params=Q | chosen))
        assert ids(sql.client.dead_letters("q")) == left


def test_users_text_stays_text(web, sql):
    fill(sql.client, ODD_NAME, ODD_TEXT, error=ODD_TEXT + "\x1b\u202e")
    sql.run("select trunkline.heartbeat(%s, array[%s], '{1}')", ODD_TEXT, ODD_NAME)
    pages = every_page(web, ODD_NAME)
    for page in pages:
        assert ODD_NAME in words(page)
        assert not re.search("<i |\x1b|\u202e", page.text)
    assert ODD_TEXT + "\\x1b\\u202e" in words(pages[5])
    for page in (web.get("/", params={"search": ODD_NAME}), web.get(f"/queue?queue={ODD_TEXT}")):
        assert "<i " not in page.text
    paused = web.post("/pause", params={"queue": ODD_NAME})
    assert re.fullmatch(r"queue\?queue=[\w.%]+", paused.history[0].headers["location"])
    assert f"{ODD_NAME} Paused" in words(paused)


def test_a_bad_address_gets_a_page_that_says_so(web):
    expected = {
        "/nothing": 404,
        "/queue?queue=missing": 404,
        "/queue": 400,
        "/queue?queue=a%00b": 400,
        "/queue?queue=q&span=1y": 400,
        "/?sort=x": 400,
        "/?start=-1": 400,
        "/message?queue=q": 400,
        "/message?queue=q&id=9999999999999999999": 400,
        "/messages?queue=q&after=%C2%B2": 400,
    }
    assert {path: web.get(path).status_code for path in expected} == expected
    assert "Back to the queues" in words(web.post("/redrive?queue=q&id="), 400)


def test_a_failing_database_gives_503_and_no_secret(visit, dsn, empty_dsn):
    refused = visit(dsn.replace("app-secret", "wrong-secret"))
    assert "secret" not in words(refused.get("/"), 503)
    assert refused.get("/metrics").status_code == 503
    assert "install" in words(visit(empty_dsn).get("/"), 503)


@pytest.fixture
def watcher_dsn(sql, dsn, admin_dsn):
    with type(sql)(admin_dsn) as admin:
        admin.run("create role onlooker login password 'app-secret'")
        yield dsn.replace("//app:", "//onlooker:")
        admin.run("drop owned by onlooker; drop role onlooker")


def test_a_monitor_sees_only_its_queues_and_no_bodies(visit, sql, watcher_dsn):
    web = visit(watcher_dsn)
    for queue in ("q", "private"):
        fill(sql.client, queue)
        sql.run("select trunkline.heartbeat('w', array[%s], '{1}')", queue)
    assert "No queues" in words(web.get("/"))
    assert "queue=" not in words(web.get("/metrics"))

    sql.client.grant("q", "onlooker", "monitor")
    sql.client.upkeep()
    seen = " ".join(map(words, [*every_page(web), web.get("/metrics")]))
    assert "boom" in seen
    assert not re.search("secret|private|Pause|Yes, redrive", seen)
    assert web.get("/queue?queue=private").status_code == 403
    assert [web.post(f"/{act}", params=Q).status_code for act in ("pause", "redrive")] == [403] * 2


def test_headers_that_python_cannot_hold_fail_no_page(web, sql):
    sql.run("""select trunkline.send_batch('q', '{1, 2}', headers => '{"a": 1e5000}')""")
    sql.client.reject_batch(sql.client.receive("q"))
    assert sum("0" * 5000 in words(page) for page in every_page(web)) == 2


def test_the_search_for_an_id_carries_the_queues_exact_name(web, sql):
    sql.client.create_queue(name := ODD_NAME + "\u202e")
    page = web.get("/messages", params={"queue": name}).text
    assert html.unescape(re.search('name="queue" value="([^"]*)"', page)[1]) == name
