import csv
import io
import random
import re

import pytest
from driver import MARKUP, PHONE, refusal
from playwright.sync_api import expect
from proxy import Handler, answer_with, hang, in_turn

LONG = "longer than the 😀 context, and\n\nthen  some more. " * 40 + "End"
DRAWN_WORDS = "all => all.map(word => [word.textContent, word.dataset.heat ?? null])"


def levels(words, measure, bounds):
    def level(bits):
        return None if bits is None else str(sum(bits >= bound for bound in bounds))

    return [[word["word"], level(word[measure])] for word in words]


def downloaded(ui):
    with ui.page.expect_download() as download:
        ui.button("Download CSV").click()
    assert download.value.suggested_filename == "surprisal.csv"
    with open(download.value.path(), encoding="utf-8", newline="") as file:
        text = file.read()
    assert text.startswith("\ufeff") != text.isascii()
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def test_the_figures_and_colours_are_the_servers(ui, api):
    text = f"  😀😀 a  the 日本語\n\n{MARKUP} "
    ui.score(text)
    expected = api.score(text)
    assert ui.cards.locator(".words").text_content() == text
    expect(ui["score"].locator("img, script, b")).to_have_count(0)
    entropy = sum(token["entropy"] for token in expected["tokens"]) / expected["scored_tokens"]
    expect(ui.cards.locator("dd")).to_have_text(
        [
            f"{expected['surprisal']:,.1f}",
            f"{expected['perplexity']:,.1f}",
            f"{expected['bits_per_byte']:.2f}",
            f"{entropy:.1f}",
        ]
    )
    words = ui.cards.locator(".words span")
    assert words.evaluate_all(DRAWN_WORDS) == levels(expected["words"], "surprisal", (2, 5, 8, 12, 16))
    ui["measure"].select_option("entropy")
    assert words.evaluate_all(DRAWN_WORDS) == levels(expected["words"], "entropy", (2, 4, 6, 8, 10))

    words.first.focus()
    ui.press("ArrowRight")
    second = expected["words"][1]
    expect(ui["tip"]).to_contain_text(f"{second['surprisal']:.1f} bits")
    expect(ui["tip"]).to_contain_text(f"rank {second['rank']} · entropy {second['entropy']:.1f}")


def test_a_long_text_shows_progress_and_scores_as_it_would_whole(proxied, proxy, api):
    ui = proxied
    proxy.answers["/v1/surprisal"] = in_turn(Handler.relay, hang, Handler.relay)
    ui.open_tab("Score")
    ui["passage"].fill(LONG)
    ui.button("Score").click()
    expect(ui["progress"]).to_have_attribute("value", re.compile(r"^5\d\d$"))
    expect(ui.cards).to_have_count(0)
    ui.button("Stop").click()

    inputs = []
    ui.page.on(
        "request", lambda request: request.url.endswith("surprisal") and inputs.append(request.post_data_json["input"])
    )
    ui.score(LONG)
    assert len(inputs) > 2
    assert "".join(inputs) == LONG
    rows, whole = downloaded(ui), api.score(LONG)
    for column in ("start", "end", "surprisal", "entropy", "rank"):
        assert [float(row[column]) for row in rows] == pytest.approx(
            [word[column] for word in whole["words"]], abs=1e-3
        )
    expect(ui.figures("Total bits")).to_have_text(f"{whole['surprisal']:,.1f}")


def test_generated_texts_get_the_services_words_and_figures(ui, api):
    rng = random.Random(27)
    parts = [
        "The",
        "dog",
        "'s",
        "n't",
        ".",
        ",",
        "(",
        ")",
        "日本語",
        "。",
        "😀",
        "é",
        " ",
        " ",
        "  ",
        "\n",
        "\t",
        "\u00a0",
    ]
    for length in (3, 8, 20, 40, 700, 900):
        text = "".join(rng.choices(parts, k=length)) + rng.choice(["", " ", "\n", " \n "])
        text = rng.choice(["", " ", "\n"]) + "A" + text
        ui.score(text)
        rows, whole = downloaded(ui), api.score(text)
        assert ui.cards.locator(".words span").all_text_contents() == [word["word"] for word in whole["words"]]
        for column in ("start", "end", "surprisal", "entropy", "rank"):
            figures = [float(row[column]) if row[column] else None for row in rows]
            assert figures == pytest.approx([word[column] for word in whole["words"]], abs=1e-3), (column, text)
        totals = [f"{whole['surprisal']:,.1f}", f"{whole['perplexity']:,.1f}", f"{whole['bits_per_byte']:.2f}"]
        assert ui.cards.locator("dd").all_text_contents()[:3] == totals


def test_a_result_stays_under_its_own_text_until_another_has_arrived(proxied, proxy):
    ui = proxied
    ui.failed_requests_are_expected = True
    ui.score("The first text")
    expect(ui["outdated"]).to_be_hidden()
    ui["passage"].fill("The second text")
    for answer, then, said, words in [
        (hang, ui.button("Stop").click, "score-status", "Stopped"),
        (hang, lambda: ui["passage"].fill("The third text"), "score-status", "Stopped"),
        (answer_with(500, refusal("it broke")), lambda: None, "score-error", "It broke."),
    ]:
        proxy.answers["/v1/surprisal"] = answer
        with ui.page.expect_request("**/v1/surprisal"):
            ui.button("Score").click()
        then()
        expect(ui[said]).to_contain_text(words)
        expect(ui.cards.locator(".words")).to_have_text("The first text")
        expect(ui["outdated"]).to_be_visible()
    proxy.answers = {}
    ui.score("The fourth text")
    expect(ui.cards.locator(".words")).to_have_text("The fourth text")
    expect(ui["outdated"]).to_be_hidden()


def test_on_a_phone_the_tip_goes_with_its_word_and_hebrew_runs_from_the_right(visit):
    ui = visit(**PHONE)
    ui.score("שלום עולם, " * 60)
    words = ui.cards.locator(".words span")
    first, second, block = (part.bounding_box() for part in (words.first, words.nth(1), ui.cards.locator(".words")))
    assert first["x"] > second["x"]
    assert first["x"] + first["width"] == pytest.approx(block["x"] + block["width"], abs=2)

    words.first.tap()
    expect(ui["tip"]).to_be_visible()
    top = ui["tip"].evaluate("tip => getComputedStyle(tip).top")
    ui["result"].evaluate("box => box.scrollTop += 20")
    expect(ui["tip"]).not_to_have_css("top", top)
    assert ui["tip"].bounding_box()["y"] == pytest.approx(float(top.removesuffix("px")) - 20, abs=1)
    ui["result"].evaluate("box => box.scrollTop += 600")
    expect(ui["tip"]).to_be_hidden()


def test_two_texts_are_ranked_by_their_totals(ui, api):
    short = "We discussed it."
    candidates = (api.score(f"We discussed {word} it.") for word in ("about", "the", "a", "in", "to", "and", "of"))
    plain = api.score(short)
    # The averages favour the text that the totals do not.
    long = next(other for other in candidates if other["perplexity"] < plain["perplexity"])
    ui.score(long["text"], short)
    gap = long["surprisal"] - plain["surprisal"]
    expect(ui["verdict"]).to_contain_text(f"Text B is likelier than Text A by {gap:.1f} bits")
    expect(ui.figures("Total bits")).to_have_text([f"{long['surprisal']:.1f}", f"{plain['surprisal']:.1f}"])
    expect(ui.cards.locator("b")).to_have_text([f"+{gap:.1f} bits", "Likeliest"])
    left, right = (card.bounding_box() for card in ui.cards.all())
    assert left["y"] == right["y"]


def test_lines_are_said_to_be_one_text_and_can_be_scored_alone(ui, api):
    lines = ["It is one.", "It is two.", "It is one."]
    ui.score("{}\n\n{}\n{}".format(*lines))
    expect(ui["lines-note"]).to_be_visible()
    ui.button("Score each line alone").click()
    expect(ui.cards.locator("h2")).to_have_text(["Line 1", "Line 3", "Line 4"])
    expect(ui.figures("Total bits")).to_have_text([f"{api.score(line)['surprisal']:.1f}" for line in lines])
    expect(ui["lines-note"]).to_be_hidden()

    ui["passage"].fill("A line\n" * 51)
    ui.button("Score").click()
    expect(ui["score-error"]).to_have_text("Up to 50 lines can be compared, not 51.")


def test_the_csv_holds_each_texts_scores_and_no_formula(ui, api):
    text = '=1+1 +2 -3 @home a,b "quoted" 😀 x;=y'
    ui.score(text, "Other")
    rows = downloaded(ui)
    assert [row["word"] for row in rows] == ["'=1+1", "'+2", "'-3", "'@home", "a,b", '"quoted"', "😀", "x;=y", "Other"]
    assert [(row["position"], row["text"], row["model"]) for row in rows[-2:]] == [
        ("8", "Text A", "plain"),
        ("1", "Text B", "plain"),
    ]
    columns = ("start", "end", "logprob", "surprisal", "entropy", "rank")
    for row, word in zip(rows, api.score(text)["words"] + api.score("Other")["words"], strict=True):
        assert [float(row[column]) for column in columns] == pytest.approx([word[column] for column in columns])


def test_blank_text_is_not_scored(ui):
    ui.open_tab("Score")
    ui["passage"].fill(" \n")
    ui.press("Control+Enter")
    expect(ui["score-error"]).to_have_text("There is no text to score.")
    expect(ui.button("Download CSV")).to_be_disabled()


def test_a_lone_model_offers_no_comparison_of_models(ui):
    ui.open_tab("Score")
    expect(ui["mode"].locator("option:disabled")).to_have_text(["Compare two models"])
