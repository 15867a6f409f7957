"""The picker, on a server with several models."""

import signal

import pytest
from driver import FIXTURES, PROMPT, shown
from playwright.sync_api import expect

CONFIG = f"""
model = "{FIXTURES}/plain"
threads = 1

[models.base]
model = "{FIXTURES}/fine-tunes/base"

[models.careful]
model = "{FIXTURES}/wide"
defaults = {{ temperature = 0.33, max_tokens = 7, no_repeat_ngram_size = 2, n = 2 }}

[models.changing]
model = "{FIXTURES}/odd"

[models.pirate]
lora = "{FIXTURES}/fine-tunes/adapters/plain"
base_model = "base"
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "config.toml"
    path.write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def server(start, config):
    with start("--config", str(config)) as server:
        yield server


def test_a_model_brings_its_defaults_and_keeps_its_own_settings(ui, api):
    def expect_temperature(text):
        expect(ui["temperature"]).to_have_attribute("aria-valuetext", text)

    ui["temperature"].fill("1.5")
    ui["model"].select_option("careful")
    expect_temperature("0.33")
    expect(ui["unseen"]).to_have_text("This model also sets no_repeat_ngram_size.")
    expect(ui["context"]).to_contain_text("of 96 tokens")
    ui["seed"].fill("3")
    ui["text"].fill(PROMPT)
    own = api.post("v1/completions", model="careful", prompt=PROMPT, seed=3, token_healing=True)["choices"][0]
    assert ui.write() == PROMPT + shown(own["text"]) != PROMPT

    ui["temperature"].fill("0.5")
    ui.reload()
    expect(ui["model"]).to_have_value("careful")
    expect_temperature("0.5")
    ui.button("Defaults").click()
    expect_temperature("0.33")
    ui["model"].select_option("plain")
    expect_temperature("1.5")


def test_an_adapter_is_listed_under_its_base_and_answers(ui, api):
    expect(ui["model"].locator("optgroup[label='Adapters on base'] option")).to_have_text(["pirate"])
    ui["model"].select_option("pirate")
    ui.open_tab("Chat")
    ui.set()
    assert ui.say("Ahoy") == api.chat("Ahoy", model="pirate")[0] != api.chat("Ahoy", model="base")[0]
    expect(ui.page.locator(".assistant .speaker")).to_have_text("pirate")


def test_another_model_gets_the_text_and_not_the_old_ones_tokens(ui):
    text = ui.write(PROMPT)
    count = ui.tokens.count()
    ui["model"].select_option("careful")
    expect(ui.tokens).to_have_count(0)
    ui["model"].select_option("plain")
    assert ui.tokens.count() == count > 0
    ui["model"].select_option("careful")
    with ui.page.expect_request("**/v1/completions") as sent:
        ui.write()
    assert sent.value.post_data_json["prompt"] == text


def test_two_models_score_a_text_side_by_side(ui, api):
    ui.open_tab("Score")
    ui["mode"].select_option("models")
    ui["rival-model"].select_option("pirate")
    ui.score(PROMPT)
    totals = {name: api.score(PROMPT, model=name)["surprisal"] for name in ("plain", "pirate")}
    expect(ui.cards.locator("h2")).to_have_text(list(totals))
    expect(ui.figures("Total bits")).to_have_text([f"{total:.1f}" for total in totals.values()])
    expect(ui["verdict"]).to_contain_text(f"likelier under {min(totals, key=totals.get)} than")
    ui["model"].select_option("base")
    expect(ui["outdated"]).to_be_visible()
    expect(ui.cards.locator("h2")).to_have_text(list(totals))


def test_a_model_that_a_reload_changes_or_removes_is_announced(ui, server, config):
    def reload(text):
        config.write_text(text)
        server.process.send_signal(signal.SIGHUP)

    ui["model"].select_option("changing")
    ui.score(PROMPT)
    expect(ui["news"]).to_be_hidden()
    reload(CONFIG.replace("/odd", "/wide"))
    expect(ui["news"]).to_contain_text("another version of changing")
    expect(ui["outdated"]).to_be_visible()
    expect(ui.cards).to_have_count(1)
    reload(CONFIG.replace("changing", "renamed"))
    expect(ui["news"]).to_contain_text("changing is no longer served, so the page now uses plain.")
    ui.button("Dismiss").click()
    expect(ui["news"]).to_be_hidden()


def test_a_pick_outlasts_a_retry_with_another_model(ui):
    ui.write(PROMPT)
    ui.choose_token(0)
    row = ui["choices"].get_by_role("group").first.locator("[aria-current=false]:not(:has(em))").first
    picked = row.locator(".spelling").text_content().replace("·", " ")
    row.click()
    ui.written()
    kept = ui["tokens"].locator("> *").first.text_content() + picked
    ui["model"].select_option("careful")
    with ui.page.expect_request("**/v1/completions") as sent:
        ui.button("Retry").click()
    assert sent.value.post_data_json["prompt"] == kept
    assert ui.written().startswith(kept)


def test_a_model_is_not_compared_with_itself(ui):
    ui.open_tab("Score")
    ui["mode"].select_option("models")
    ui["rival-model"].select_option("pirate")
    ui["model"].select_option("pirate")
    expect(ui["rival-model"].locator("option:disabled")).to_have_text(["pirate"])
    ui.score(PROMPT)
    expect(ui.cards.locator("h2")).to_have_text(["pirate", "plain"])
