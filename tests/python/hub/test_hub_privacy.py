"""Staying offline and sending no token. huggingface_hub, run with the same settings, gives the expected requests."""

import contextlib
import os
import random
import subprocess
from pathlib import Path

import gpt2_server
import gpt2_server.simple as gpt2
import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from stand_in_hub import run

MODEL = "team/plain"
SWITCH = [None] * 9 + ["", "0", "false", "no", "2", "1", "true", "ON", "Yes"]
VARIABLES = {
    "HF_HUB_OFFLINE": SWITCH,
    "TRANSFORMERS_OFFLINE": SWITCH,
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": SWITCH,
    "HF_TOKEN": [None, None, None, "", " ", "hf_variable", " hf_pad\r\nded\n"],
    "HUGGING_FACE_HUB_TOKEN": [None, None, "", "hf_older"],
    "HF_TOKEN_PATH": [None, None, os.devnull, "missing", "blank", "named"],
    "HF_HOME": [None, None, "other", "unused"],
}
TOKEN_FILES = {".cache/huggingface/token": "hf_stored\n", "other/token": "hf_other", "named": "hf_named", "blank": "\n"}


@pytest.fixture(autouse=True)
def token_files(tmp_path):
    for name, token in TOKEN_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(token)


def tokens_of_huggingface_hub(hub, **arguments):
    with contextlib.suppress(LocalEntryNotFoundError):
        hf_hub_download(MODEL, "config.json", cache_dir="theirs", **arguments)
    return hub.take_tokens()


def test_the_binary_sends_what_huggingface_hub_sends(hub):
    draws, seen = random.Random(1), set()
    for _ in range(120):
        variables = {name: draws.choice(values) for name, values in VARIABLES.items()}
        hub.set(**variables)
        expected = tokens_of_huggingface_hub(hub)
        # The answer to the first request ends the run.
        message = run("inspect", "team/unknown").stderr
        assert hub.take_tokens() == expected, variables
        assert ("OFFLINE is set" in message) == (not expected), message
        seen.add(frozenset(expected))
    # Offline, no token, and each of the six tokens.
    assert len(seen) == 8


DOORS = {
    "Model": lambda token=None, **rest: gpt2_server.Model(MODEL, hf_token=token, **rest),
    "pipeline": lambda **arguments: gpt2_server.pipeline(model=MODEL, **arguments),
    "model_kwargs": lambda **arguments: gpt2_server.pipeline(model=MODEL, model_kwargs=arguments),
    "simple": lambda token=None, **rest: gpt2.load_gpt2(gpt2.start_tf_sess(hf_token=token, **rest), model_name=MODEL),
}


@pytest.mark.parametrize("door", DOORS)
def test_python_sends_what_huggingface_hub_sends(hub, door):
    draws, seen = random.Random(door), set()
    hub.fault = lambda request: (401, {}, b"") if request.user_agent.startswith("gpt2-server") else None
    for _ in range(40):
        variables = {name: draws.choice(values) for name, values in VARIABLES.items()}
        hub.set(**variables)
        token = draws.choice([None, False, "hf_given", *([True] if variables["HF_TOKEN"] == "hf_variable" else [])])
        arguments = {"token": token, "local_files_only": draws.random() < 0.2}
        constant = draws.choice([None] * 6 + ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"])
        if constant:
            setattr(constants, constant, True)
        expected = tokens_of_huggingface_hub(hub, **arguments)
        with pytest.raises(gpt2_server.StartError, match="offers no such model" if expected else "OFFLINE is set"):
            DOORS[door](**arguments)
        assert hub.take_tokens() == expected, (variables, arguments, constant)
        seen.add(frozenset(expected))
    assert seen > {frozenset(), frozenset([None]), frozenset(["Bearer hf_given"])}


def test_a_pipeline_loads_with_no_token_and_then_with_no_network(hub, tmp_path):
    hub.models["team/words"] = hub.models[MODEL]
    sources = {"model": MODEL, "tokenizer": "team/words", "model_kwargs": {"cache_dir": tmp_path / "chosen"}}
    texts = []
    for arguments, expected in [({"token": False}, {None}), ({"local_files_only": True}, set())]:
        with contextlib.closing(gpt2_server.pipeline(**sources, **arguments)) as generator:
            texts.append(generator("a", do_sample=False, max_new_tokens=3))
        assert hub.take_tokens() == expected
    assert texts[0] == texts[1] and (tmp_path / "chosen/models--team--words").is_dir()


def test_an_unclear_setting_never_sends_the_stored_token(hub):
    with pytest.raises(ValueError, match="give it once"):
        gpt2_server.pipeline(model=MODEL, token=True, model_kwargs={"token": False})
    for arguments in ({"token": 0}, {"use_auth_token": False}, {"model_kwargs": {"use_auth_token": False}}):
        with pytest.raises(TypeError):
            gpt2_server.pipeline(model=MODEL, **arguments)
    assert not hub.take_requests()
    for blank in ("", " "):
        with pytest.raises(gpt2_server.StartError):
            gpt2_server.Model("team/unknown", hf_token=blank)
        assert hub.take_tokens() == {None}


def download_gpt2():
    with contextlib.suppress(gpt2_server.StartError):
        gpt2.download_gpt2()


def load_with_the_rust_library():
    example = Path(os.environ["GPT2_SERVER_BINARY"]).parent / "examples/embed"
    subprocess.run([example, "team/unknown"], capture_output=True, timeout=60)


@pytest.mark.parametrize("door", [download_gpt2, load_with_the_rust_library])
def test_the_other_doors_read_the_same_variables(hub, door):
    draws, seen = random.Random(2), set()
    for _ in range(20):
        variables = {name: draws.choice(values) for name, values in VARIABLES.items()}
        hub.set(**variables)
        expected = tokens_of_huggingface_hub(hub)
        door()
        assert hub.take_tokens() == expected, variables
        seen.add(frozenset(expected))
    assert seen > {frozenset(), frozenset([None])}
