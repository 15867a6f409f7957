"""The page as a user handles it, and the API to compare it with."""

import json
import subprocess
import urllib.request

from playwright.sync_api import expect
from server import ROOT

TINY = ("--model", str(ROOT / "tests/fixtures/plain"), "--threads", "1")
CONTEXT = 256
MARKUP = """<img src=x onerror="alert(1)"><script>alert(2)</script></textarea><b>bold</b> &amp; <!--"""
SAMPLING = {"max_tokens": 24, "temperature": 0.7, "top_p": 0.9, "top_k": 30, "repetition_penalty": 1.2, "seed": 5}

REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => console.error("violation", event.violatedDirective))
"""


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
        fields = {**SAMPLING, "logprobs": 6, "return_tokens_as_token_ids": True, **fields}
        choice = self.post("v1/completions", prompt=prompt, **fields)["choices"][0]
        ids = [token_id(label) for label in choice["logprobs"]["tokens"]]
        return {**choice, "ids": ids[:-1] if choice["finish_reason"] == "stop" else ids}


def token_id(label):
    return int(label.removeprefix("token_id:"))


def shown(text):
    """The Write tab leaves out carriage returns, which a text area cannot hold."""
    return text.replace("\r", "")


def run_shell(command):
    return subprocess.run(["bash"], input=command, capture_output=True, text=True, check=True).stdout


def streamed_choices(output):
    events = (json.loads(line[6:]) for line in output.split("\n") if line.startswith("data: {"))
    return [choice for event in events for choice in event["choices"]]


class Playground:
    def __init__(self, page, url):
        self.page, self.url, self.faults = page, url, []
        self.failed_requests_are_expected = False
        self.tokens = page.locator(".token")
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", self._check_message)
        page.on("pageerror", self.faults.append)
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", self._check_request)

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
            expect(self["model"]).to_have_text("plain")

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

    def write(self, text=None, **fields):
        if text is not None:
            self["text"].fill(text)
            self.set(**fields)
        self.button("Continue").click()
        return self.written()

    def written(self):
        expect(self["write-status"]).to_contain_text("Wrote")
        text = self["text"].input_value()
        assert self["tokens"].text_content() == text
        return text

    def say(self, text):
        self["message"].fill(text)
        self["message"].press("Enter")
        return self.replied()

    def replied(self):
        expect(self["turns"]).to_have_attribute("aria-busy", "false")
        return self.page.locator(".assistant p").last.text_content()

    def score(self, text):
        self.open_tab("Score")
        self["passage"].fill(text)
        self.button("Score").click()
        expect(self["score-status"]).to_contain_text("The perplexity is")
