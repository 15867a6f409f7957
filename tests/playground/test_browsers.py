"""What depends on the browser: storage, addresses, undo, selection and suggestions."""

import pytest
from driver import PROMPT, WORDS, in_each_browser
from playwright.sync_api import expect
from proxy import adding

pytestmark = in_each_browser

STORED = "Object.entries(localStorage)"
SELECTED = "area => area.value.slice(area.selectionStart, area.selectionEnd)"
GHOST = "layer => getComputedStyle(layer, '::after').content"
FILL_STORAGE = """() => {
    for (let size = 2 ** 22, name = 0; size >= 1; name += 1) {
        try { localStorage.setItem(name, "x".repeat(size)) } catch { size /= 2 }
    }
}"""
BLOCK_STORAGE = """
for (const name of ["localStorage", "sessionStorage"]) {
    Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError") } });
}"""


def expect_tab(ui, name):
    expect(ui.page.get_by_role("tabpanel")).to_have_accessible_name(name)


def type_at_end(ui, text):
    ui["text"].focus()
    ui.press("Control+End")
    ui.page.keyboard.type(text)


def drag_over(ui, first, last):
    start, end = first.bounding_box(), last.bounding_box()
    ui.page.mouse.move(start["x"] + 1, start["y"] + start["height"] / 2)
    ui.page.mouse.down()
    ui.page.mouse.move(end["x"] + end["width"] - 1, end["y"] + end["height"] / 2, steps=3)
    ui.page.mouse.up()


def expect_texts(ui, key, *texts):
    for text in texts:
        ui.press(key)
        expect(ui["text"]).to_have_value(text)


def test_work_outlasts_a_reload_and_leaving_until_it_is_cleared(ui):
    sample = ui["text"].input_value()
    text = ui.write(PROMPT)
    tokens = ui.tokens.count()
    ui.open_tab("Chat")
    ui["system"].fill("Two talk.")
    reply = ui.say("Hello")
    ui.score("One text", "Another")
    totals = ui.figures("Total bits").all_text_contents()
    ui.open_tab("Chat")
    ui["message"].fill("Not sent yet")

    def expect_everything():
        expect_tab(ui, "Chat")
        for name, value in {
            "text": text,
            "system": "Two talk.",
            "message": "Not sent yet",
            "top_k": "30",
            "seed": "5",
        }.items():
            expect(ui[name]).to_have_value(value)
        expect(ui.tokens).to_have_count(tokens)
        assert ui.replies.all_text_contents() == [reply]
        expect(ui.figures("Total bits")).to_have_text(totals)

    ui.reload()
    expect_everything()
    ui.page.goto("about:blank")
    ui.page.go_back()
    expect_everything()
    ui.open_tab("Write")
    expect_texts(ui, "Control+z", PROMPT)

    ui.page.remove_listener("dialog", ui.refuse_dialog)
    ui.page.once("dialog", lambda dialog: dialog.accept())
    ui.button("Clear it").click()
    expect(ui["text"]).to_have_value(sample)
    expect(ui.replies).to_have_count(0)
    expect(ui["seed"]).to_be_empty()
    ui.reload()
    assert ui.page.evaluate(STORED) == []


def test_tabs_have_addresses_for_back_and_forward(ui):
    ui.open_tab("Chat")
    ui.open_tab("Score")
    expect(ui.page).to_have_url(f"{ui.url}#/score")
    for move, name in [("back", "Chat"), ("back", "Write"), ("forward", "Chat")]:
        ui.page.evaluate(f"history.{move}()")
        expect_tab(ui, name)
    expect(ui.page).to_have_title("Chat · GPT-2 playground")


def test_two_windows_show_the_same_work(ui, visit):
    ui["text"].fill("From the first")
    second = visit()
    expect(second["text"]).to_have_value("From the first")
    second["text"].fill("From the second")
    ui.page.bring_to_front()
    expect(ui["text"]).to_have_value("From the second")
    ui.button("Undo").click()
    expect(ui["text"]).to_have_value("From the first")


def test_the_message_box_grows_with_its_text(ui):
    ui.open_tab("Chat")
    low = ui["message"].bounding_box()["height"]
    ui["message"].fill("A line\n" * 5)
    assert ui["message"].evaluate("area => area.scrollHeight - area.clientHeight") <= 1
    ui["message"].fill("")
    assert ui["message"].bounding_box()["height"] == pytest.approx(low, abs=1)


def test_damaged_data_is_passed_over(ui):
    sample = ui["text"].input_value()
    ui.write(PROMPT)
    ui.open_tab("Chat")
    ui.say("Hello")
    ui.score(PROMPT)
    ui.open_tab("Write")
    ui.reload()
    stored = ui.page.evaluate(STORED)
    assert len(stored) >= 6
    for damage in [
        lambda text: text[:-1],
        lambda text: text.replace('":', '_":'),
        lambda text: text.replace("[", "[null,0,"),
    ]:
        ui.page.evaluate(
            "all => all.forEach(entry => localStorage.setItem(...entry))", [[k, damage(v)] for k, v in stored]
        )
        ui.reload()
        expect(ui["text"]).to_have_value(sample)
    assert ui.write(PROMPT) != PROMPT


@pytest.mark.parametrize("is_blocked", [False, True], ids=["full", "blocked"])
def test_the_page_works_and_warns_without_storage(visit, is_blocked):
    ui = visit(before=lambda page: is_blocked and page.add_init_script(BLOCK_STORAGE))
    if not is_blocked:
        ui.page.evaluate(FILL_STORAGE)
    assert ui.write(PROMPT) != PROMPT
    expect(ui["unsaved"]).to_be_visible()
    expect_texts(ui, "Control+z", PROMPT)
    if not is_blocked:
        ui.page.evaluate("localStorage.clear()")
        ui["text"].fill("There is room again")
        expect(ui["unsaved"]).to_be_hidden()


def test_typed_and_generated_text_share_one_history(ui):
    sample = ui["text"].input_value()
    written = ui.write(PROMPT)
    ui.button("Retry").click()
    assert ui.written() == written
    type_at_end(ui, " Mine. More")
    expect_texts(ui, "Control+z", f"{written} Mine. ", written, written, PROMPT, sample)
    expect(ui.button("Undo")).to_be_disabled()
    expect_texts(ui, "Control+Shift+Z", PROMPT, written, written, f"{written} Mine. ")
    expect_texts(ui, "Control+y", f"{written} Mine. More")
    expect(ui.button("Redo")).to_be_disabled()

    ui.button("Undo").dblclick()
    expect(ui["text"]).to_have_value(written)
    type_at_end(ui, "x")
    expect_texts(ui, "Control+z", written, f"{written} Mine. More")


def test_deleting_and_typing_elsewhere_are_steps_of_their_own(ui):
    ui["text"].fill("")
    ui.page.keyboard.type("one two")
    ui.press("Backspace", "Backspace", "Home")
    ui.page.keyboard.type("a ")
    ui.press("End")
    ui.page.keyboard.type("en")
    expect_texts(ui, "Control+z", "a one t", "one t", "one two", "")


def test_coloured_text_can_be_selected_and_copied(proxied, proxy):
    ui = proxied
    proxy.answers["/v1/completions"] = adding(**WORDS)
    ui.write(PROMPT)
    drag_over(ui, ui.tokens.first, ui.tokens.nth(7))
    selected = "".join(ui["tokens"].locator("> :has(.token)").all_text_contents()[:8]).removeprefix(" ")
    assert ui["text"].evaluate(SELECTED) == selected
    expect(ui["alternatives"]).to_be_hidden()
    ui.press("Control+c")

    ui.choose_token(2)
    ui.page.keyboard.type("!")
    expect(ui["alternatives"]).to_be_hidden()
    assert "!" in ui["text"].input_value()

    ui.open_tab("Chat")
    ui["message"].fill("")
    ui.press("Control+v")
    expect(ui["message"]).to_have_value(selected)

    ui.score(PROMPT)
    words = ui.cards.locator(".words span")
    drag_over(ui, words.first, words.last)
    assert ui.page.evaluate("String(getSelection())") == PROMPT


def test_a_suggestion_is_grey_text_that_tab_accepts(ui, api):
    def expect_suggestions(text):
        found = api.post("v1/suggestions", prompt=text)["data"]
        expect(ui["tokens"]).to_have_attribute("data-suggestion", found[0]["text"].replace("\n", "↵"))
        expect(ui["suggestions"].get_by_role("button")).to_have_text([item["label"] for item in found])
        expect(ui["text"]).to_have_value(text)
        return [text + item["text"] for item in found]

    ui["text"].fill("")
    ui.page.keyboard.type("It was th")
    first, *_ = expect_suggestions("It was th")
    # Firefox reports the rule, where Chromium reports the text that it gives.
    assert ui["tokens"].evaluate(GHOST) in (f'"{first.removeprefix("It was th")}"', "attr(data-suggestion)")
    ui.press("Tab")
    *_, other = expect_suggestions(first)
    ui["suggestions"].get_by_role("button").last.click()
    expect_suggestions(other)
    expect_texts(ui, "Control+z", first, "It was th")

    for key in ("ArrowLeft", "Escape"):
        type_at_end(ui, " ")
        text = ui["text"].input_value()
        expect_suggestions(text)
        ui.press(key)
        expect(ui["suggestions"]).to_be_empty()
        ui.press("Tab")
        assert ui["text"].evaluate("area => area === document.activeElement") == (key != "Escape")
        expect(ui["text"]).to_have_value(text)
