"""The stand-ins for transformers' pipeline and gpt-2-simple. `make_migrations.py` wrote what the originals give."""

import json
import os
import shutil

import gpt2_server
import gpt2_server.simple as gpt2
import pytest
from gpt2_server import pipeline, set_seed
from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
KNOWN = json.loads((FIXTURES / "migrations.json").read_text(encoding="utf-8"))
WHERE = {"checkpoint_dir": FIXTURES / "formats", "run_name": "tensorflow"}


@pytest.mark.parametrize("case", KNOWN["pipeline"], ids=lambda case: case["model"])
def test_greedy_calls_equal_transformers(case, tmp_path):
    source = case["model"]
    if (FIXTURES / source).is_dir():
        source = shutil.copytree(FIXTURES / source, tmp_path / "model")
    if case["settings"]:
        file = source / "generation_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | case["settings"]))
    generator = pipeline("text-generation", model=source)
    for call in case["calls"]:
        assert generator(call["inputs"], **call["arguments"]) == call["result"], call["arguments"]


def test_by_default_it_samples_256_tokens_at_0_7_from_the_top_50():
    generator = pipeline(model=FIXTURES / "plain", return_tensors=True, eos_token_id=-1, context_overflow="slide")
    set_seed(42)
    usual = generator(["a", "a"], pad_token_id=generator.tokenizer.eos_token_id)
    assert usual[0] != usual[1] and len(usual[0][0]["generated_token_ids"]) == 1 + 256
    set_seed(42)
    assert list(generator(iter(["a", "a"]), do_sample=True, temperature=0.7, top_k=50)) == usual
    set_seed(42)
    assert generator(["a", "a"], top_k=None) != usual


def test_what_the_pipeline_cannot_do_is_said():
    generator = pipeline(model=FIXTURES / "plain", max_new_tokens=5, device_map={"": "cpu"}, epsilon_cutoff=0.0)
    with pytest.raises(ValueError, match="do_sample=False"):
        generator("a", num_beams=3)
    with pytest.raises(TypeError, match="logits_processor"):
        generator("a", logits_processor=[print])
    with pytest.raises(TypeError, match="did you mean `do_sample`"):
        generator("a", do_sampel=False)
    with pytest.raises(ValueError, match="max_new_tokens"):
        generator("a b c d", max_length=2, max_new_tokens=None)
    with pytest.raises(gpt2_server.ContextLengthError, match="item 257"):
        list(generator(iter(["a"] * 257 + [" a" * 300, "a"])))
    generator.tokenizer.pad_token_id = generator.model.config.eos_token_id
    with pytest.raises(AttributeError, match="eos_token_id"):
        generator.model.generation_config.eos_token_id = 5
    with pytest.raises(gpt2_server.StartError, match="tpu"):
        pipeline(model=FIXTURES / "plain", device="tpu")
    with pytest.raises(ValueError, match="text-generation"):
        pipeline("summarization")


@pytest.fixture(scope="module")
def sess():
    session = gpt2.start_tf_sess()
    gpt2.load_gpt2(session, **WHERE)
    yield session
    session.close()


@pytest.mark.parametrize("case", KNOWN["simple"], ids=lambda case: str(case["arguments"]))
def test_generate_equals_gpt_2_simple(sess, case, capsys, tmp_path):
    assert gpt2.generate(sess, **WHERE, **case["arguments"], return_as_list=True) == case["texts"]
    assert gpt2.generate(sess, **WHERE, **case["arguments"]) is None
    gpt2.generate_to_file(sess, destination_path=tmp_path / "out.txt", **case["arguments"])
    assert capsys.readouterr().out == case["printed"]
    # gpt-2-simple writes in text mode, so its lines end as the system's do.
    assert (tmp_path / "out.txt").read_bytes().decode() == case["printed"].replace("\n", os.linesep)


def test_generate_takes_no_settings_from_the_models_files(tmp_path):
    folder = shutil.copytree(FIXTURES / "plain", tmp_path / "plain")
    (folder / "generation_config.json").write_text('{"eos_token_id": 0, "num_beams": 2, "no_repeat_ngram_size": 1}')
    arguments = {"run_name": "plain", "prefix": "a", "top_k": 1, "length": 30, "return_as_list": True}
    assert gpt2.generate(checkpoint_dir=tmp_path, **arguments) == gpt2.generate(checkpoint_dir=FIXTURES, **arguments)


def test_samples_differ_and_a_seed_repeats_them(sess):
    arguments = {"seed": 1, "nsamples": 130, "temperature": 5, "length": 9, "return_as_list": True}
    texts = gpt2.generate(sess, **arguments)
    assert len(set(texts)) == 130 and texts == gpt2.generate(**WHERE, **arguments)


def test_truncate_gives_the_cut_of_the_whole_text_even_around_end_tokens():
    sess = gpt2.start_tf_sess()
    gpt2.load_gpt2(sess, checkpoint_dir=FIXTURES, run_name="plain")
    arguments = {"prefix": "a", "seed": 1, "nsamples": 40, "temperature": 5, "length": 200, "return_as_list": True}
    whole = gpt2.generate(sess, **arguments)
    before, _, after = next(text for text in whole if "<|endoftext|>" in text[2:-13]).partition("<|endoftext|>")
    for truncate in ("<|endoftext|>", before[-1] + after[0]):
        assert gpt2.generate(sess, truncate=truncate, **arguments) == [text.partition(truncate)[0] for text in whole]


def test_a_missing_run_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gpt2_server.StartError, match=r"no folder checkpoint[/\\]run1"):
        gpt2.load_gpt2(gpt2.start_tf_sess())
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert not gpt2.is_gpt2_downloaded()
