import json
import math
import re

import pytest
from driver import CONTEXT, MARKUP, PROMPT, WITH_CLOCK, WORDS, shown, token_id
from playwright.sync_api import expect
from proxy import adding, answer_with, hang, hang_up

WIDE = {"temperature": 2, "top_p": 1, "top_k": 0, "max_tokens": 6}


@pytest.fixture
def ui(proxied):
    return proxied


def steer(proxy, **fields):
    proxy.answers["/v1/completions"] = adding(**fields)


def percent_in(text):
    return float(re.search(r"([\d.]+)%$", text)[1])


def test_one_click_continues_the_sample(ui, api):
    sample = ui["text"].input_value()
    # Only so that the tiny model does not end the text at once by chance.
    ui["seed"].fill("1")
    with ui.page.expect_request("**/v1/completions") as sent:
        text = ui.write()
    body = sent.value.post_data_json
    assert body["prompt"] == sample != ""
    whole = api.post("v1/completions", **{**body, "stream": False, "stream_options": None})
    assert text == sample + shown(whole["choices"][0]["text"]) != sample


@pytest.mark.parametrize("prompt", [PROMPT, "", MARKUP, "日本語 😀\n\n"])
def test_the_text_is_the_servers(ui, api, prompt):
    expected = api.complete(prompt)
    assert ui.write(prompt) == prompt + shown(expected["text"])
    ui["seed"].fill("")
    next_prompt = json.loads(re.search(r'"prompt": (.*),', ui["curl"].text_content())[1])
    assert shown(api.detokenize(next_prompt)).endswith(prompt + shown(expected["text"]))
    expect(ui["context"]).to_have_text(f"{CONTEXT - len(next_prompt)} of {CONTEXT} tokens")
    expect(ui["editor"].locator("img, script, b")).to_have_count(0)


def test_markup_from_the_model_is_text(ui, proxy):
    steer(proxy, guided_choice=[MARKUP])
    assert ui.write(PROMPT, max_tokens=128) == PROMPT + MARKUP
    ui.choose_token(0)
    expect(ui["choices"].locator("[aria-current=true] .spelling")).to_have_text("<")
    expect(ui["write"].locator("img, script, b")).to_have_count(0)


def test_tokens_are_coloured_by_probability(ui, proxy, api):
    steer(proxy, **WORDS)
    ui.write(PROMPT)
    chances = [100 * math.exp(logprob) for logprob in api.complete(PROMPT, **WORDS)["logprobs"]["token_logprobs"]]
    drawn = ui.tokens.evaluate_all("all => all.map(t => [t.ariaLabel, t.dataset.heat, getComputedStyle(t).background])")
    assert [percent_in(label) for label, _, _ in drawn] == pytest.approx(chances, abs=0.051)
    levels = [sum(chance <= bound for bound in (50, 20, 5, 1, 0.1)) for chance in chances]
    assert [int(level) for _, level, _ in drawn] == levels
    assert len({colour for _, _, colour in drawn}) == len(set(levels)) > 1

    ui.page.get_by_role("switch", name="Colour").uncheck()
    expect(ui.tokens.first).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    ui.tokens.first.click(force=True)
    expect(ui["text"]).to_be_focused()


def test_picking_an_alternative_continues_from_it(ui, proxy, api):
    steer(proxy, **WORDS)
    first = ui.write(PROMPT)
    reply = api.complete(PROMPT, **WORDS)
    top = {token_id(label): logprob for label, logprob in reply["logprobs"]["top_logprobs"][4].items()}

    ui.choose_token(4)
    rows = ui["choices"].get_by_role("button")
    expect(rows).to_have_count(len(top))
    listed = rows.evaluate_all("all => all.map(row => [Number(row.value), row.lastChild.textContent])")
    assert [row_id for row_id, _ in listed] == list(top)
    chances = [100 * math.exp(logprob) for logprob in top.values()]
    assert [percent_in(text) for _, text in listed] == pytest.approx(chances, abs=0.051)

    picked = next(other for other in top if other != reply["ids"][4])
    ui["choices"].locator(f"[value='{picked}']").click()
    prompt = [*api.tokenize(PROMPT), *reply["ids"][:4], picked]
    assert ui.written() == shown(api.detokenize(prompt + api.complete(prompt, **WORDS)["ids"])) != first

    ui.button("Undo").click()
    expect(ui["text"]).to_have_value(first)


def test_the_shortcut_works_on_a_fresh_page(ui):
    with ui.page.expect_response("**/v1/completions") as reply:
        ui.press("Control+Enter")
    assert reply.value.status == 200


def test_a_branch_inside_a_character_keeps_it_whole(ui, proxy, api):
    steer(proxy, guided_choice=["日😀本"])
    assert ui.write(PROMPT) == PROMPT + "日😀本"
    assert ui.tokens.all_text_contents() == ["日", "😀", "本"]

    *_, third, last = api.tokenize("😀")
    steer(proxy, logit_bias={last: 100}, max_tokens=1)
    ui.choose_token(1)
    expect(ui.page.get_by_role("group", name="Token 4 of 4").locator("[aria-current=true]")).to_contain_text("😀")
    ui.page.get_by_role("group", name="Token 3 of 4").locator(f"[value='{third}']").click()
    assert ui.written() == PROMPT + "日😀"


def test_continuing_completes_a_character_that_the_length_cut(ui, proxy, api):
    steer(proxy, guided_choice=["a😀"])
    assert ui.write(PROMPT, max_tokens=4) == PROMPT + "a\ufffd"
    steer(proxy, logit_bias={api.tokenize("😀")[-1]: 100}, max_tokens=1)
    assert ui.write() == PROMPT + "a😀"


def test_stray_bytes_survive_many_continuations(ui, proxy, api):
    ids = api.tokenize(PROMPT)
    steer(proxy)
    ui["text"].fill(PROMPT)
    ui.set(max_tokens=3)
    for _ in range(12):
        ids += api.complete(ids, max_tokens=3)["ids"]
        assert ui.write() == shown(api.detokenize(ids))
    assert "\ufffd" in ui["text"].input_value()


def test_stop_keeps_the_text_and_retry_replaces_it(ui, proxy, api):
    steer(proxy, **WORDS)
    ui["text"].fill(PROMPT)
    ui.set()
    hold = proxy.hold_next_stream(events=5)
    ui.button("Continue").click()
    expect(ui.tokens).to_have_count(5)
    ui.button("Stop").click()
    expect(ui["write-status"]).to_have_text("Stopped after 5 tokens.")
    expect(ui["text"]).to_have_value(PROMPT + api.complete(PROMPT, max_tokens=5, **WORDS)["text"])
    assert hold.abandoned.wait(10)

    ui.set(seed=6)
    hold = proxy.hold_next_stream(events=3)
    ui.button("Retry").click()
    expect(ui.tokens).to_have_count(3)
    ui.set(seed=7)
    ui.page.evaluate("['write-stop', 'write-retry'].forEach(id => document.getElementById(id).click())")
    assert ui.written() == PROMPT + api.complete(PROMPT, seed=7, **WORDS)["text"]
    assert hold.abandoned.wait(10)


def test_an_edit_keeps_the_colours_before_it(ui, proxy, api):
    steer(proxy, **WORDS)
    ui.write(PROMPT)
    ui.choose_token(3)
    ui.button("Edit here").click()
    ui.page.keyboard.type("!")
    expect(ui.tokens).to_have_count(4)
    expect(ui.button("Retry")).to_be_disabled()
    ids = api.complete(PROMPT, **WORDS)["ids"]
    text = f"{PROMPT}{api.detokenize(ids[:4])}!{api.detokenize(ids[4:])}"
    expect(ui["context"]).to_have_text(f"{CONTEXT - len(api.tokenize(text))} of {CONTEXT} tokens")
    assert ui.write() == text + api.complete(text, **WORDS)["text"]


def test_the_keyboard_reaches_tokens_and_alternatives(ui, proxy):
    steer(proxy, **WORDS)
    ui.set()
    ui["text"].fill(PROMPT)
    ui.press("Control+Enter")
    first = ui.written()
    ui.press("Escape", "Tab", "End", "Home", "ArrowRight", "ArrowRight")
    expect(ui.tokens.nth(2)).to_be_focused()
    current = ui["choices"].locator("[aria-current=true]")
    ui.press("Space")
    expect(current).to_be_focused()
    ui.press("Escape")
    expect(ui["alternatives"]).to_be_hidden()
    expect(ui.tokens.nth(2)).to_be_focused()
    ui.press("Enter")
    expect(current).to_be_focused()
    ui.press("ArrowDown", "Enter")
    assert ui.written() != first
    expect(ui.button("Continue")).to_be_focused()


@pytest.mark.parametrize(("prompt", "added"), [("It was th", "e"), ("It was ", "the"), ("A\n\n\nat t", "he")])
def test_continue_heals_a_part_word_or_a_space(ui, api, prompt, added):
    [word] = api.tokenize(" the")
    # Only a healed prompt can go on with a token that overlaps it.
    seed = next(s for s in range(400) if api.complete(prompt, seed=s, **{**WIDE, "max_tokens": 1})["ids"] == [word])
    reply = api.complete(prompt, seed=seed, **WIDE)
    assert reply["text"].startswith(added)
    assert ui.write(prompt, seed=seed, **WIDE) == prompt + shown(reply["text"])
    expect(ui.tokens.first).to_have_text("the")

    with ui.page.expect_request("**/v1/completions") as sent:
        ui.write()
    *lead, first = api.tokenize(prompt + added)
    assert sent.value.post_data_json["prompt"][: len(lead) + 1] == [*lead, first]
    ui.press("Control+z", "Control+z")
    expect(ui["text"]).to_have_value(prompt)


@pytest.mark.parametrize("length", [24, 128])
def test_text_that_the_model_will_not_read_is_marked(ui, api, length):
    prompt = " ".join(f"All work {number}." for number in range(60))
    ids = api.tokenize(prompt)
    ui["text"].fill(prompt)
    ui.set(max_tokens=length)
    fields = {"max_tokens": length, "prompt_overflow": "window"}
    read = api.post("v1/completions", prompt=prompt, **fields)["usage"]["prompt_tokens"]
    assert read < len(ids)
    expect(ui["context"]).to_have_text(f"{CONTEXT - read} of {CONTEXT} tokens")
    assert ui["tokens"].locator(".unread").text_content() == api.detokenize(ids[:-read])
    expect(ui["write-unread"]).to_contain_text("beside a reply of this Length")
    assert ui.write() == prompt + shown(api.complete(prompt, **fields)["text"])

    ui["text"].fill(prompt[:100])
    expect(ui["write-unread"]).to_be_hidden()
    expect(ui["tokens"].locator(".unread")).to_have_count(0)


def test_a_failed_retry_leaves_the_old_continuation(ui, proxy):
    ui.failed_requests_are_expected = True
    text = ui.write(PROMPT)
    proxy.answers["/v1/completions"] = hang_up
    ui.button("Retry").click()
    expect(ui["write-error"]).to_have_text("The server could not be reached.")
    ui["seed"].fill("1.5")
    ui.button("Retry").click()
    expect(ui["write-error"]).to_contain_text("The seed must be a whole number")
    assert ui["text"].input_value() == text != PROMPT


def test_retry_repeats_a_continuation_that_failed(ui, proxy):
    ui.failed_requests_are_expected = True
    text = ui.write(PROMPT)
    proxy.answers = {"*": hang_up}
    ui.button("Continue").click()
    expect(ui["write-error"]).to_have_text("The server could not be reached.")
    proxy.answers = {}
    ui.button("Retry").click()
    assert ui.written().startswith(text)
    assert ui.written() != text


def test_picking_the_end_token_ends_the_text(ui, proxy, api):
    def event(letter, reason):
        label = f"token_id:{api.tokenize(letter)[0]}"
        logprobs = {"tokens": [label], "token_logprobs": [-1], "top_logprobs": [{label: -1, "token_id:0": -2}]}
        choice = {"text": letter, "logprobs": logprobs, "finish_reason": reason}
        return f"data: {json.dumps({'choices': [choice], 'usage': {'prompt_tokens': 1}})}\n\n"

    proxy.answers["/v1/completions"] = answer_with(200, event("a", None) + event("b", "length") + "data: [DONE]\n\n")
    assert ui.write("1") == "1ab"
    ui.choose_token(1)
    ui["choices"].get_by_text("end of the text").click()
    expect(ui["write-status"]).to_have_text("The text ends here, as you chose.")
    assert ui.written() == "1a"
    ui.button("Undo").click()
    expect(ui["text"]).to_have_value("1ab")


def test_a_paste_past_the_limit_is_refused_whole(ui):
    ui["text"].fill(PROMPT)
    ui.page.keyboard.insert_text("word " * 20_000)
    expect(ui["write-error"]).to_have_text("That would make 100,016 characters, and this box holds 100,000.")
    expect(ui["text"]).to_have_value(PROMPT)


def test_tab_never_takes_a_suggestion_for_an_older_text(ui, proxy):
    ui["text"].fill("It was th")
    expect(ui["suggestions"]).not_to_be_empty()
    proxy.answers["/v1/suggestions"] = hang
    ui.press("x", "Tab")
    expect(ui["text"]).to_have_value("It was thx")


def test_suggestions_can_be_turned_off(visit):
    ui = visit(**WITH_CLOCK)
    asked = []
    ui.page.on("request", lambda request: request.url.endswith("suggestions") and asked.append(request.post_data_json))
    for text in ("Off", "On"):
        ui.page.get_by_role("switch", name="Suggest").set_checked(text == "On")
        ui["text"].fill(text)
        ui.page.clock.run_for(500)
    expect(ui["suggestions"]).not_to_be_empty()
    assert [body["prompt"] for body in asked] == ["On"]


def test_a_tab_that_comes_before_the_next_suggestion_stays_in_the_text(ui, proxy):
    ui["text"].fill("It was th")
    expect(ui["suggestions"]).not_to_be_empty()
    proxy.answers["/v1/suggestions"] = hang
    ui.press("Tab")
    text = ui["text"].input_value()
    ui.press("Tab")
    expect(ui["text"]).to_be_focused()
    expect(ui["text"]).to_have_value(text)
    ui.press("Escape", "Tab")
    expect(ui["text"]).not_to_be_focused()
