import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.dashboard.site import ORIGIN, every_page, fill, words
from trunkline import InvalidArgument
from trunkline.dashboard import Dashboard, guesses


def test_a_password_guards_every_path(visit):
    web = visit(password="sésame:1", authorize=None)
    for path in ("/", "/metrics", "/static/style.css", "/nothing"):
        assert web.get(path).status_code == 401
    assert web.get("/", auth=("anyone", "sésame:1")).status_code == 200
    assert web.get("/", auth=("sésame:1", "")).status_code == 401
    offers = {"Bearer sésame:1": 200, "Bearer sésame": 401, "Basic é": 401, "Basic": 401, "": 401}
    for offer, status in offers.items():
        assert web.get("/metrics", headers={"Authorization": offer.encode()}).status_code == status


def test_guesses_are_limited_but_an_old_password_locks_nobody_out(visit, monkeypatch):
    monkeypatch.setattr(guesses, "monotonic", lambda: 1000)
    web = visit(password="right", authorize=None)

    def offer(password):
        return web.get("/static/icon.svg", auth=("", password))

    assert {offer(old).status_code for old in ["old", ""] * 20} == {401}
    assert offer("right").status_code == 200
    assert [offer(str(n)).status_code for n in range(10)] == [401] * 9 + [429]
    assert (offer("right").status_code, offer("right").headers["Retry-After"]) == (429, "60")
    monkeypatch.setattr(guesses, "monotonic", lambda: 1060)
    assert offer("right").status_code == 200


def test_a_guesser_stops_no_other_client_and_gains_little_from_many_addresses(monkeypatch):
    monkeypatch.setattr(guesses, "monotonic", lambda: 1000)
    limit = guesses.Guesses()

    def tried(hosts):
        return len([limit.note_wrong(h, h.encode()) for h in hosts if not limit.wait(h)])

    assert tried(f"2001:db8::{n:x}" for n in range(1000)) == 10
    assert limit.wait("2001:db8:1::1") == limit.wait("::ffff:192.0.2.1") == 0
    assert tried(f"2001:db8:{n:x}::1" for n in range(1000)) == 99 + 10


def test_it_answers_only_to_known_hosts(visit):
    web = visit(allowed_hosts=["Queues.example"])
    for host in ("localhost:1", "127.0.0.1", "[::1]:8750", "queues.EXAMPLE:443"):
        assert web.get("/workers", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.other.example", "a@localhost", "localhost:x", ""):
        assert web.get("/workers", headers={"Host": host}).status_code == 400


def test_a_change_must_come_from_its_own_origin(web, sql):
    for origin in ("http://other.example", "http://localhost:81", "null", ""):
        assert web.post("/pause?queue=q", headers={"Origin": origin}).status_code == 403
    assert web.post("/pause?queue=q", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    del web.headers["Origin"]
    assert web.post("/pause?queue=q").status_code == 403
    assert not sql.client.describe_queue("q").paused


def test_read_only_offers_and_takes_no_change(visit, sql):
    fill(sql.client)
    web = visit(read_only=True)
    assert not any('method="post"' in page.text for page in every_page(web))
    for action in ("pause", "resume", "redrive"):
        assert "read-only" in words(web.post(f"/{action}?queue=q"), 403)
    assert (sql.client.stats("q").dead, sql.client.describe_queue("q").paused) == (1, False)


def test_every_response_has_the_policy(web):
    for response in (web.get("/"), web.get("/nothing"), web.get("/", headers={"Host": "x"})):
        assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize("options", [{}, {"password": ""}, {"password": "x", "allowed_hosts": "a"}])
def test_it_cannot_be_made_unguarded(options):
    with pytest.raises(InvalidArgument):
        Dashboard("dbname=unused", **options)


def test_it_mounts_under_a_prefix_and_is_read_only_there(dsn, sql):
    async def is_staff(request):
        return request.cookies.get("role") == "staff"

    dashboard = Dashboard(dsn, authorize=is_staff)
    with TestClient(Starlette(routes=[Mount("/admin/queues", dashboard)]), ORIGIN) as web:
        assert web.get("/admin/queues/").status_code == 403
        web.cookies["role"] = "staff"
        page = web.get("/admin/queues")
        assert (page.url.path, 'href="/' in page.text) == ("/admin/queues/", False)
        for relative in ("static/style.css", "queue?queue=q", "metrics"):
            assert web.get(page.url.join(relative)).status_code == 200
        refusal = web.post(page.url.join("pause?queue=q"), headers={"Origin": ORIGIN})
        assert "read-only" in words(refusal, 403)
        web.portal.call(dashboard.close)
