import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.site import ODD_NAME, ODD_TEXT, PAGES, fill, root_of, serving
from tests.support import ids
from trunkline.dashboard.formats import link

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, dsn, sql):
    """A page that must log no error, such as a breach of the policy, and ask no other host."""
    with serving(dsn) as (printed, _), browser.new_context(base_url=root_of(printed)) as context:
        url = root_of(printed)
        page = context.new_page()
        page.goto(printed)
        page.set_default_timeout(10_000)
        faults = []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        yield page
        assert faults == []


def test_the_link_signs_in_and_leaves_its_password_nowhere(browser, dsn, sql):
    fill(sql.client)
    with (
        serving(dsn) as (first, process),
        serving(dsn) as (second, _),
        browser.new_context() as context,
    ):
        url, password = first.split("?password=")
        page = context.new_page()
        assert page.goto(url).status == 401
        expect(page.locator("body")).to_contain_text("open the link")
        assert page.goto(f"{root_of(second)}?password={password}").status == 401

        asked = []
        page.on("request", lambda request: asked.append(request))
        page.goto(f"data:text/html,<a href='{first}'>from another site</a>")
        page.get_by_role("link").click()
        expect(page.get_by_role("link", name="q", exact=True)).to_be_visible()
        assert page.url == url
        assert page.evaluate("document.referrer + document.cookie") == ""
        asked_after = asked[[request.url for request in asked].index(first) + 1 :]
        assert url in [request.url for request in asked_after]
        for request in asked_after:
            assert password not in f"{request.url} {request.all_headers()}"

        assert page.goto(second).status == 200
        page.goto(url + link("message", queue="q", id=1))
        expect(page.locator("main")).to_contain_text("secret")
        process.terminate()
        assert password not in "".join(process.communicate())


def test_an_operator_pauses_a_queue_and_redrives_a_group(page, sql):
    fill(sql.client, ODD_NAME, ODD_TEXT, error=ODD_TEXT)
    page.goto("./")
    page.get_by_role("link", name=ODD_NAME).click()
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert sql.client.describe_queue(ODD_NAME).paused

    page.get_by_label("This queue").get_by_text("Dead letters").click()
    expect(page.locator(".causes code")).to_have_text(ODD_TEXT)
    assert page.locator("#odd").count() == 0
    page.get_by_role("button", name="Redrive", exact=True).click()
    page.get_by_role("button", name="Yes, redrive").click()
    expect(page.get_by_role("status")).to_contain_text("Redrove 1 message")
    assert 1 in ids(sql.client.peek(ODD_NAME))

    page.get_by_label("Go to message id").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator(".history")).to_contain_text(ODD_TEXT)


def test_every_page_fits_its_screen_in_light_and_dark(page, sql):
    name = "W" * 80
    fill(sql.client, name, "x" * 500, error="y" * 500)
    sql.run("select trunkline.heartbeat(%s, array[%s], '{1}')", "w" * 200, name)
    sql.client.upkeep()
    backgrounds = set()
    for path in ["./", "workers", *(link(each, queue=name, id=1) for each in PAGES)]:
        page.goto(path)
        for width, scheme in [(360, "light"), (800, "dark"), (1280, "dark")]:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            too_wide = page.evaluate(
                "[...document.querySelectorAll('html, .card')]"
                ".filter(box => box.scrollWidth > box.clientWidth).length"
            )
            assert too_wide == 0, (path, width)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_the_page_refreshes_itself(page, sql):
    page.clock.install()
    page.goto("./")
    sql.client.send_batch("q", range(42))
    page.clock.fast_forward(5000)
    expect(page.locator(".tile").first).to_contain_text("42")
