"""The cache that is shared with huggingface_hub, which fills it, reads it and gives the expected values here."""

import contextlib
import itertools
import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gpt2_server
import pytest
from huggingface_hub import _CACHED_NO_EXIST, constants, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from stand_in_hub import COMMIT, files_of, run

MODEL = "team/plain"
# What transformers 5 asks for when it loads a GPT-2 and its tokenizer, where PEFT is not installed.
ESSENTIAL = ["config.json", "model.safetensors"]
TOKENIZER = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
OPTIONAL = [*TOKENIZER, "generation_config.json", "chat_template.jinja", "vocab.json", "merges.txt"]
EXTRAS = {
    "generation_config.json": b'{"repetition_penalty": 1.3}',
    "chat_template.jinja": b"{{ messages[0].content }}",
    "special_tokens_map.json": b"{}",
    "added_tokens.json": b"{}\n",
}


def fetch(names, model=MODEL):
    for name in names:
        with contextlib.suppress(RemoteEntryNotFoundError):
            hf_hub_download(model, name)


def succeed(*arguments):
    ended = run(*arguments)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def refusal(*arguments):
    ended = run(*arguments)
    assert ended.returncode == 1, ended.stdout
    return ended.stderr


# Windows cannot pass on a variable that is empty.
EMPTY = None if sys.platform == "win32" else ""


def test_the_cache_and_the_token_are_where_huggingface_hub_has_them(hub, tmp_path):
    draws, caches = random.Random(3), set()
    starts = ["", "~/", "$ROOT/", "${ROOT}/in-", "$UNSET/", "$TILDE/", "./~/", "$/", "${}/", "a b/é", f"{tmp_path}/"]
    names = ["XDG_CACHE_HOME", "HF_HOME", "HUGGINGFACE_HUB_CACHE", "HF_HUB_CACHE", "HF_TOKEN_PATH"]
    for case in range(60):
        (tmp_path / str(case)).mkdir()
        os.chdir(tmp_path / str(case))
        variables = {name: draws.choice([None, None, f"{draws.choice(starts)}{name}{case}"]) for name in names}
        variables[draws.choice(names[:-1])] = draws.choice([None, None, EMPTY, "~"])
        hub.set(**variables, HOME=Path("home").absolute(), ROOT=Path("root").absolute(), TILDE="~/tilde", UNSET=None)
        token_file = Path(constants.HF_TOKEN_PATH)
        token_file.parent.mkdir(parents=True, exist_ok=True)
        token_file.write_text(f"hf_{case}")
        ours = Path(succeed("pull", MODEL).rstrip("\n")).absolute()
        assert hub.take_tokens() == {f"Bearer hf_{case}"}, variables
        assert ours == Path(hf_hub_download(MODEL, "model.safetensors")), variables
        assert not hub.take_downloads()
        caches.add(str(ours.parents[3]).replace(str(case), ""))
    assert len(caches) > 20


def test_a_home_that_is_not_expanded_is_not_made(hub, tmp_path):
    hub.set(HF_HOME="~somebody/hf")
    assert "to a full path" in refusal("pull", MODEL)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [*itertools.product(["gpt2", "openai-community/gpt2"], ["gpt2", "openai-community/gpt2", "124M"])],
)
def test_gpt2_is_found_under_either_of_its_names(hub, theirs, ours):
    hub.models["gpt2"] = hub.models["openai-community/gpt2"] = hub.models[MODEL]
    fetch([*ESSENTIAL, "tokenizer.json", "tokenizer_config.json", "generation_config.json"], theirs)
    hub.take_requests()
    for offline in ("1", "0"):
        hub.set(HF_HUB_OFFLINE=offline)
        assert COMMIT in succeed("inspect", ours)
    assert succeed("pull", ours).strip() == try_to_load_from_cache(theirs, "model.safetensors")
    assert not hub.take_downloads()


@pytest.mark.parametrize("name", ["gpt2", "openai-community/gpt2"])
def test_huggingface_hub_finds_gpt2_under_the_name_that_was_pulled(hub, name):
    hub.models["openai-community/gpt2"] = hub.models[MODEL]
    assert succeed("pull", name).strip() == try_to_load_from_cache(name, "model.safetensors")


def partly_filled_caches(hub, tmp_path, seed):
    """Yields a random fine-tune's files, those that huggingface_hub has cached, and whether it knows the rest."""
    draws, plain = random.Random(seed), files_of("plain")
    del plain["generation_config.json"], plain["expected.json"]
    for case in range(25):
        files = hub.models[MODEL] = plain | {name: data for name, data in EXTRAS.items() if draws.random() < 0.5}
        hub.set(HF_HUB_CACHE=tmp_path / str(case), HF_HUB_OFFLINE=None)
        share = draws.choice([0.5, 0.85, 1])
        asked = ESSENTIAL + [name for name in OPTIONAL if draws.random() < share]
        by_listing = draws.random() < 0.3
        snapshot_download(MODEL, allow_patterns=asked) if by_listing else fetch(asked)
        hub.take_requests()
        cached = files.keys() & asked
        yield files, cached, cached == files.keys() and (by_listing or {*TOKENIZER, *EXTRAS} <= {*asked})


def test_a_partly_filled_cache_is_completed_once(hub, tmp_path):
    completed = set()
    for files, cached, _ in partly_filled_caches(hub, tmp_path, seed=4):
        report = succeed("inspect", MODEL)
        asked = hub.take_requests()
        assert all(f"/resolve/{COMMIT}/" in request.path for request in asked)
        assert {Path(request.path).name for request in asked if request.method == "GET"} == files.keys() - cached
        for name, content in files.items():
            assert Path(try_to_load_from_cache(MODEL, name)).read_bytes() == content
        for name in {Path(request.path).name for request in asked} - files.keys():
            assert try_to_load_from_cache(MODEL, name) is _CACHED_NO_EXIST
        assert succeed("inspect", MODEL) == report and not hub.take_requests()
        completed |= files.keys() - cached
    assert completed == {*TOKENIZER, *EXTRAS}


@pytest.mark.parametrize("obstacle", ["offline", "refused"])
def test_without_the_hub_a_cache_starts_only_if_it_is_known_to_be_whole(hub, tmp_path, obstacle):
    outcomes = set()
    hub.fault = lambda request: (403, {}, b"") if request.user_agent.startswith("gpt2-server") else None
    for files, cached, is_whole in partly_filled_caches(hub, tmp_path, seed=5):
        hub.set(HF_HUB_OFFLINE=obstacle == "offline")
        ended = run("inspect", MODEL)
        assert ended.returncode == (0 if is_whole else 1), (files.keys(), cached, ended.stderr)
        assert len(hub.take_requests()) <= (obstacle == "refused")
        if not is_whole:
            assert "could change its answers" in ended.stderr and "gpt2-server pull" in ended.stderr
            if "tokenizer.json" in cached:
                succeed("inspect", ended.stderr.rpartition("their path, ")[2].strip())
        outcomes.add(is_whole)
    assert outcomes == {False, True}


def test_what_huggingface_hub_found_absent_is_not_asked_for_again(hub):
    fetch([*ESSENTIAL, *OPTIONAL, "adapter_config.json"])
    hub.take_requests()
    succeed("inspect", MODEL)
    assert not hub.take_requests()


def test_a_whole_download_from_before_listings_were_kept_starts_offline(hub):
    hub.models[MODEL][".gitattributes"] = b"*.safetensors filter=lfs\n"
    shutil.rmtree(Path(snapshot_download(MODEL)).parents[1] / "trees")
    hub.set(HF_HUB_OFFLINE=1)
    succeed("inspect", MODEL)


@pytest.mark.parametrize("name", ["generation_config.json", "adapter_config.json"])
def test_a_file_that_exists_and_cannot_be_fetched_stops_the_start(hub, name):
    hub.models[MODEL][name] = b"{}"
    fetch({*ESSENTIAL, *OPTIONAL} - {name})
    hub.fault = lambda request: (403, {}, b"") if request.method == "GET" else None
    assert f"lacks this model's {name}" in refusal("inspect", MODEL)


def test_an_adapter_that_transformers_cached_starts_offline_only_with_a_chosen_tokenizer(hub):
    hub.models |= {"team/base": files_of("fine-tunes/base"), "team/adapter": files_of("fine-tunes/adapters/plain")}
    fetch([*ESSENTIAL, *OPTIONAL], "team/base")
    fetch(["adapter_config.json", "adapter_model.safetensors"], "team/adapter")
    hub.set(HF_HUB_OFFLINE=1)
    command = ["inspect", "team/adapter", "--base-model=team/base"]
    assert "whether this model has tokenizer.json" in refusal(*command)
    succeed(*command, "--tokenizer=team/base")


@pytest.mark.skipif(sys.platform == "win32", reason="a cache without links has no blobs")
def test_a_file_whose_blob_was_deleted_is_fetched_again(hub):
    succeed("pull", MODEL)
    Path(try_to_load_from_cache(MODEL, "generation_config.json")).resolve().unlink()
    hub.take_requests()
    succeed("inspect", MODEL)
    assert hub.take_downloads() == {"generation_config.json"}


def test_a_plain_404_counts_only_from_a_mirror_that_has_the_model(hub):
    hub.models[MODEL] |= EXTRAS
    del hub.models[MODEL]["added_tokens.json"]
    fetch(ESSENTIAL)
    hub.fault = lambda request: (404, {}, b"")
    assert "could change its answers" in refusal("inspect", MODEL)
    hub.fault = lambda request: None if Path(request.path).name in hub.models[MODEL] else (404, {}, b"")
    report = succeed("inspect", MODEL)
    assert "chat_template.jinja" in hub.take_downloads()
    # huggingface_hub records no absence from such an answer.
    assert try_to_load_from_cache(MODEL, "added_tokens.json") is None
    assert succeed("inspect", MODEL) == report and not hub.take_requests()


def test_another_form_of_the_weights_serves_offline(hub):
    files = hub.models[MODEL] = files_of("formats/torch-shards")
    cached = [*files, *OPTIONAL]
    files["model.safetensors"] = files_of("plain")["model.safetensors"]
    snapshot_download(MODEL, allow_patterns=cached)
    hub.set(HF_HUB_OFFLINE=1)
    assert succeed("pull", MODEL).endswith("pytorch_model.bin.index.json\n")
    hub.set(HF_HUB_OFFLINE=0)
    hub.take_requests()
    # These weights are another model's, which shows that they now take precedence, as they do in transformers.
    assert "model.safetensors: tensor wte.weight has shape" in refusal("inspect", MODEL)
    assert hub.take_downloads() == {"model.safetensors"}


def test_the_weights_that_the_config_names_are_fetched(hub):
    files = hub.models[MODEL]
    files["config.json"] = json.dumps({**json.loads(files["config.json"]), "transformers_weights": "best.safetensors"})
    files["config.json"] = files["config.json"].encode()
    assert "no best.safetensors" in refusal("pull", MODEL)
    files["best.safetensors"], files["model.safetensors"] = files["model.safetensors"], b"stale"
    assert succeed("pull", MODEL).endswith("best.safetensors\n")
    assert "model.safetensors" not in hub.take_downloads()


def test_a_model_keeps_its_template_under_another_tokenizer(hub):
    hub.models["team/words"] = files_of("plain")
    hub.models[MODEL] |= EXTRAS
    succeed("pull", MODEL, "--tokenizer=team/words")
    assert "chat_template.jinja" in hub.take_downloads()


def test_the_user_agent_names_its_origin_as_huggingface_hub_does(hub):
    hub.set(HF_HUB_USER_AGENT_ORIGIN="lab")
    fetch(["config.json"])
    succeed("pull", MODEL)
    assert len({request.user_agent.rpartition("; ")[2] for request in hub.take_requests()}) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_busy_hub_is_left_alone_for_as_long_as_huggingface_hub_leaves_it(hub, monkeypatch, seed):
    draws = random.Random(seed)
    # Only the first request is refused. The waits are distinct, and all but one are too long for the binary to sit out.
    status, remaining = [(429, 0), (429, 0), (429, 7), (503, 0)][seed % 4]
    renewal, retry_after = (0, 900) if seed == 0 else draws.sample(range(700, 999), 2)
    gap = draws.choice(["", " "])
    headers = {"RateLimit": f'"resolvers";{gap}r={remaining};{gap}t={renewal}', "Retry-After": retry_after}
    answers, waits = [], []
    hub.fault = lambda request: answers.pop() if answers else None
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", waits.append)
        # It reads the headers from its second try on.
        answers += [(status, headers, b"")] * 2
        hf_hub_download(MODEL, "config.json", cache_dir="theirs")
    [wait] = waits
    answers.append((status, headers, b""))
    began, ended = time.monotonic(), run("pull", MODEL)
    if wait < 600:
        assert ended.returncode == 0 and f"pauses for {wait:.0f} s" in ended.stderr, ended.stderr
        assert time.monotonic() - began >= wait
    else:
        assert ended.returncode == 1 and f"try again in {wait - 1:.0f} s" in ended.stderr, ended.stderr


def test_workers_that_start_together_download_once(hub, tmp_path):
    with gpt2_server.Model(MODEL) as model:
        pickled, expected = pickle.dumps(model), model.score("a river").logprob
    hub.set(HF_HOME=tmp_path / "new machine")
    hub.take_requests()
    code = f"import pickle; print(pickle.loads({pickled!r}).score('a river').logprob)"
    workers = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(4)]
    assert [float(worker.communicate()[0]) for worker in workers] == [expected] * 4
    fetched = [each.path for each in hub.take_requests() if each.method == "GET" and "/resolve/" in each.path]
    assert len(fetched) == len(set(fetched)) and any(path.endswith("model.safetensors") for path in fetched)
