"""What the tabs share: the key, the strip, the curl command, and the layout."""

import json
import re

import pytest
from driver import CONTEXT, LOW_CONTRAST, PHONE, TINY, Api, refusal, run_shell, shown
from playwright.sync_api import expect
from proxy import answer_with, hang, hang_up

KEY = "correct-horse"
AWKWARD = 'It\'s "$HOME" `date` $(date) \\ ! %s 😀\nnext line'

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_the_policy_stops_strings_becoming_markup(ui):
    policy = ui.page.reload().headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    with ui.page.expect_console_message(lambda message: message.text.startswith("violation")):
        refused = ui.page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }")
    assert refused == "TypeError"
    assert ui.faults, "a violation must fail a test"
    ui.page.close()
    ui.faults.clear()


def test_the_key_is_asked_for_and_kept_for_the_tab(visit, start):
    with start(*TINY, "--api-key", KEY) as server:
        ui = visit(Api(server.port).url, ready=False)
        expect(ui["key"]).to_be_focused()
        ui.page.keyboard.type("wrong\n")
        expect(ui["key-problem"]).to_have_text("The server did not accept that key.")
        ui.press("Escape")
        expect(ui["banner"]).to_contain_text("Enter the API key")

        ui["text"].fill("Hello")
        ui.set()
        ui.button("Continue").click()
        expect(ui["key"]).to_be_focused()
        ui.page.keyboard.type(f"{KEY}\n")
        text = ui.written()
        expect(ui["banner"]).to_be_hidden()

        assert KEY not in ui.page.content()
        output = run_shell(f"API_KEY={KEY}\n{ui['curl'].text_content()}")
        assert "Hello" + shown(output) == text != "Hello"

        ui.reload()
        kept = ui.page.evaluate("JSON.stringify([localStorage, document.cookie])")
        assert "Hello" in kept
        assert KEY not in kept
        other_tab = ui.page.context.new_page()
        other_tab.goto(ui.url)
        expect(other_tab.locator("#key")).to_be_visible()
        other_tab.close()
        ui.page.close()


def test_the_page_follows_a_server_that_gains_and_loses_a_key(visit, proxy):
    locked = {"*": answer_with(401, refusal("no key", "invalid_api_key"))}
    proxy.answers["/info"] = locked["*"]
    ui = visit(proxy.url, ready=False)
    ui.button("Cancel").click()
    expect(ui["state"]).to_have_text("Locked")
    ui["temperature"].fill("1.5")
    proxy.answers = {}
    ui.connected()
    expect(ui["temperature"]).to_have_value("1.5")
    expect(ui.button("API key")).to_be_hidden()
    expect(ui["curl"]).not_to_contain_text("API_KEY")

    ui["text"].fill("Mine")
    proxy.answers = locked
    expect(ui["state"]).to_have_text("Locked")
    ui.press("Control+Enter")
    expect(ui["write-error"]).to_contain_text("needs an API key")
    ui.page.keyboard.type(" alone")
    expect(ui["text"]).to_have_value("Mine alone")


def test_the_key_dialog_closes_when_no_key_is_needed_and_withheld_metrics_do_not_cost_a_key(visit, proxy):
    refuse = answer_with(401, refusal("no key", "invalid_api_key"))
    proxy.answers = {"/info": refuse, "/metrics": refuse}
    ui = visit(proxy.url, ready=False)
    expect(ui["key"]).to_be_visible()
    del proxy.answers["/info"]
    expect(ui["key"]).to_be_hidden()

    ui.page.evaluate("key => sessionStorage.setItem('gpt2-server-key', key)", KEY)
    ui.reload()
    with ui.page.expect_request("**/v1/completions") as sent:
        ui.write("Hello")
    assert sent.value.headers["authorization"] == f"Bearer {KEY}"


def test_each_tabs_curl_command_prints_its_result(visit, proxy, api):
    ui = visit(proxy.url, permissions=["clipboard-read", "clipboard-write"])

    def run_copied():
        ui.button("Copy curl").click()
        expect(ui["copied"]).to_have_text("Copied")
        command = ui.page.evaluate("navigator.clipboard.readText()")
        assert ui.url in command
        return shown(run_shell(command))

    text = ui.write(AWKWARD)
    assert AWKWARD + run_copied() == text != AWKWARD
    ui.open_tab("Chat")
    reply = ui.say(AWKWARD)
    assert run_copied() == reply != ""
    ui.score(AWKWARD)
    assert json.loads(run_copied())["surprisal"] == pytest.approx(api.score(AWKWARD)["surprisal"])


def test_curl_takes_a_text_too_long_for_an_argument(ui, api):
    prompt = "It's 100% 日本語日本語日本語 \\n " * 4000
    assert len(prompt.encode()) > 128 * 1024
    ui.set()
    ui["text"].fill(prompt)
    assert run_shell(ui["curl"].text_content()) == api.complete(prompt, prompt_overflow="window")["text"]


def test_the_strip_shows_the_servers_figures(visit, start):
    with start(*TINY, "--memory-limit", "200MiB") as server:
        ui = visit(Api(server.port).url)
        expect(ui["memory"]).to_have_text(re.compile(r"^[1-9]\d* of 200 MiB limit$"))
        expect(ui["queue"]).to_have_text("0 waiting, 0 running")
        expect(ui["kv"]).to_have_text("0.0% in use")
        expect(ui["context"]).to_contain_text(f"of {CONTEXT} tokens")
        ui.write("Hello")
        expect(ui["speed"]).to_contain_text(re.compile(r"peak [1-9]"))
        ui.page.close()


def test_the_strip_copes_with_missing_metrics(ui):
    page = """vllm:num_requests_waiting 3.0
vllm:num_requests_running 16.0
vllm:kv_cache_usage_perc 0.625
gpt2_memory_planned_bytes{part="weights"} 104857600.0
gpt2_memory_planned_bytes{part="kv_pool"} 5.24288e7
"""
    ui.page.route("**/metrics", lambda route: route.fulfill(body=page))
    expect(ui["queue"]).to_have_text("3 waiting, 16 running")
    expect(ui["kv"]).to_have_text("62.5% in use")
    expect(ui["memory"]).to_have_text("150 MiB planned")

    ui.failed_requests_are_expected = True
    ui.page.route("**/metrics", lambda route: route.fulfill(status=404))
    expect(ui["queue"]).to_have_text("\N{EN DASH}")
    expect(ui["banner"]).to_be_hidden()
    ui.write("Hello")


def test_a_hidden_page_does_not_poll(ui):
    with ui.page.expect_request_finished(lambda request: request.url.endswith("/metrics")):
        pass
    ui.page.evaluate(SET_HIDDEN, True)
    since = ui.page.evaluate("performance.now()")
    ui.page.wait_for_timeout(2500)
    polls = ui.page.evaluate("url => performance.getEntriesByName(url).map(e => e.startTime)", f"{ui.url}metrics")
    assert max(polls) <= since
    with ui.page.expect_request("**/metrics"):
        ui.page.evaluate(SET_HIDDEN, False)


def test_copying_works_without_the_clipboard_api(visit):
    ui = visit(before=lambda page: page.add_init_script("delete Navigator.prototype.clipboard"))
    command = ui["curl"].text_content()
    ui.button("Copy curl").click()
    expect(ui["copied"]).to_have_text("Copied")
    ui.button("Blank").click()
    ui.press("Control+V")
    expect(ui["text"]).to_have_value(command)


def test_arrow_keys_move_between_tabs(ui):
    ui.press("Tab")
    for key, name in [("ArrowRight", "Chat"), ("End", "Score"), ("ArrowRight", "Write"), ("ArrowLeft", "Score")]:
        ui.press(key)
        expect(ui.page.get_by_role("tab", name=name, selected=True)).to_be_focused()
        expect(ui.page.get_by_role("tabpanel")).to_have_accessible_name(name)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_tab_fits_a_phone_and_can_be_read(visit, scheme):
    ui = visit(**{**PHONE, "viewport": {"width": 320, "height": 640}}, color_scheme=scheme)
    red = ui.page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")
    assert (red < 128) == (scheme == "dark")

    def check():
        assert ui.page.evaluate("document.documentElement.scrollWidth") == 320
        assert ui.page.evaluate(LOW_CONTRAST) == []

    expect(ui.button("Continue")).to_be_in_viewport(ratio=1)
    long_word = "w" * 80
    ui.write(long_word)
    # Otherwise the caret would not be where the letters are.
    assert ui["text"].evaluate("area => area.scrollHeight === area.clientHeight")
    ui.tokens.last.tap(force=True)
    expect(ui["text"]).not_to_be_focused()
    expect(ui["alternatives"]).to_be_in_viewport(ratio=1)
    check()
    ui.press("Escape")
    ui.open_tab("Chat")
    ui.say(long_word)
    check()
    ui.score(f"a {long_word}", "Another text")
    check()


def places(buttons):
    return buttons.evaluate_all("all => all.map(button => [button.textContent, button.getBoundingClientRect()])")


@pytest.mark.parametrize(
    ("tab", "path"), [("Write", "/v1/completions"), ("Chat", "/v1/chat/completions"), ("Score", "/v1/surprisal")]
)
def test_buttons_keep_their_place_and_meaning_on_a_phone(visit, proxy, tab, path):
    ui = visit(proxy.url, **PHONE)
    ui.failed_requests_are_expected = True
    ui.open_tab(tab)
    name = tab.lower()
    buttons = ui[name].locator(".bottom button")
    before = places(buttons)
    assert buttons.evaluate_all("all => all.every(button => button.scrollWidth <= button.clientWidth)")

    proxy.answers[path] = hang
    ui[f"{name}-go"].dblclick()
    expect(ui[f"{name}-stop"]).to_be_enabled()
    assert places(buttons) == before
    ui[f"{name}-stop"].dblclick()
    expect(ui[f"{name}-stop"]).to_be_disabled()

    proxy.answers = {"*": hang_up}
    expect(ui["banner"]).to_contain_text("not answering")
    ui[f"{name}-go"].tap()
    expect(ui[f"{name}-error"]).to_be_in_viewport(ratio=1)
    assert places(buttons) == before
    expect(buttons.last).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(("width", "height"), [(320, 568), (844, 390)])
def test_a_low_screen_is_usable_with_notices_showing(visit, proxy, width, height):
    ui = visit(proxy.url, **{**PHONE, "viewport": {"width": width, "height": height}})
    ui.failed_requests_are_expected = True
    proxy.answers = {"*": hang_up}
    expect(ui["banner"]).to_contain_text("not answering")
    for tab, scroller in [("Write", "editor"), ("Chat", "turns"), ("Score", "result")]:
        # Without a tap between them, two quick taps on the main button's place would be a double tap.
        ui.page.get_by_role("tab", name=tab).tap()
        name = tab.lower()
        expect(ui[f"{name}-go"]).to_be_in_viewport(ratio=1)
        ui[f"{name}-go"].tap()
        expect(ui[f"{name}-error"]).to_contain_text("reached")
        assert ui[scroller].bounding_box()["height"] >= 120
        assert ui.page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, width]
        expect(ui[f"{name}-go"]).to_be_in_viewport(ratio=1)


def test_two_taps_on_undo_are_two_undos(visit):
    ui = visit(**PHONE)
    sample = ui["text"].input_value()
    ui.button("News").tap()
    ui.button("Recipe").tap()
    box = ui.button("Undo").bounding_box()
    for _ in range(3):
        ui.page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(ui["text"]).to_have_value(sample)


def test_the_second_click_of_a_slow_double_click_starts_nothing(ui):
    text = ui.write("Hello")
    ui.page.mouse.down(click_count=2)
    ui.page.mouse.up(click_count=2)
    assert ui.written() == text
