"""Retakes the manual's pictures from a running server: python tests/playground/screenshot.py [URL]"""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

DOCS = Path(__file__).resolve().parents[2] / "docs"
WRITE, LENS = DOCS / "playground.png", DOCS / "lens.png"
LENS_TEXT = "She poured herself a cup of coffee. Then she poured herself a cup of gravel."
SEED = 2
CHOSEN_TOKEN = 51


def main(url: str = "http://localhost:8000/") -> None:
    chromium = shutil.which("chromium") or sys.exit("there is no `chromium` on PATH")
    pngquant = shutil.which("pngquant") or sys.exit("there is no `pngquant` on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-lcd-text"])
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        page.goto(url)
        expect(page.locator("#state")).to_have_attribute("data-state", "ready")
        page.fill("#seed", str(SEED))
        page.click("#write-go")
        expect(page.locator("#write-status")).to_contain_text("Wrote")
        page.locator(".token").nth(CHOSEN_TOKEN).click(force=True)
        expect(page.locator("#alternatives")).to_be_visible()
        page.screenshot(path=WRITE)

        page = browser.new_page(viewport={"width": 1200, "height": 520})
        page.goto(f"{url}#/score")
        page.fill("#passage", LENS_TEXT)
        page.select_option("#measure", "lens")
        page.get_by_role("button", name="Full screen").click(timeout=60_000)
        expect(page.get_by_role("button", name="Close")).to_be_visible()
        page.mouse.move(0, 0)
        page.screenshot(path=LENS)
    for path in (WRITE, LENS):
        subprocess.run([pngquant, "--force", "--nofs", "--speed=1", "--strip", "--output", path, path], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
