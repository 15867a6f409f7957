import json
import re

import pytest
from driver import CONTEXT, MARKUP, SAMPLING, refusal
from playwright.sync_api import expect
from proxy import Handler, answer_with, hang_up

MAX_TURNS = 200
ROOM = CONTEXT - SAMPLING["max_tokens"]


@pytest.fixture
def ui(proxied):
    proxied.open_tab("Chat")
    proxied.set()
    return proxied


def test_a_conversation_is_the_servers(ui, api):
    expect(ui.page.get_by_text("A base GPT-2 is not an assistant")).to_be_visible()
    ui["system"].fill("Two talk.")
    first, _ = api.chat(MARKUP, system="Two talk.")
    assert ui.say(MARKUP) == first != api.chat(MARKUP)[0]
    expect(ui.page.locator(".ending")).to_have_text("Cut short by the Length setting")
    second, used = api.chat(MARKUP, first, "Why?", system="Two talk.")
    ui["message"].fill("Why?")
    expect(ui["context"]).to_have_text(f"{CONTEXT - used} of {CONTEXT} tokens")
    assert ui.say("Why?") == second
    assert ui.questions.all_text_contents() == [MARKUP, "Why?"]
    expect(ui["turns"].locator("img, script, b")).to_have_count(0)
    expect(ui["message"]).to_be_empty()

    ui.button("New chat").click()
    expect(ui.questions).to_have_count(0)
    ui.button("Undo").click()
    expect(ui.questions).to_have_count(2)


def test_a_stopped_reply_is_marked_and_can_be_retried(ui, proxy, api):
    hold = proxy.hold_next_stream(events=6)
    ui["message"].fill("Hello")
    ui["message"].press("Enter")
    expect(ui.replies).not_to_be_empty()
    expect(ui.page.locator(".ending")).to_be_empty()
    ui.press("Escape")
    part, (whole, _) = ui.replied(), api.chat("Hello")
    assert whole.startswith(part)
    assert part != whole
    expect(ui.page.locator(".ending")).to_have_text("Stopped before the end")
    assert hold.abandoned.wait(10)

    ui.set(seed=6)
    ui.button("Retry").click()
    assert ui.replied() == api.chat("Hello", seed=6)[0]
    ui.button("Undo").click()
    assert ui.replied() == part


def test_a_failure_loses_neither_the_old_reply_nor_the_message(ui, proxy):
    def refuse_streams(handler, body):
        (answer_with(429, refusal("full")) if json.loads(body).get("stream") else Handler.relay)(handler, body)

    ui.failed_requests_are_expected = True
    reply = ui.say("Hello")
    ui["message"].fill("And then?")
    for answer, seed, words in [(hang_up, "5", "reached"), (refuse_streams, "5", "busy"), (None, "x", "seed")]:
        proxy.answers["/v1/chat/completions"] = answer
        ui["seed"].fill(seed)
        for button in ("Retry", "Send"):
            ui.button(button).click()
            expect(ui["chat-error"]).to_contain_text(words)
            assert ui.replies.all_text_contents() == [reply]
            expect(ui["message"]).to_have_value("And then?")


def test_a_message_that_is_too_long_stays_with_how_much_to_cut(ui, api):
    ui.failed_requests_are_expected = True
    reply = ui.say("Hello")
    message = "All work and no play. " * 30 + "Yes"
    assert ui.say(message) == reply
    expect(ui["message"]).to_have_value(message)
    expect(ui["advice"]).to_contain_text("too long")
    expect(ui.page.locator(".turn.unread")).to_have_count(0)

    shorter = message[: -int(re.search(r"Cut about (\d+) characters", ui["advice"].text_content())[1])]
    assert api.chat(shorter)[1] in (ROOM - 1, ROOM)
    ui["message"].fill(shorter)
    expect(ui["advice"]).to_be_empty()
    ui.say(shorter)
    expect(ui.questions).to_have_count(2)

    ui["system"].fill(message)
    expect(ui["advice"]).to_contain_text(re.compile(r"The system message is too long.* from it\."))
    ui["message"].fill(message)
    expect(ui["advice"]).to_contain_text("from it and your message together")


def test_turns_that_the_model_no_longer_reads_are_marked(ui, api):
    contents = []
    for question in ["One", "Two", "Many words here. " * 12 + "Three", "Four", "Five"]:
        contents += [question, ui.say(question)]
    ui["message"].fill("Six")
    _, used = api.chat(*contents, "Six")
    expect(ui["context"]).to_have_text(f"{CONTEXT - used} of {CONTEXT} tokens")
    unread = ui.page.locator(".turn.unread").count()
    assert 0 < unread < 5
    assert api.chat(*contents[2 * unread :], "Six", max_tokens=0)[1] == used
    assert api.chat(*contents[2 * unread + 2 :], "Six", max_tokens=0)[1] < used
    expect(ui.page.get_by_text("The model no longer reads this turn").locator("visible=true")).to_have_count(unread)


def test_turns_can_be_edited_and_removed(ui, api):
    for question in ("One", "Two", "Three"):
        ui.say(question)
    ui.button("Remove turn 2").dblclick()
    assert ui.questions.all_text_contents() == ["One", "Three"]

    for button, text in [("Edit reply 1", "Mine"), ("Edit message 2", "Four")]:
        ui.button(button).click()
        ui.press("Control+a")
        ui.page.keyboard.type(f"{text}\n")
        expect(ui.button(button)).to_be_focused()
    expect(ui.page.locator(".ending")).to_have_text(["Edited by you", "A reply to the message before you edited it"])
    ui.button("Retry").click()
    assert ui.replied() == api.chat("One", "Mine", "Four")[0]

    ui.press("Control+z", "Control+z", "Control+z", "Control+z")
    expect(ui.questions).to_have_text(["One", "Two", "Three"])


def test_undo_takes_back_a_retry_that_gave_the_same_text_and_then_the_message(ui):
    reply = ui.say("Hello")
    ui.button("Retry").click()
    assert ui.replied() == reply
    ui.button("Undo").click()
    assert ui.replies.all_text_contents() == [reply]
    ui.button("Undo").click()
    expect(ui.replies).to_have_count(0)
    expect(ui["message"]).to_have_value("Hello")


def test_an_earlier_message_can_be_edited_cancelled_reverted_and_answered_again(ui, api):
    def edit(text, button):
        ui.button("Edit message 1").click()
        ui.page.get_by_label("Text of message 1").fill(text)
        ui.button(button).click()

    replies = [ui.say("One"), ui.say("Two")]
    marks = ui.page.locator(".ending")
    unedited = marks.all_text_contents()
    edit("Three", "Cancel")
    expect(ui.questions).to_have_text(["One", "Two"])
    ui.button("Undo").click()
    expect(ui.questions).to_have_text(["Three", "Two"])
    expect(marks.first).to_contain_text("before you edited it")
    edit("One", "Done")
    expect(marks).to_have_text(unedited)

    edit("Four", "Done")
    ui.button("New reply to message 1").click()
    ui.finished("chat")
    assert ui.replies.all_text_contents() == [api.chat("Four")[0], replies[1]]
    expect(marks.first).not_to_contain_text("edited")


def test_a_second_window_marks_a_reply_as_stopped_only_when_it_is(ui, visit, proxy):
    proxy.hold_next_stream(events=6)
    ui["message"].fill("Hello")
    ui["message"].press("Enter")
    expect(ui.replies).not_to_be_empty()
    second = visit(proxy.url)
    second.open_tab("Chat")
    expect(second.replies).not_to_be_empty()
    assert second.page.locator(".ending").all_text_contents() == [""]
    ui.page.close()
    expect(second.page.locator(".ending")).to_have_text("Stopped before the end")


def test_a_full_chat_takes_no_more_and_forgets_nothing(ui):
    ui.say("Hello")
    ui.reload()
    ui.page.evaluate(
        """count => {
            const key = Object.keys(localStorage).find((key) => key.endsWith(":chat"));
            const stored = JSON.parse(localStorage[key]);
            stored.steps.at(-1).items = Array(count).fill(stored.steps.at(-1).items[0]);
            localStorage[key] = JSON.stringify(stored);
        }""",
        MAX_TURNS,
    )
    ui.reload()
    ui["message"].fill("One more")
    ui["message"].press("Enter")
    expect(ui["chat-error"]).to_contain_text(f"A chat holds {MAX_TURNS} turns")
    expect(ui.questions).to_have_count(MAX_TURNS)


def test_an_open_edit_does_not_pass_to_another_turn(ui):
    for question in ("One", "Two", "Three"):
        ui.say(question)
    ui.button("Edit message 2").click()
    ui.press("End", "!")
    ui.button("Remove turn 1").click()
    expect(ui.questions).to_have_text(["Two!", "Three"])
    expect(ui["turns"].locator("textarea:visible")).to_have_count(0)


@pytest.mark.parametrize("button", ["Edit message 1", "Edit reply 1"])
def test_an_edit_that_changes_nothing_leaves_no_mark(ui, button):
    ui.say("Hello")
    ui.button(button).click()
    ui.press("x")
    expect(ui.page.locator(".ending")).to_contain_text("edited", ignore_case=True)
    ui.press("Backspace", "Enter")
    expect(ui.page.locator(".ending")).to_have_text("Cut short by the Length setting")
