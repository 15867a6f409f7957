import math
import re

import pytest
from driver import CONTEXT, MARKUP, shown, token_id
from playwright.sync_api import expect

PROMPT = "Once upon a time"
WORDS = {"guided_regex": "( [a-z]{2,5})+"}


def add_fields(ui, **fields):
    """Steers the tiny model, whose own text is mostly stray bytes."""
    ui.page.unroute("**/v1/completions")
    ui.page.route(
        "**/v1/completions", lambda route: route.continue_(post_data={**route.request.post_data_json, **fields})
    )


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
    left = CONTEXT - max(1, len(api.tokenize(prompt))) - len(expected["ids"])
    expect(ui["context"]).to_have_text(f"{left} of {CONTEXT} tokens")
    expect(ui["editor"].locator("img, script, b")).to_have_count(0)


def test_markup_from_the_model_is_text(ui):
    add_fields(ui, guided_choice=[MARKUP])
    assert ui.write(PROMPT, max_tokens=128) == PROMPT + MARKUP
    ui.tokens.first.click()
    expect(ui["choices"].locator("[aria-current=true] .spelling")).to_have_text("<")
    expect(ui["write"].locator("img, script, b")).to_have_count(0)


def test_tokens_are_coloured_by_probability(ui, api):
    add_fields(ui, **WORDS)
    ui.write(PROMPT)
    chances = [100 * math.exp(logprob) for logprob in api.complete(PROMPT, **WORDS)["logprobs"]["token_logprobs"]]
    drawn = ui.tokens.evaluate_all("all => all.map(t => [t.ariaLabel, t.dataset.heat, getComputedStyle(t).background])")
    assert [percent_in(label) for label, _, _ in drawn] == pytest.approx(chances, abs=0.051)
    levels = [sum(chance <= bound for bound in (50, 20, 5, 1, 0.1)) for chance in chances]
    assert [int(level) for _, level, _ in drawn] == levels
    assert len({colour for _, _, colour in drawn}) == len(set(levels)) > 1

    ui.page.get_by_role("switch").uncheck()
    expect(ui.tokens.first).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    ui.tokens.first.click(force=True)
    expect(ui["text"]).to_be_focused()


def test_picking_an_alternative_continues_from_it(ui, api):
    add_fields(ui, **WORDS)
    first = ui.write(PROMPT)
    reply = api.complete(PROMPT, **WORDS)
    top = {token_id(label): logprob for label, logprob in reply["logprobs"]["top_logprobs"][4].items()}

    ui.tokens.nth(4).click()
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


def test_redo_brings_back_what_was_typed(ui):
    add_fields(ui, **WORDS)
    typed = ui.write(PROMPT) + " and a paragraph of my own"
    ui["text"].fill(typed)
    ui.button("Undo").click()
    expect(ui["text"]).to_have_value(PROMPT)
    ui.button("Redo").click()
    expect(ui["text"]).to_have_value(typed)
    expect(ui.button("Redo")).to_be_hidden()


def test_the_shortcut_works_on_a_fresh_page(ui):
    with ui.page.expect_response("**/v1/completions") as reply:
        ui.press("Control+Enter")
    assert reply.value.status == 200


def test_a_branch_inside_a_character_keeps_it_whole(ui, api):
    add_fields(ui, guided_choice=["日😀本"])
    assert ui.write(PROMPT) == PROMPT + "日😀本"
    assert ui.tokens.all_text_contents() == ["日", "😀", "本"]

    *_, third, last = api.tokenize("😀")
    add_fields(ui, logit_bias={last: 100}, max_tokens=1)
    ui.tokens.nth(1).click()
    expect(ui.page.get_by_role("group", name="Token 4 of 4").locator("[aria-current=true]")).to_contain_text("😀")
    ui.page.get_by_role("group", name="Token 3 of 4").locator(f"[value='{third}']").click()
    assert ui.written() == PROMPT + "日😀"


def test_continuing_completes_a_character_that_the_length_cut(ui, api):
    add_fields(ui, guided_choice=["a😀"])
    assert ui.write(PROMPT, max_tokens=4) == PROMPT + "a\ufffd"
    add_fields(ui, logit_bias={api.tokenize("😀")[-1]: 100}, max_tokens=1)
    assert ui.write() == PROMPT + "a😀"


def test_stray_bytes_survive_many_continuations(ui, api):
    ids = api.tokenize(PROMPT)
    ui["text"].fill(PROMPT)
    ui.set(max_tokens=3)
    for _ in range(12):
        ids += api.complete(ids, max_tokens=3)["ids"]
        assert ui.write() == shown(api.detokenize(ids))
    assert "\ufffd" in ui["text"].input_value()


def test_stop_keeps_the_text_and_retry_replaces_it(visit, proxy, api):
    ui = visit(proxy.url)
    add_fields(ui, **WORDS)
    ui["text"].fill(PROMPT)
    ui.set()
    hold = proxy.hold_next_stream(events=5)
    ui.button("Continue").click()
    expect(ui.tokens).to_have_count(5)
    ui.button("Stop").click()
    expect(ui["write-status"]).to_have_text("Stopped.")
    expect(ui["text"]).to_have_value(PROMPT + api.complete(PROMPT, max_tokens=5, **WORDS)["text"])
    assert hold.abandoned.wait(10)

    ui.set(seed=6)
    hold = proxy.hold_next_stream(events=3)
    ui.button("Retry").click()
    expect(ui.tokens).to_have_count(3)
    ui.set(seed=7)
    ui.page.evaluate("['write-go', 'write-retry'].forEach(id => document.getElementById(id).click())")
    assert ui.written() == PROMPT + api.complete(PROMPT, seed=7, **WORDS)["text"]
    assert hold.abandoned.wait(10)
    expect(ui["error"]).to_be_hidden()


def test_an_edit_keeps_the_colours_before_it(ui, api):
    add_fields(ui, **WORDS)
    ui.write(PROMPT)
    ui.tokens.nth(3).click()
    ui.button("Edit here").click()
    ui.page.keyboard.type("!")
    expect(ui.tokens).to_have_count(4)
    expect(ui.button("Retry")).to_be_disabled()
    ids = api.complete(PROMPT, **WORDS)["ids"]
    text = f"{PROMPT}{api.detokenize(ids[:4])}!{api.detokenize(ids[4:])}"
    expect(ui["context"]).to_have_text(f"{CONTEXT - len(api.tokenize(text))} of {CONTEXT} tokens")
    assert ui.write() == text + api.complete(text, **WORDS)["text"]


def test_a_full_context_is_read_from_its_end(ui, api):
    prompt = "All work and no play. " * 40
    ids = api.tokenize(prompt)
    ui["text"].fill(prompt)
    expect(ui["context"]).to_have_text(f"0 of {CONTEXT} tokens")
    room = CONTEXT - 24
    assert ui.write(prompt) == prompt + shown(api.complete(ids[-room:])["text"])
    expect(ui["write-status"]).to_contain_text(f"the first {len(ids) - room} tokens went unread")


def test_the_keyboard_reaches_tokens_and_alternatives(ui):
    add_fields(ui, **WORDS)
    ui.set()
    ui["text"].fill(PROMPT)
    ui.press("Control+Enter")
    first = ui.written()
    ui.press("Tab", "End", "Home", "ArrowRight", "ArrowRight")
    expect(ui.tokens.nth(2)).to_be_focused()
    current = ui["choices"].locator("[aria-current=true]")
    ui.press("Enter")
    expect(current).to_be_focused()
    ui.press("Escape")
    expect(ui["alternatives"]).to_be_hidden()
    expect(ui.tokens.nth(2)).to_be_focused()
    ui.press("Space")
    expect(current).to_be_focused()
    ui.press("ArrowDown", "Enter")
    assert ui.written() != first
    expect(ui.button("Continue")).to_be_focused()
