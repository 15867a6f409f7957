import shutil

import pytest
from driver import TINY, Api, Playground
from playwright.sync_api import expect, sync_playwright
from proxy import Proxy

expect.set_options(timeout=15_000)


# Not for the session: Playwright's event loop would still be running when other tests start theirs.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH; on Debian, `apt-get install chromium`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def window(browser):
    """Shared, because a tab opens much faster than a window, and the page keeps nothing outside its tab."""
    context = browser.new_context()
    context.new_page()
    return context


@pytest.fixture(scope="module")
def server(start):
    with start(*TINY) as server:
        yield server


@pytest.fixture
def api(server):
    return Api(server.port)


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def visit(browser, window, server):
    """Opens the page, and in the end fails the test on a policy violation, a console error or a foreign request."""
    opened = []

    def open_page(url=None, *, before=lambda _: None, ready=True, **options):
        page = (browser.new_context(**options) if options else window).new_page()
        opened.append(Playground(page, url or Api(server.port).url))
        before(page)
        opened[-1].load(ready)
        return opened[-1]

    yield open_page
    for playground in opened:
        playground.page.close()
    assert [fault for playground in opened for fault in playground.faults] == []


@pytest.fixture
def ui(visit):
    return visit()
