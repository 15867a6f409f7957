"""The pipeline against transformers', over the combinations of files and arguments that `make_pipelines.py` drew."""

import contextlib
import json
import os
from pathlib import Path
from types import SimpleNamespace

import gpt2_server
import pytest
from edited_model import edited
from gpt2_server import _child, _pipeline, _pipeline_settings, _tokens, pipeline
from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
PLAIN = FIXTURES / "plain"
LINES = Path(os.environ.get("PIPELINE_CASES", FIXTURES / "pipelines.jsonl")).read_text().splitlines()
CASES = [json.loads(line) for line in LINES]
OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "repetition_penalty": 1}
OFF |= {"num_return_sequences": 1, "num_beams": 1}


def real(arguments):
    if "generation_config" not in arguments:
        return arguments
    return arguments | {"generation_config": SimpleNamespace(to_diff_dict=arguments["generation_config"].copy)}


def sampled_with(generator, call, monkeypatch):
    """The settings that reach the server, in the fixture's terms. The server writes only one token of the reply."""
    seen, generate = {}, _tokens.generate

    def spy(ask, ids, **options):
        room = options.get("max_new_tokens") or options["max_length"] - len(ids)
        seen.update({name: options.get(name, off) for name, off in OFF.items()})
        seen.update(prompt_tokens=len(ids), new_tokens=room, do_sample=options["do_sample"])
        return generate(ask, ids, **options | {"max_new_tokens": 1})

    with monkeypatch.context() as patch:
        patch.setattr(_tokens, "generate", spy)
        generator(call["inputs"], **real(call["arguments"]))
    return seen


@pytest.mark.filterwarnings("ignore::gpt2_server.ModelWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["seed"]))
def test_it_does_what_transformers_does(case, tmp_path, monkeypatch):
    folder = edited(case["model"], case["files"], tmp_path / "model")
    with contextlib.closing(pipeline(model=folder, threads=1, **real(case["arguments"]))) as generator:
        for call in case["calls"]:
            if "result" in call:
                assert generator(call["inputs"], **real(call["arguments"])) == call["result"], call
            elif "raises" in call or call["sampled"]["num_beams"] > 1:
                with pytest.raises(ValueError, match="." if "raises" in call else "do_sample=False"):
                    generator(call["inputs"], **real(call["arguments"]))
            else:
                expected = OFF | {name: value for name, value in call["sampled"].items() if value is not None}
                assert sampled_with(generator, call, monkeypatch) == expected | {"do_sample": True}, call


def test_the_cases_have_every_outcome():
    calls = [call for case in CASES for call in case["calls"]]
    assert all(sum(outcome in call for call in calls) >= 15 for outcome in ("result", "sampled", "raises"))


def test_every_field_of_generation_config_is_known():
    fields = json.loads((FIXTURES / "fine-tunes/generation-fields.json").read_text())
    assert {*fields, "_from_model_config", "transformers_version"} == _pipeline_settings.GENERATION
    config = {"transformers_version": "5", "use_cache": False, "token_healing": False, "guidance_scale": 1.0}
    assert pipeline(model=PLAIN)("a", **real({"generation_config": config}), max_new_tokens=1, tools=None)


def test_a_models_setting_that_cannot_be_honoured_is_named_and_can_be_turned_off(tmp_path):
    folder = edited("plain", {"generation_config.json": {"forced_eos_token_id": 5}}, tmp_path / "model")
    generator = pipeline(model=folder, do_sample=False, max_new_tokens=3)
    with pytest.raises(TypeError, match="forced_eos_token_id=None"):
        generator("a")
    assert generator("a", forced_eos_token_id=None) == pipeline(model=PLAIN)("a", do_sample=False, max_new_tokens=3)


@pytest.mark.parametrize("name", ["stream", "logprobs", "max_time", "tools", "token_healing", "never_heard_of"])
def test_an_argument_that_would_be_passed_over_is_refused(name):
    with pytest.raises(TypeError, match=name):
        pipeline(model=PLAIN, **{name: True})


def test_the_tokenizers_truncation_can_be_set():
    generator = pipeline(model=PLAIN, max_new_tokens=1, truncation=True, return_tensors=True)
    generator.tokenizer.truncation_side, generator.tokenizer.model_max_length = "left", 3
    text = "The river ran past the old mill"
    assert generator(text)[0]["generated_token_ids"][:-1] == generator.tokenizer.encode(text)[-3:]


def test_a_hole_fits_the_context_if_the_tokenizer_states_no_limit():
    generator = pipeline(model=PLAIN, max_new_tokens=6, return_tensors=True, eos_token_id=-1)
    assert len(generator(" a" * 300, handle_long_generation="hole")[0]["generated_token_ids"]) == 256


def test_a_chat_keeps_all_its_turns_and_needs_no_template():
    turn = {"role": "user", "content": "Who is there?"}
    with pytest.raises(gpt2_server.ContextLengthError):
        pipeline(model=FIXTURES / "odd")([turn] * 20, max_new_tokens=1)
    with gpt2_server.Model(PLAIN, precision="f32") as model:
        reply = {"role": "assistant", "content": model.chat([turn], max_tokens=4, temperature=0)}
    assert pipeline(model=PLAIN)(iter([turn]), max_new_tokens=4, do_sample=False) == [{"generated_text": [turn, reply]}]


@pytest.mark.filterwarnings("ignore::gpt2_server.ModelWarning")
def test_spaces_that_the_tokenizer_cleans_up_cannot_be_kept():
    with pytest.raises(ValueError, match="tokenizer_config"):
        pipeline(model=FIXTURES / "tokenizer-kinds/word-piece")("a", clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_an_automatic_device_is_a_gpu_if_there_is_one(has_gpu, monkeypatch):
    monkeypatch.setattr(_child, "has_gpu", lambda: has_gpu)
    best = "gpu" if has_gpu else "cpu"
    given = [(None, "auto"), (0, None), ("cuda:1", None), (-1, "auto"), (None, None), (None, {"": 0})]
    assert [_pipeline._device(*pair) for pair in given] == [best, best, "gpu", "cpu", "cpu", "gpu"]


def test_a_software_adapter_is_not_chosen():
    generator = pipeline(model=PLAIN, model_kwargs={"device_map": "auto", "torch_dtype": "float16"})
    info = generator._model.info
    assert info["precision"] == "f16" and "llvmpipe" not in info["arithmetic"]
