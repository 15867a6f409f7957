"""No key or button costs a person their text: the worst cases, by keyboard and by a phone's composition."""

import pytest
from driver import PHONE, PROMPT, WORDS
from playwright.sync_api import expect
from proxy import adding, hang, hang_up

MORE = " and so on and on"


@pytest.fixture
def ui(proxied, proxy):
    proxy.answers["/v1/completions"] = adding(**WORDS)
    return proxied


class PhoneKeyboard:
    """Composes each word letter by letter, and names no key, as Android's keyboards do."""

    def __init__(self, page):
        self.session = page.context.new_cdp_session(page)

    def compose(self, word):
        for end in range(1, len(word) + 1):
            self.session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "windowsVirtualKeyCode": 229})
            self.session.send(
                "Input.imeSetComposition", {"text": word[:end], "selectionStart": end, "selectionEnd": end}
            )

    def commit(self, text):
        self.session.send("Input.insertText", {"text": text})

    def type(self, text):
        for index, word in enumerate(text.split(" ")):
            if index:
                self.commit(" ")
            if word:
                self.compose(word)
                self.commit(word)


@pytest.fixture(params=["keys", "composition"])
def keyboard(request, ui):
    return ui.page.keyboard if request.param == "keys" else PhoneKeyboard(ui.page)


def go_to_end(ui):
    ui["text"].focus()
    ui.press("Control+End")


def test_a_tab_before_the_suggestion_does_nothing(ui, proxy, keyboard):
    ui.failed_requests_are_expected = True
    text = ui.write(PROMPT)
    go_to_end(ui)
    for answer in (hang, hang_up):
        proxy.answers["/v1/suggestions"] = answer
        keyboard.type(" x")
        with ui.page.expect_request("**/v1/suggestions"):
            ui.press("Tab")
        ui.press("Tab")
        keyboard.type(MORE)
        text += f" x{MORE}"
        expect(ui["text"]).to_have_value(text)
    ui.press("Escape", "Tab")
    expect(ui["text"]).not_to_be_focused()


def test_typing_returns_to_the_text_from_wherever_the_focus_went(ui):
    ui.page.get_by_role("switch", name="Suggest").uncheck()
    text = ui.write(PROMPT)

    def open_alternatives():
        ui.tokens.first.press("Enter")
        expect(ui["choices"].locator("[aria-current=true]")).to_be_focused()

    for stray in [
        lambda: None,
        lambda: ui.press("Tab"),
        open_alternatives,
        lambda: (ui.button("Undo").click(), ui.button("Redo").click()),
        lambda: ui.open_tab("Write"),
        ui["temperature"].click,
    ]:
        stray()
        ui.page.keyboard.type(" a b")
        text += " a b"
        expect(ui["text"]).to_have_value(text)

    for tab, box in [("Chat", "message"), ("Score", "passage")]:
        ui.open_tab(tab)
        sample = ui[box].input_value()
        ui.page.keyboard.type(" a b")
        expect(ui[box]).to_have_value(f"{sample} a b")


def test_tab_stays_in_the_text_after_a_continuation_or_a_caret_key(ui):
    ui.write(PROMPT)
    go_to_end(ui)
    ui.press("Control+Enter")
    text = ui.written()
    ui.press("Tab", "Enter", "Enter", "a", "ArrowLeft", "End", "Tab", "Space")
    expect(ui["text"]).to_have_value(f"{text}\n\na ")


def test_enter_backspace_and_paste_go_to_the_text_after_a_click(ui):
    ui["text"].fill("Mine")
    ui.press("Control+a", "Control+c")
    text = ui.write(PROMPT)
    for key, edited in [("Enter", f"{text}\n"), ("Backspace", text), ("Control+v", f"{text}Mine")]:
        ui.button("Undo").click()
        ui.button("Redo").click()
        ui.press(key)
        expect(ui["text"]).to_have_value(edited)


def test_space_still_presses_a_button_that_was_reached_by_keyboard(ui):
    ui["text"].fill(PROMPT)
    ui.set()
    ui["text"].focus()
    ui.press("Escape", "Tab")
    expect(ui.button("Continue")).to_be_focused()
    ui.press("Space")
    expect(ui.tokens).not_to_have_count(0)


def test_typing_stops_the_model_and_is_taken(ui, proxy, keyboard):
    ui.set()
    ui["text"].fill(PROMPT)
    hold = proxy.hold_next_stream(events=3)
    ui.press("Control+Enter")
    expect(ui.tokens).to_have_count(3)
    written = ui["text"].input_value()
    keyboard.type(MORE)
    assert ui.written() == written + MORE
    assert hold.abandoned.wait(10)
    for text in (written, PROMPT):
        ui.button("Undo").click()
        expect(ui["text"]).to_have_value(text)


def test_a_suggestion_can_be_tapped_in_the_middle_of_a_composed_word(visit, api):
    ui = visit(**PHONE)
    keyboard = PhoneKeyboard(ui.page)
    ui.button("Blank").tap()
    keyboard.type("It was ")
    keyboard.compose("th")
    [first, *_] = api.post("v1/suggestions", prompt="It was th")["data"]
    expect(ui["tokens"]).to_have_attribute("data-suggestion", first["text"])
    ui["suggestions"].get_by_role("button").first.tap()
    keyboard.type(MORE)
    expect(ui["text"]).to_have_value(f"It was th{first['text']}{MORE}")


def test_a_word_that_is_composed_over_a_selection_can_be_undone(ui):
    keyboard = PhoneKeyboard(ui.page)
    ui.button("Blank").click()
    keyboard.type("all my work")
    ui.press("Control+a")
    keyboard.type("oops")
    ui.button("Undo").click()
    expect(ui["text"]).to_have_value("all my work")


def test_a_message_that_is_composed_while_another_waits_outlasts_a_reply_and_a_failure(ui, proxy):
    ui.failed_requests_are_expected = True
    keyboard = PhoneKeyboard(ui.page)
    ui.open_tab("Chat")
    ui.set()
    ui["message"].fill("")
    keyboard.type("Hello")
    hold = proxy.hold_next_stream(events=0)
    ui.press("Enter")
    expect(ui.page.locator(".ending")).to_have_text("Waiting for the server…")
    keyboard.compose("An")
    hold.end_with(b"")
    expect(ui["message"]).to_have_value("Hello\nAn")
    keyboard.type(" then")
    ui.button("Retry").click()
    ui.replied()
    expect(ui.questions).to_have_text(["Hello"])
    expect(ui["message"]).to_have_value("An then")
