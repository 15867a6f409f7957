"""A page of another origin cannot make the server work, but can link to the playground."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from driver import TINY

ATTEMPTS = {
    "a simple POST": "url => fetch(url + '/v1/completions', {method: 'POST', mode: 'no-cors', body: '{}'})",
    "a beacon": "url => navigator.sendBeacon(url + '/v1/completions', '{}')",
    "a GET": "url => fetch(url + '/generate?length=1', {mode: 'no-cors', referrerPolicy: 'no-referrer'})",
    "an image": "url => { new Image().src = url + '/generate?length=2' }",
    "a frame": "url => document.body.append(Object.assign(document.createElement('iframe'), {src: url + '/generate'}))",
    "a form": """url => document.body.appendChild(Object.assign(
        document.createElement('form'), {method: 'post', action: url + '/generate'})).submit()""",
    "a link": "url => { location = url + '/generate?length=3' }",
}
READ = """url => fetch(url + '/v1/completions', {
    method: 'POST', headers: {'Content-Type': 'application/json'}, body: '{"max_tokens": 2, "ignore_eos": true}'
}).then(reply => reply.json())"""


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body>")


@pytest.fixture
def other_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site.server_port
        site.shutdown()


@pytest.fixture
def page(window_of):
    with window_of("chromium").new_page() as page:
        yield page


def refusals(server):
    with urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics") as metrics:
        return sum(int(line.split()[-1]) for line in metrics if b'status="403"' in line)


# The first is another site, and the second only another port of the server's own.
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_no_way_of_sending_a_request_starts_any_work(window_of, server, other_port, host):
    for name, attempt in ATTEMPTS.items():
        # Closing a tab while it navigates can hang, so each is left to close with the browser.
        page = window_of("chromium").new_page()
        page.goto(f"http://{host}:{other_port}/")
        before = refusals(server)
        page.evaluate(attempt, f"http://127.0.0.1:{server.port}")
        for _ in range(500):
            if refusals(server) > before:
                break
            page.wait_for_timeout(20)
        assert refusals(server) > before, name
    assert server.metric("gpt2_prompt_tokens_total") == 0


def test_a_link_opens_a_playground_that_works(page, start, other_port):
    with start(*TINY) as server:
        url = f"http://127.0.0.1:{server.port}"
        page.goto(f"http://localhost:{other_port}/")
        page.set_content(f'<a href="{url}/">Try it</a>')
        with page.expect_response(f"{url}/info") as listing:
            page.click("a")
        assert listing.value.status == 200
        assert page.evaluate(READ, url)["usage"]["completion_tokens"] == 2
        assert refusals(server) == 0


def test_a_named_origin_is_answered(page, start, other_port):
    origin = f"http://localhost:{other_port}"
    with start(*TINY, "--cors-origin", origin) as server:
        page.goto(origin)
        assert page.evaluate(READ, f"http://127.0.0.1:{server.port}")["usage"]["completion_tokens"] == 2
