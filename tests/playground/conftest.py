import contextlib
import functools
import itertools
import shutil

import pytest
from driver import TINY, Api, Playground
from playwright.sync_api import expect, sync_playwright
from proxy import Proxy

expect.set_options(timeout=15_000)

TEST_NUMBERS = itertools.count()


def installed(program):
    path = shutil.which(program)
    assert path, f"these tests need `{program}` on PATH; on Debian, `apt-get install {program}`"
    return path


@pytest.fixture
def engine():
    """A test that is marked with `driver.in_each_browser` overrides it."""
    return "chromium"


def launch(playwright, engine):
    if engine == "chromium":
        # The headless shell is the same engine without the browser's own interface, and takes a third less CPU time.
        path = shutil.which("chromium-headless-shell") or installed("chromium")
        return playwright.chromium.launch(executable_path=path)
    # This channel drives an ordinary Firefox through WebDriver BiDi, but loses a page that Back takes from the cache.
    uncached = {"browser.sessionhistory.max_total_viewers": 0}
    return playwright.firefox.launch(
        executable_path=installed("firefox-esr"), channel="moz-firefox", firefox_user_prefs=uncached
    )


# Not for the session: Playwright's event loop would still be running when other tests start theirs.
@pytest.fixture(scope="module")
def window_of():
    """Each browser's window is shared, because a tab opens much faster. It opens when it is first needed."""
    with sync_playwright() as playwright, contextlib.ExitStack() as browsers:

        @functools.cache
        def open_window(engine):
            window = browsers.enter_context(launch(playwright, engine)).new_context()
            window.new_page()
            return window

        yield open_window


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
def visit(window_of, engine, server, proxy):
    """Opens the page, and in the end fails the test on a policy violation, a console error or a foreign request.

    It asks for the proxy so that the proxy outlasts every page.
    """
    opened = []
    with contextlib.ExitStack() as stack:
        # Under a host name of its own, a test starts with an empty storage.
        host = f"test{next(TEST_NUMBERS)}.localhost"

        def open_page(url=None, *, before=lambda _: None, ready=True, **options):
            window = window_of(engine)
            window = stack.enter_context(window.browser.new_context(**options)) if options else window
            url = (url or Api(server.port).url).replace("127.0.0.1", host)
            opened.append(Playground(stack.enter_context(window.new_page()), url))
            before(opened[-1].page)
            opened[-1].load(ready)
            return opened[-1]

        yield open_page
    assert [fault for playground in opened for fault in playground.faults] == []


@pytest.fixture
def ui(visit):
    return visit()


@pytest.fixture
def proxied(visit, proxy):
    return visit(proxy.url)
