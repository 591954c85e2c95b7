import asyncio

import httpx
import pytest

from api import create_app
from models import OrderPlaced, invoices, migrate, webhooks

pytestmark = pytest.mark.anyio

ADA, BOB = "ada@example.com", "bob@example.com"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def trunkline_template(trunkline_template):
    migrate(trunkline_template)
    return trunkline_template


@pytest.fixture
async def app(trunkline, mail_server, partner, monkeypatch):
    """On the test's own database, since the plugin has set TRUNKLINE_DSN."""
    monkeypatch.setenv("SMTP_SERVER", f"{mail_server.host}:{mail_server.port}")
    monkeypatch.setenv("WEBHOOK_URL", partner.url)
    app = create_app()
    yield app
    await app.state.engine.dispose()


@pytest.fixture
async def web(app):
    """Calls the application without its lifespan, so handlers run only when a test drains."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as web:
        yield web


async def place(web, reference, customer=ADA):
    order = {"reference": reference, "customer": customer, "cents": 1250}
    return (await web.post("/orders", json=order)).status_code


async def status(web, reference):
    return (await web.get(f"/orders/{reference}")).json()


async def test_an_order_and_its_messages_commit_together(web, trunkline):
    assert await place(web, "A1") == 201
    assert await place(web, "A1") == 409  # fails at the commit, after both sends
    trunkline.assert_sent(invoices, OrderPlaced("A1", ADA, 1250), times=1)
    trunkline.assert_sent(webhooks, key=ADA, times=1)


async def test_the_invoice_waits_for_the_mail_server(app, web, trunkline, mail_server):
    mail_server.reply = "451 Try again later"
    await place(web, "A1")
    [error] = await trunkline.drain_async(app.state.worker, raise_errors=False)
    assert error.smtp_code == 451
    assert await status(web, "A1") == {"invoiced": False, "announced": True}

    mail_server.reply = "250 OK"
    trunkline.skip_to_next(invoices)
    await trunkline.drain_async(app.state.worker)
    [mail] = mail_server.inbox
    assert (mail["To"], mail.get_content().strip()) == (ADA, "Total: 12.50")
    assert await status(web, "A1") == {"invoiced": True, "announced": True}


async def test_a_failing_webhook_holds_back_only_its_customer(app, web, trunkline, partner):
    partner.statuses = {"A1": 503}
    for reference, customer in [("A1", ADA), ("A2", ADA), ("B1", BOB)]:
        await place(web, reference, customer)
    await trunkline.drain_async(app.state.worker)
    assert partner.accepted == ["B1"]

    partner.statuses = {}
    trunkline.skip_to_next(webhooks)
    await trunkline.drain_async(app.state.worker)
    assert partner.accepted == ["B1", "A1", "A2"]
    assert partner.calls.count(("A1", "webhooks-1")) == 2


async def test_a_refused_webhook_becomes_a_dead_letter(app, web, trunkline, partner):
    partner.statuses = {"A1": 422}
    await place(web, "A1")
    await trunkline.drain_async(app.state.worker)
    [letter] = trunkline.client.dead_letters(webhooks)
    assert letter.errors[-1]["error"] == "the partner answered 422"


async def test_the_worker_runs_in_the_lifespan(app, web):
    async with app.router.lifespan_context(app), asyncio.timeout(20):
        await place(web, "A1")
        while not all((await status(web, "A1")).values()):
            await asyncio.sleep(0.01)
