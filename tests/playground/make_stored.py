"""Writes stored/NAME.json: what a release's playground keeps in the browser after some work, and what it showed.

    python tests/playground/make_stored.py 9d800b3 PATH/gpt2-server

Build the binary from its commit. These files stand for what users have stored, so add files and never remake one.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

HERE = Path(__file__).parent
PORT = 18_555


def work(page: Page) -> dict[str, object]:
    def press(tab: str, button: str) -> None:
        page.click(button)
        expect(page.locator(f"#{tab}-go")).to_be_enabled()

    for name, value in {"seed": "5", "max_tokens": "6", "top_k": "30", "text": "Once upon a time"}.items():
        page.fill(f"#{name}", value)
    texts = [page.input_value("#text")]
    press("write", "#write-go")
    texts.append(page.input_value("#text"))
    page.locator(".token").nth(1).click(force=True)
    press("write", "#choices [aria-current=false] >> nth=0")
    texts.append(page.input_value("#text"))
    page.uncheck("#suggest")

    page.click("#chat-tab")
    page.fill("#system", "Two talk.")
    for message in ("Hello", "Why?"):
        page.fill("#message", message)
        press("chat", "#chat-go")
    page.get_by_role("button", name="Edit message 1").click()
    page.get_by_label("Text of message 1").fill("Hello again")
    page.keyboard.press("Enter")
    page.fill("#message", "Not sent yet")

    page.click("#score-tab")
    page.select_option("#mode", "texts")
    page.select_option("#measure", "entropy")
    page.fill("#passage", " One text\n")
    page.fill("#rival", "Another 日本語")
    press("score", "#score-go")
    fields = ["seed", "max_tokens", "top_k", "system", "message", "mode", "measure", "passage", "rival"]
    parts = [".token", ".turn p", ".ending", ".card dd", ".words span"]
    return {
        "texts": texts,
        "fields": {name: page.input_value(f"#{name}") for name in fields},
        "parts": {selector: page.locator(selector).all_text_contents() for selector in parts},
    }


def main(name: str, binary: str) -> None:
    expect.set_options(timeout=60_000)
    server = subprocess.Popen([binary, "--model", HERE.parent / "fixtures/plain", "--port", str(PORT)])
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell")).new_page()
            time.sleep(1)
            page.goto(f"http://localhost:{PORT}/")
            expect(page.locator("#state")).to_have_text("Ready")
            page.select_option("#model", "plain")
            shown = work(page)
            page.reload()
            storage = page.evaluate("({ ...localStorage })")
    finally:
        server.terminate()
    (HERE / "stored").mkdir(exist_ok=True)
    (HERE / f"stored/{name}.json").write_text(json.dumps({"storage": storage, **shown}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
