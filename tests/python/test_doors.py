"""Each setting in the server's table changes the answer in the same way through every door, or is refused there."""

import json
import os
import subprocess
from pathlib import Path

import gpt2_server
import pytest
import requests
from server import ROOT

MODEL = str(ROOT / "tests/fixtures/plain")
PROMPT = "The rain fell on the river, and the rain fell on the wa"
MESSAGES = [{"role": "user", "content": PROMPT}]
# These say all that the protocols' own defaults differ in.
BASE = {
    "max_tokens": 24,
    "do_sample": True,
    "temperature": 1.5,
    "top_k": 0,
    "seed": 3,
    "include_stop_str_in_output": False,
}
NO_LIMIT = {"max_tokens": None}
BEAMS = {"do_sample": False, "temperature": None, "num_beams": 4, "eos_token_id": list(range(0, 384, 9))}
# These change the shape of a reply and not its text, and have tests of their own.
OF_THE_REPLY = {"model", "cache_salt", "stream", "stream_options", "return_tokens_as_token_ids"}
CONSTRAINTS = {"response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice"}
# A stream in the library, a response and a conversation have one text.
MAY_REFUSE = {"n": {"library", "responses", "conversation", "chat command"}, "best_of": {"conversation"}}


def cases(ids, text):
    """For each field: a value, and the other settings under which it matters. `ids` and `text` are the plain reply."""
    ends_early, word = (
        {"eos_token_id": ids[2]},
        next(letter for letter in text[3:] if letter.isascii() and letter.isalpha()),
    )
    penalised = {"repetition_penalty": 9}
    return {
        "max_tokens": (5, {}),
        "max_length": (70, NO_LIMIT | {"ignore_eos": True}),
        "min_tokens": (9, ends_early),
        "min_new_tokens": (9, ends_early),
        "min_length": (90, ends_early),
        "n": (2, {}),
        "temperature": (0.3, {}),
        "do_sample": (False, {"temperature": None}),
        "top_k": (3, {}),
        "top_p": (0.3, {}),
        "min_p": (0.5, {}),
        "typical_p": (0.2, {}),
        "temperature_last": (True, {"top_p": 0.5, "temperature": 4}),
        "seed": (4, {}),
        "num_beams": (3, {"do_sample": False, "temperature": None}),
        "length_penalty": (5, BEAMS),
        "early_stopping": (True, BEAMS | {"length_penalty": 3}),
        "repetition_penalty": (9, {}),
        "repetition_penalty_range": (1, penalised),
        "presence_penalty": (-2, {}),
        "frequency_penalty": (-2, {}),
        "no_repeat_ngram_size": (1, {}),
        "logit_bias": ({"70": 9}, {}),
        "bad_words": (["e"], {"allowed_token_ids": [69, 70]}),
        "bad_words_ids": ([ids[:2]], {}),
        "suppress_tokens": (ids[1:3], {}),
        "begin_suppress_tokens": (ids[:1], {}),
        "allowed_token_ids": ([70, 71], {}),
        "stop": ([word], {}),
        "stop_strings": ([word], {}),
        "include_stop_str_in_output": (True, {"stop": [word]}),
        "stop_token_ids": (ids[2:3], {}),
        "eos_token_id": (ids[2:3], {}),
        "ignore_eos": (True, ends_early),
        "truncate_prompt_tokens": (2, {}),
        "prompt_overflow": ("window", {"truncate_prompt_tokens": 9}),
        "token_healing": (True, {"temperature": 0.2}),
        "context_overflow": ("slide", {"max_tokens": 260, "ignore_eos": True}),
        "n_predict": (5, NO_LIMIT),
        "use_beam_search": (True, {"do_sample": None, "temperature": None, "top_k": None}),
        "best_of": (4, {"use_beam_search": True, "do_sample": False, "temperature": None}),
        "repeat_last_n": (1, penalised),
        "truncation_length": (8, {}),
        "samplers": (["top_p", "temperature"], {"top_p": 0.5, "temperature": 4}),
    }


# These need a model with special tokens of its own.
SPECIAL_MODEL = str(ROOT / "tests/fixtures/tokenizer-kinds/word-piece")
SPECIAL_CASES = {
    "add_special_tokens": (True, {}),
    "add_bos_token": (False, {}),
    "skip_special_tokens": (True, {"allowed_token_ids": [1, 70]}),
}


def as_flags(fields):
    for name, value in fields.items():
        repeats = value if name in ("stop", "stop_strings", "bad_words") else [value]
        for each in repeats:
            is_ids = isinstance(each, list) and isinstance(each[0], int)
            spelled = ",".join(map(str, each)) if is_ids else each if isinstance(each, str) else json.dumps(each)
            yield f"--{name.replace('_', '-')}={spelled}"


class Refused(Exception):
    pass


class Doors:
    """Each door returns the texts of its choices."""

    def __init__(self, url, model, prompt=PROMPT):
        self.url, self.model, self.prompt, self.python = url, model, prompt, gpt2_server.Model.connect(url)
        self.name = requests.get(f"{url}/v1/models").json()["data"][0]["id"]

    def post(self, path, body):
        reply = requests.post(self.url + path, json=body)
        if reply.status_code in (400, 422):
            raise Refused(reply.text)
        assert reply.ok and "x-unknown-fields" not in reply.headers, reply.text
        return reply.json()

    def run(self, *arguments, program=None, text=""):
        command = [program or os.environ["GPT2_SERVER_BINARY"], *arguments]
        # Windows' own libraries need its root.
        variables = {"GPT2_MODEL": self.model, "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
        ended = subprocess.run(command, input=text.encode(), capture_output=True, env=variables)
        if ended.returncode:
            raise Refused(ended.stderr.decode())
        return ended.stdout.decode().removesuffix("\n")

    def batch(self, path, body):
        line = json.dumps({"custom_id": "a", "method": "POST", "url": path, "body": body})
        return json.loads(self.run("batch", "-", text=line))["response"]["body"]

    def completing(self, fields):
        def texts(reply):
            return [choice["text"] for choice in reply["choices"]]

        body, hf = (
            {"prompt": self.prompt, **fields},
            {"inputs": self.prompt, "parameters": {**fields, "return_full_text": False}},
        )
        library = Path(os.environ.get("SERVER_EXAMPLES", ROOT / "target/debug/examples"), "settings")
        yield "completions", lambda: texts(self.post("/v1/completions", body))
        for path in ("/", f"/models/{self.name}"):
            yield path, lambda path=path: [each["generated_text"] for each in self.post(path, hf)]
        yield "batch", lambda: texts(self.batch("/v1/completions", body))
        yield "generate", lambda: texts(json.loads(self.run("generate", self.prompt, "--json", *as_flags(fields))))
        defaults = f"--defaults={json.dumps(fields)}"
        yield "defaults", lambda: texts(json.loads(self.run("generate", self.prompt, "--json", defaults)))
        yield "python", lambda: [row.text for row in self.python.generate(self.prompt, details=True, **fields)]
        settings = json.dumps(NO_LIMIT | fields)
        yield "library", lambda: [self.run(self.model, self.prompt, settings, program=library)]

    def chatting(self, fields):
        def texts(reply):
            return [choice["message"]["content"] for choice in reply["choices"]]

        body, hf = {"messages": MESSAGES, **fields}, {"inputs": {"text": PROMPT}, "parameters": fields}
        yield "chat", lambda: texts(self.post("/v1/chat/completions", body))
        response = {"input": PROMPT, **fields}
        yield "responses", lambda: [self.post("/v1/responses", response)["output"][0]["content"][0]["text"]]
        yield "conversation", lambda: [self.post(f"/models/{self.name}", hf)["generated_text"]]
        yield "batch", lambda: texts(self.batch("/v1/chat/completions", body))
        yield "chat command", lambda: [self.run("chat", *as_flags(fields), text=PROMPT)]
        yield "python", lambda: [row.text for row in self.python.chat(MESSAGES, details=True, **fields)]


def settings(*layers):
    merged = {name: value for layer in (BASE, *layers) for name, value in layer.items()}
    return {name: value for name, value in merged.items() if value is not None}


def assert_alike(doors, field, value, others, *, chats=True):
    fields = settings(others, {field: value})
    (_, without), *_ = doors.completing(settings(others))
    (_, changed), *_ = doors.completing(fields)
    assert changed() != without(), f"{field} changes nothing"
    for group in [doors.completing(fields), *[doors.chatting(fields)] * chats]:
        answers = {}
        for door, ask in group:
            try:
                answers[door] = ask()
            except Refused as refusal:
                assert door in MAY_REFUSE.get(field, ()) and field in str(refusal), f"{field} at {door}: {refusal}"
        first = next(iter(answers.values()))
        assert answers == dict.fromkeys(answers, first), field


def plain_cases(url):
    body = settings({"prompt": PROMPT, "logprobs": 0, "return_tokens_as_token_ids": True})
    choice = requests.post(f"{url}/v1/completions", json=body).json()["choices"][0]
    return cases([int(label.split(":")[1]) for label in choice["logprobs"]["tokens"]], choice["text"])


def test_every_setting_has_a_case(tiny_url):
    schemas = requests.get(f"{tiny_url}/openapi.json").json()["components"]["schemas"]
    shared = schemas["CompletionRequest"]["properties"].keys() & schemas["ChatRequest"]["properties"].keys()
    tested = plain_cases(tiny_url).keys() | SPECIAL_CASES.keys() | {"bos_token_id", "penalty_alpha", "logprobs"}
    assert shared - OF_THE_REPLY - CONSTRAINTS == tested


@pytest.mark.parametrize("field", cases([0, 0, 0], "abcd"))
def test_a_setting_changes_every_door_alike(tiny_url, field):
    assert_alike(Doors(tiny_url, MODEL), field, *plain_cases(tiny_url)[field])


def test_special_tokens_change_every_door_alike(serving, tiny_url):
    with serving("--model", SPECIAL_MODEL) as url:
        for field, case in SPECIAL_CASES.items():
            assert_alike(Doors(url, SPECIAL_MODEL), field, *case)
    assert_alike(Doors(tiny_url, MODEL, prompt=""), "bos_token_id", 70, {}, chats=False)


def test_contrastive_search_is_refused_at_every_door(tiny_url):
    doors, fields = Doors(tiny_url, MODEL), settings({"penalty_alpha": 0.6, "do_sample": False, "temperature": None})
    for door, ask in [*doors.completing(fields), *doors.chatting(fields)]:
        if door != "batch":
            with pytest.raises((Refused, gpt2_server.Error), match="contrastive"):
                ask()


def test_a_constraint_changes_every_door_that_has_it_alike(tiny_url):
    doors, schema = Doors(tiny_url, MODEL), {"enum": ["yes", "no"]}
    for field, value in {
        "guided_regex": "yes|no",
        "guided_choice": ["yes", "no"],
        "guided_json": schema,
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        "structured_outputs": {"regex": "yes|no"},
    }.items():
        fields = settings({field: value})
        for door, ask in [*doors.completing(fields), *doors.chatting(fields)]:
            if door in ("library", "defaults"):
                with pytest.raises(Refused, match=field):
                    ask()
            elif door not in ("generate", "chat command") or field == "guided_regex":
                assert ask()[0].strip('"') in ("yes", "no"), (field, door)
