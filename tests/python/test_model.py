"""`Model`'s results, against transformers' and minicons'."""

import json
import math
import urllib.request

import gpt2_server
import numpy
import pandas
import pytest
from gpt2_server import Model
from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
EXPECTED = json.loads((FIXTURES / "gpt2.json").read_text(encoding="utf-8"))
PROMPT, TEXT = EXPECTED["greedy"][0]["prompt"], EXPECTED["greedy"][0]["text"]
GREEDY = {"max_tokens": 40, "temperature": 0}


@pytest.fixture
def gpt2(gpt2_url):
    return Model.connect(f"{gpt2_url}/v1/", "gpt2")


@pytest.fixture
def tiny(tiny_url):
    return Model.connect(tiny_url)


def test_generate_whole_streamed_and_as_a_column(gpt2):
    assert gpt2.generate(PROMPT, **GREEDY) == "".join(gpt2.generate(PROMPT, stream=True, **GREEDY)) == TEXT
    table = pandas.DataFrame({"prompt": ["One, two,", PROMPT]}, index=[9, 4])
    table["text"] = gpt2.generate(table.prompt, max_tokens=numpy.int64(40), temperature=0)
    assert table.text[4] == TEXT


def test_a_long_list_keeps_its_order_and_shows_progress(tiny, capsys):
    prompts = [f"{number} rivers" for number in range(150)]
    texts = tiny.generate(iter(prompts), seed=1, progress=True)
    assert "150/150" in capsys.readouterr().err
    assert texts == [tiny.generate(prompt, seed=1) for prompt in prompts] and len(set(texts)) > 100
    assert tiny.generate([]) == tiny.score([]) == [] and capsys.readouterr().err == ""


def test_details_are_a_row_for_each_choice(tiny):
    table = pandas.DataFrame(tiny.generate(["a", "b"], n=2, num_beams=3, details=True))
    assert list(zip(table["item"], table.choice, strict=True)) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert table.score[0] > table.score[1] and table.text[2] == tiny.generate("b", num_beams=3)


def test_chat_takes_a_text_a_conversation_or_a_list_of_them(tiny, tiny_url):
    messages = [{"role": "user", "content": "Who?"}]
    body = json.dumps({"messages": messages, "seed": 2, "max_tokens": 9}).encode()
    with urllib.request.urlopen(f"{tiny_url}/v1/chat/completions", body) as reply:
        said = json.load(reply)["choices"][0]["message"]["content"]
    options = {"seed": 2, "max_tokens": 9}
    assert tiny.chat("Who?", **options) == tiny.chat(messages, **options) == said != ""
    assert "".join(tiny.chat(messages, stream=True, **options)) == said
    assert tiny.chat([messages, "Who?"], **options) == [said, said]


def test_scores_are_minicons_by_token_word_and_text(gpt2):
    sentence = EXPECTED["sentence"]
    tokens = pandas.DataFrame(gpt2.score(sentence, by="tokens", bow_correction=True))
    assert list(tokens.logprob) == pytest.approx(EXPECTED["minicons_corrected"], abs=1e-3)
    words = pandas.DataFrame(gpt2.score(["No.", sentence], by="words"))
    assert list(words[words["item"] == 1].word) == sentence.split()
    total = gpt2.score(sentence)
    assert total.logprob == pytest.approx(sum(EXPECTED["minicons"]), abs=1e-2)
    assert total.perplexity == pytest.approx(math.exp(-total.logprob / total.scored_tokens))


def test_each_text_of_a_long_list_is_scored_in_its_own_context(tiny):
    table = pandas.DataFrame({"text": [f"{n} mills" for n in range(140)], "before": [f"river {n}" for n in range(140)]})
    rows = tiny.score(table.text, context=table.before)
    assert rows == [tiny.score(row.text, context=row.before) for row in table.itertuples()]
    assert rows[70] != tiny.score(table.text[70])


def test_embeddings_are_transformers(gpt2):
    assert gpt2.embed(EXPECTED["text"]) == pytest.approx(EXPECTED["mean_hidden"], abs=1e-3)
    table = pandas.DataFrame(gpt2.embed(["a", EXPECTED["text"]], pooling="last"))
    assert list(table.iloc[1]) == pytest.approx(EXPECTED["last_hidden"], abs=1e-3)


def test_classes_are_the_pipelines():
    known = json.loads((FIXTURES / "fine-tunes/classifiers.json").read_text(encoding="utf-8"))
    with Model(FIXTURES / "fine-tunes/sentiment", precision="f32", tokenizer=FIXTURES / "plain") as model:
        table, case = pandas.DataFrame(model.classify(known["texts"])), known["cases"]["sentiment"]
    assert list(table.label) == case["labels"]
    assert list(table.score) == pytest.approx([max(probs) for probs in case["probs"]], abs=1e-4)
    assert [scores["neutral"] for scores in table.scores] == pytest.approx([p[1] for p in case["probs"]], abs=1e-4)


def test_errors_are_typed_and_name_the_item_at_fault(tiny, tiny_url):
    for call in (tiny.generate, tiny.embed):
        with pytest.raises(gpt2_server.ContextLengthError, match=r"item 70: .* 256 tokens") as refusal:
            call(["a"] * 70 + [" a" * 300] + ["b"] * 9)
        assert refusal.value.item == 70
    with pytest.raises(gpt2_server.RequestError) as refusal:
        tiny.generate(["a", "b"], top_p=2)
    assert (refusal.value.status, refusal.value.param, refusal.value.item) == (400, "top_p", None)
    with pytest.raises(gpt2_server.RequestError, match="top_p"):
        tiny.generate("a", top_p=2, stream=True)
    with pytest.raises(gpt2_server.RequestError, match="`plain`"):
        Model.connect(tiny_url, "absent")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.generate("a", temprature=0), "did you mean `temperature`"),
        (lambda model: model.embed("a", normalise=True), "did you mean `normalize`"),
        (lambda model: model.generate("a", n=2), "details=True"),
        (lambda model: model.generate(["a"], stream=True), "one input"),
        (lambda model: model.score(pandas.DataFrame({"text": ["a"]})), "not a DataFrame"),
        (lambda model: model.score(pandas.Series(["a", None])), "item 1 of texts is nan"),
    ],
)
def test_a_mistaken_call_is_not_passed_over(tiny, call, message):
    with pytest.raises(TypeError, match=message):
        call(tiny)


def test_a_key_is_sent_and_a_small_queue_is_waited_for(serving):
    with serving("--model", FIXTURES / "plain", "--api-key", "sesame", "--max-queue", "1", "--max-batch", "1") as url:
        with pytest.raises(gpt2_server.AuthenticationError):
            Model.connect(url)
        work = {"prompt": ["a"] * 20, "max_tokens": 200, "ignore_eos": True, "temperature": 0}
        assert len(set(Model.connect(url, api_key="sesame").generate(**work))) == 1
        with pytest.raises(gpt2_server.BusyError):
            Model.connect(url, api_key="sesame", busy_timeout=0).generate(**work)
    with pytest.raises(gpt2_server.UnreachableError):
        Model.connect(url)
