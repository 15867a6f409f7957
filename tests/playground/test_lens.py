"""The Score tab's view of the logit lens."""

import json
import math
import re

import pytest
from driver import FIXTURES, LOW_CONTRAST, MARKUP, PHONE, PROMPT, run_shell
from playwright.sync_api import expect
from proxy import hang

BOUNDS = (1, 2, 4, 6, 9, 12, 16, 24, 32)
CELLS = "rows => rows.map(row => [...row.querySelectorAll('td')].map(cell => ({ ...cell.dataset })))"


def show_lens(ui, text):
    ui.open_tab("Score")
    ui["passage"].fill(text)
    ui["measure"].select_option("lens")
    ui.finished("score")


def rows(ui):
    return ui.page.locator(".lens tbody tr")


def words(ui):
    return ui.page.locator(".lens thead span")


def bits_in(cell):
    return float(re.search(r"([\d.]+) bits", cell["detail"])[1])


def test_words_go_across_and_layers_down_with_the_services_figures(ui, api):
    text = f"{PROMPT}\n\n{MARKUP}"
    show_lens(ui, text)
    layers = api.post("v1/surprisal", input=text, layer="all", alternatives=1, entropy=True)["data"]
    assert words(ui).all_text_contents() == [word["word"] for word in layers[0]["words"]]
    expect(rows(ui).locator("th")).to_have_text(["input 0", *map(str, range(1, len(layers) - 1)), re.compile("output")])
    expect(ui["score"].locator("img, script")).to_have_count(0)
    for drawn, layer in zip(rows(ui).evaluate_all(CELLS), layers, strict=True):
        for cell, word in zip(drawn, layer["words"], strict=True):
            assert bits_in(cell) == pytest.approx(word["surprisal"], abs=0.051)
            assert int(cell["shade"]) == sum(word["surprisal"] >= bound for bound in BOUNDS)

    rows(ui).first.locator("td").first.focus()
    ui.press("ArrowDown", "ArrowRight")
    expect(rows(ui).nth(1).locator("td").nth(1)).to_be_focused()
    rows(ui).last.locator("td").nth(2).hover()
    [likeliest] = layers[-1]["words"][2]["alternatives"]
    expect(ui["tip"]).to_contain_text(f"Layer {len(layers) - 1}")
    expect(ui["tip"]).to_contain_text(
        f"{likeliest['token'].strip()}\u2069” · {100 * math.exp(likeliest['logprob']):.1f}%"
    )

    printed = [float(figure) for figure in run_shell(ui["curl"].text_content()).splitlines()[1].split("\t")]
    assert printed == pytest.approx([1, *(word["surprisal"] for word in layers[1]["words"])])


def test_the_words_and_a_layers_figures_are_those_of_transformers(ui):
    sentences = json.loads((FIXTURES / "tables.json").read_text())["sentences"]
    for sentence in (sentences[0], sentences[-1]):
        show_lens(ui, f"{sentence['text']} \n")
        assert words(ui).all_text_contents() == [word["text"] for word in sentence["words"]]
        drawn = rows(ui).evaluate_all(CELLS)
        ui["measure"].select_option("surprisal")
        plain = ui.cards.locator(".words span").evaluate_all("all => all.map(word => ({ ...word.dataset }))")
        for cells, name in [(drawn[1], "lens"), (drawn[-1], "logprob"), (plain, "logprob")]:
            expected = [-word[name] / math.log(2) for word in sentence["words"]]
            assert [bits_in(cell) for cell in cells] == pytest.approx(expected, abs=0.1)


def test_a_result_stays_while_the_lens_is_awaited_and_a_long_text_shows_its_start(proxied, proxy):
    ui = proxied
    ui.score("one two " * 80)
    proxy.answers["/v1/surprisal"] = hang
    ui["measure"].select_option("lens")
    ui.button("Stop").click()
    expect(ui.cards).to_have_count(1)
    proxy.answers = {}
    ui.button("Score").click()
    expect(ui.page.locator(".lens figcaption")).to_contain_text("the first 100 of 160 words")
    ui.reload()
    expect(words(ui)).to_have_count(100)

    ui.button("Full screen").click()
    expect(ui.page.locator(".lens:fullscreen .key")).to_be_in_viewport(ratio=1)
    ui.button("Close").click()
    expect(ui.page.locator(":fullscreen")).to_have_count(0)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_lens_fits_a_phone_and_every_shade_can_be_read(visit, scheme):
    ui = visit(**PHONE, color_scheme=scheme)
    show_lens(ui, "one two " * 8)
    rows(ui).last.locator("td").nth(1).tap()
    expect(ui["tip"]).to_contain_text("Likeliest token")
    expect(ui["tip"]).to_be_in_viewport(ratio=1)
    assert ui.page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    ui.page.locator(".lens td").evaluate_all("all => all.forEach((cell, index) => (cell.dataset.shade = index % 10))")
    assert ui.page.evaluate(LOW_CONTRAST) == []
    ui.page.locator(".grid").evaluate("grid => grid.scrollLeft += 300")
    expect(ui["tip"]).to_be_hidden()
    expect(rows(ui).last.locator("th")).to_be_in_viewport(ratio=0.9)
