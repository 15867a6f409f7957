import csv

import pytest
from driver import CONTEXT, MARKUP, SAMPLING
from playwright.sync_api import expect

MAX_TURNS = 30


def chat(api, *contents, **fields):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]
    reply = api.post("v1/chat/completions", messages=messages, **{**SAMPLING, **fields})
    return reply["choices"][0]["message"]["content"], reply["usage"]["total_tokens"]


def test_a_conversation_is_the_servers(ui, api):
    ui.open_tab("Chat")
    expect(ui.page.get_by_text("A base GPT-2 is not an assistant")).to_be_visible()
    ui.set()
    first, _ = chat(api, MARKUP)
    assert ui.say(MARKUP) == first != ""
    second, used = chat(api, MARKUP, first, "Why?")
    assert ui.say("Why?") == second
    assert ui.page.locator(".user p").all_text_contents() == [MARKUP, "Why?"]
    expect(ui["turns"].locator("img, script, b")).to_have_count(0)
    expect(ui["context"]).to_have_text(f"{CONTEXT - used} of {CONTEXT} tokens")

    ui.button("New chat").click()
    assert ui.say("Why?") == chat(api, "Why?")[0]
    expect(ui.page.locator(".turn")).to_have_count(1)


def test_a_reply_streams_and_can_be_stopped_and_retried(visit, proxy, api):
    ui = visit(proxy.url)
    ui.open_tab("Chat")
    ui.set()
    hold = proxy.hold_next_stream(events=6)
    ui["message"].fill("Hello")
    ui["message"].press("Enter")
    expect(ui.page.locator(".assistant p")).not_to_be_empty()
    ui.press("Escape")
    part, (whole, _) = ui.replied(), chat(api, "Hello")
    assert whole.startswith(part)
    assert part != whole
    assert hold.abandoned.wait(10)

    ui.set(seed=6)
    ui.button("Retry").click()
    assert ui.replied() == chat(api, "Hello", seed=6)[0]


def test_old_turns_are_forgotten(ui):
    ui.open_tab("Chat")
    ui.set(max_tokens=1)
    for turn in range(MAX_TURNS + 1):
        with ui.page.expect_request("**/v1/chat/completions") as sent:
            ui.say(str(turn))
    kept = [str(turn) for turn in range(1, MAX_TURNS + 1)]
    assert [message["content"] for message in sent.value.post_data_json["messages"][::2]] == kept
    assert ui.page.locator(".user p").all_text_contents() == kept


def test_the_heat_map_is_the_servers(ui, api):
    text = f"  😀😀 a  the 日本語\n\n{MARKUP} " + "longer than the context " * 20
    ui.score(text)
    text = text.strip()
    expected = api.post("v1/surprisal", input=text)["data"][0]
    assert expected["scored_tokens"] > CONTEXT
    assert ui["words"].text_content() == text
    expect(ui["score"].locator("img, script, b")).to_have_count(0)
    expect(ui["perplexity"]).to_have_text(f"{expected['perplexity']:,.1f}")
    words = ui["words"].locator("span")
    assert words.evaluate_all("all => all.map(word => [word.textContent, Number(word.dataset.heat)])") == [
        [word["word"], sum(word["surprisal"] >= bound for bound in (2, 5, 8, 12, 16))] for word in expected["words"]
    ]

    ui["passage"].focus()
    ui.press("Tab", "ArrowRight")
    expect(words.nth(1)).to_be_focused()
    expect(ui["tip"]).to_be_visible()
    expect(ui["tip"]).to_contain_text(f"{expected['words'][1]['surprisal']:.1f} bits")


def test_the_csv_holds_the_scores_and_no_formula(ui, api):
    text = '=1+1 +2 -3 @home a,b "quoted" 😀 x=y'
    ui.score(text)
    with ui.page.expect_download() as download:
        ui.button("Download CSV").click()
    assert download.value.suggested_filename == "surprisal.csv"
    with open(download.value.path(), encoding="utf-8", newline="") as file:
        assert file.read(1) == "\ufeff"
        header, *rows = csv.reader(file)
    assert header == ["position", "word", "start", "end", "logprob", "surprisal"]
    assert [row[1] for row in rows] == ["'=1+1", "'+2", "'-3", "'@home", "a,b", '"quoted"', "😀", "x=y"]
    words = api.post("v1/surprisal", input=text)["data"][0]["words"]
    for position, (row, word) in enumerate(zip(rows, words, strict=True), 1):
        numbers = [float(cell) for cell in row[:1] + row[2:]]
        assert numbers == pytest.approx([position, *(word[column] for column in header[2:])])


def test_blank_text_is_not_scored(ui):
    ui.open_tab("Score")
    ui["passage"].fill(" \n")
    ui.press("Control+Enter")
    expect(ui["score-status"]).to_have_text("There is no text to score.")
    expect(ui.button("Download CSV")).to_be_disabled()
