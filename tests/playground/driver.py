"""The page as a user handles it, and the API to compare it with."""

import json
import subprocess
import urllib.request

import pytest
from playwright.sync_api import expect
from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
TINY = ("--model", str(FIXTURES / "plain"), "--threads", "1")
PROMPT = "Once upon a time"
WORDS = {"guided_regex": "( [a-z]{2,5})+"}
CONTEXT = 256
MARKUP = """<img src=x onerror="alert(1)"><script>alert(2)</script></textarea><b>bold</b> &amp; <!--"""
SAMPLING = {"max_tokens": 24, "temperature": 0.7, "top_p": 0.9, "top_k": 30, "repetition_penalty": 1.2, "seed": 5}
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
# A false clock is a whole window's, and any option of a window asks for a new one.
WITH_CLOCK = {"before": lambda page: page.clock.install(), "offline": False}

in_each_browser = pytest.mark.parametrize("engine", ["chromium", pytest.param("firefox", marks=pytest.mark.extended)])

REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => console.error("violation", event.violatedDirective))
"""

# Paints each text over the backgrounds of its ancestors, and lists those below WCAG's 4.5 to 1.
LOW_CONTRAST = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
            .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (at) => (at ? [...behind(at.parentElement), getComputedStyle(at).backgroundColor] : []);
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeValue?.trim());
    return [...document.querySelectorAll("body :not([aria-disabled=true], option, optgroup)")]
        .filter((element) => element.checkVisibility() && (hasText(element) || element.dataset.heat))
        .filter((element) => {
            const colour = getComputedStyle(element.dataset.heat ? document.body : element).color;
            const ratio = luminance(behind(element)) / luminance([...behind(element), colour]);
            return Math.max(ratio, 1 / ratio) < 4.5;
        })
        .map((element) => element.outerHTML);
}"""


class Api:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/"

    def post(self, path, **body):
        with urllib.request.urlopen(self.url + path, json.dumps(body).encode()) as reply:
            return json.load(reply)

    def tokenize(self, text):
        return self.post("tokenize", prompt=text)["tokens"]

    def detokenize(self, ids):
        return self.post("detokenize", tokens=ids)["prompt"]

    def complete(self, prompt, **fields):
        """The choice, with `ids` added, for the settings that `Playground.set` makes."""
        heals = isinstance(prompt, str) and "guided_regex" not in fields
        fields = {**SAMPLING, "logprobs": 6, "return_tokens_as_token_ids": True, "token_healing": heals, **fields}
        choice = self.post("v1/completions", prompt=prompt, **fields)["choices"][0]
        ids = [token_id(label) for label in choice["logprobs"]["tokens"]]
        return {**choice, "ids": ids[:-1] if choice["finish_reason"] == "stop" else ids}

    def chat(self, *contents, system=None, **fields):
        """The reply to messages that alternate from the user's, and the prompt's length."""
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]
        messages = [{"role": "system", "content": system}] * bool(system) + messages
        reply = self.post("v1/chat/completions", messages=messages, **{**SAMPLING, **fields})
        return shown(reply["choices"][0]["message"]["content"]), reply["usage"]["prompt_tokens"]

    def score(self, text, **fields):
        return self.post("v1/surprisal", input=text, entropy=True, **fields)["data"][0]


def token_id(label):
    return int(label.removeprefix("token_id:"))


def shown(text):
    """The page leaves out carriage returns, which a text area cannot hold."""
    return text.replace("\r", "")


def run_shell(command):
    """What the command prints, without the last line break."""
    output = subprocess.run(["bash", "-o", "pipefail"], input=command.encode(), capture_output=True, check=True).stdout
    return output.decode().removesuffix("\n")


def refusal(message, code=None):
    return json.dumps({"error": {"message": message, "code": code}})


class Playground:
    def __init__(self, page, url):
        self.page, self.url, self.faults = page, url, []
        self.failed_requests_are_expected = False
        self.tokens, self.cards = page.locator(".token"), page.locator(".card")
        self.questions, self.replies = page.locator(".user p"), page.locator(".assistant p")
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", self._check_message)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", self.refuse_dialog)
        page.on("request", self._check_request)

    def refuse_dialog(self, dialog):
        self.faults.append(dialog.message)
        dialog.dismiss()

    def _check_message(self, message):
        excused = self.failed_requests_are_expected and message.text.startswith("Failed to load resource")
        if message.type == "error" and not excused:
            self.faults.append(message.text)

    def _check_request(self, request):
        if not request.url.startswith(self.url):
            self.faults.append(request.url)

    def __getitem__(self, element_id):
        return self.page.locator(f"#{element_id}")

    def load(self, ready):
        self.failed_requests_are_expected = not ready
        self.page.goto(self.url)
        if ready:
            self.connected()

    def connected(self):
        expect(self["state"]).to_have_text("Ready")

    def reload(self):
        self.page.reload()
        self.connected()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def set(self, **fields):
        for name, value in {**SAMPLING, **fields}.items():
            self[name].fill(str(value))

    def finished(self, tab):
        expect(self[f"{tab}-go"]).to_be_enabled()
        assert self[f"{tab}-error"].text_content() == ""

    def write(self, text=None, **fields):
        if text is not None:
            self["text"].fill(text)
            self.set(**fields)
        self.button("Continue").click()
        return self.written()

    def written(self):
        self.finished("write")
        text = self["text"].input_value()
        assert self["tokens"].text_content() == text
        return text

    def choose_token(self, index):
        """The text area lies over the tokens, and takes the click."""
        self.tokens.nth(index).click(force=True)
        expect(self["alternatives"]).to_be_visible()

    def say(self, text):
        self["message"].fill(text)
        self["message"].press("Enter")
        return self.replied()

    def replied(self):
        self.finished("chat")
        return self.replies.last.text_content()

    def score(self, text, rival=None):
        self.open_tab("Score")
        self["passage"].fill(text)
        if rival:
            self["mode"].select_option("texts")
            self["rival"].fill(rival)
        self.button("Score").click()
        self.finished("score")

    def figures(self, name):
        return self.cards.locator(f"dt:text-is('{name}') + dd")
