"""What each release's playground has stored still opens, whole."""

import json
import re
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect

RELEASES = sorted((Path(__file__).parent / "stored").glob("*.json"))


@pytest.mark.parametrize("is_same_model", [True, False], ids=["same-fingerprint", "new-fingerprint"])
@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
def test_a_releases_storage_opens(ui, api, path, is_same_model):
    stored = json.loads(path.read_text())
    with urllib.request.urlopen(f"{api.url}info") as reply:
        fingerprint = json.load(reply)["models"][0]["fingerprint"] if is_same_model else "fp_other"
    entries = [[key, re.sub(r"fp_\w+", fingerprint, text)] for key, text in stored["storage"].items()]
    ui.page.evaluate("all => all.forEach(entry => localStorage.setItem(...entry))", entries)
    ui.reload()

    for name, value in stored["fields"].items():
        expect(ui[name]).to_have_value(value)
    expect(ui["suggest"]).not_to_be_checked()
    # One model's tokens are plain text to another.
    parts = {**stored["parts"], **({} if is_same_model else {".token": []})}
    assert {selector: ui.page.locator(selector).all_text_contents() for selector in parts} == parts

    *earlier, last = stored["texts"]
    expect(ui["text"]).to_have_value(last)
    ui.button("Retry").click()
    picked = stored["parts"][".token"][1]
    assert ui.written().startswith(last[: last.index(picked)] + picked)
    for text in [last, *reversed(earlier)]:
        ui.button("Undo").click()
        expect(ui["text"]).to_have_value(text)

    ui.open_tab("Chat")
    ui.button("Undo").click()
    expect(ui.questions).to_have_text(["Hello", "Why?"])
