"""`Model`'s results, against transformers' and minicons'."""

import json
import math
import pickle
import urllib.request
from typing import Literal

import gpt2_server
import numpy
import pandas
import polars
import pyarrow
import pydantic
import pytest
import requests
from gpt2_server import Model, _client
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


BAD = {
    None: "is null",
    math.nan: "nan is not a text",
    b"bytes": "is not a text",
    "a \ud83d b": "U+D83D, a lone surrogate",
    "word " * 500_000: "too large",
    "a" * 40_000: "no word boundary",
}


@pytest.mark.parametrize("method", ["score", "embed", "generate", "chat"])
def test_a_bad_text_gets_nulls_and_a_reason_and_harms_no_other(tiny, method):
    call, options = getattr(tiny, method), {"seed": 1} if method in ("generate", "chat") else {}
    texts = [each for number, bad in enumerate(BAD) for each in (f"{number} rivers", bad)]
    rows = call(texts, on_error="null", **options)
    for good, row in zip(texts[::2], rows[::2], strict=True):
        alone, value = (
            call(good, **options),
            row[:-1] if method == "score" else row[0] if method == "embed" else row.text,
        )
        assert row.error is None and numpy.array_equal(value, alone)
    for (bad, reason), row in zip(BAD.items(), rows[1::2], strict=True):
        assert reason in row.error and {value for name, value in row._asdict().items() if name != "item"} == {
            None,
            row.error,
        }
        assert call(bad, on_error="null", **options).error == row.error
    assert pandas.DataFrame(rows).error.notna().sum() == len(BAD) and pickle.loads(pickle.dumps(rows[1])) == rows[1]


def test_nulls_keep_a_row_for_the_item_and_hide_no_wrong_setting(tiny):
    rows = tiny.score(["a b", None, "c"], context=["x", "y", None], by="words", on_error="null")
    assert [(row.item, row.word, row.error) for row in rows] == [
        *((0, word, None) for word in "ab"),
        (1, None, "texts: is null"),
        (2, None, "context: is null"),
    ]
    assert isinstance(rows[0], gpt2_server.WordScore) and tiny.suggest(None, on_error="null")[0].error
    for call in (lambda **o: tiny.generate(["a"], top_p=2, **o), lambda **o: tiny.classify(["a"], **o)):
        with pytest.raises(gpt2_server.RequestError):
            call(on_error="null")
    for setting in ({"max_length": -3}, {"stop": "a" * 3_000_000}):
        with pytest.raises(gpt2_server.RequestError):
            tiny.generate(["a", "b"], on_error="null", **setting)
    for context in (b"x", "a " * 2_000_000):
        with pytest.raises((TypeError, gpt2_server.RequestError), match="context"):
            tiny.score(["a", "b"], context=context, on_error="null")
    with pytest.raises(ValueError, match='by="words"'):
        tiny.score("a b", variance=True)
    with pytest.raises(ValueError, match="on_error"):
        tiny.score("a", on_error="ignore")


def test_every_method_gives_nulls(tiny):
    messages = [[{"role": "user", "content": content}] for content in ("a", math.nan)]
    for rows in [
        tiny.chat(messages, on_error="null"),
        tiny.generate(["a", " a" * 30], max_length=9, on_error="null"),
        tiny.score(pyarrow.array([b"ok ok", b"caf\xe9 x"]).view(pyarrow.string()), on_error="null"),
        tiny.tokenize(["a", None], on_error="null"),
        tiny.detokenize([[5], None], on_error="null"),
        tiny.next_tokens("a", 1, on_error="null") + tiny.next_tokens(None, on_error="null"),
    ]:
        assert [bool(row.error) for row in rows] == [False, True], rows


def test_a_text_that_cannot_be_sent_is_named(tiny, tiny_url):
    with pytest.raises(gpt2_server.RequestError, match=r"item 1: input: too large") as refusal:
        tiny.score(["a", "a " * 40_000_000])
    assert refusal.value.status == 413
    with pytest.raises(gpt2_server.RequestError, match=r"item 2: .*lone surrogate"):
        tiny.embed(["a", "b", "\udc80"])
    # The package's limit is the server's.
    body = b'{"prompt": "a"}'.ljust(_client.MAX_BODY_BYTES)
    assert [requests.post(f"{tiny_url}/tokenize", body + more).status_code for more in (b"", b" ")] == [200, 413]


def test_any_librarys_column_is_a_list(tiny):
    texts = ["a river", "the mill"]
    arrays = [pyarrow.array(texts), pyarrow.table({"a": texts})["a"], list(pyarrow.array(texts))]
    for column in [*arrays, polars.Series(texts), numpy.array(texts), pandas.Series(texts, ["columns", "b"])]:
        assert tiny.score(column) == tiny.score(texts)
    for numbers in (pandas.Series([1, 2]), polars.Series([1, 2]), pyarrow.array([1, 2])):
        with pytest.raises(TypeError, match="item 0 of prompt is 1"):
            tiny.generate(numbers)


def test_a_pydantic_class_is_a_response_format(tiny):
    class Bank(pydantic.BaseModel):
        side: Literal["left", "right"]

    class Answer(pydantic.BaseModel):
        is_wet: bool
        bank: Bank

    for name in ("response_format", "guided_json"):
        replies = tiny.chat([f"Well, {number}?" for number in range(12)], max_tokens=100, seed=1, **{name: Answer})
        assert [Answer.model_validate_json(reply).model_dump() for reply in replies] == list(map(json.loads, replies))
    with pytest.raises(TypeError, match="pydantic"):
        tiny.generate("a", response_format=dict)


@pytest.mark.parametrize("text", ["今天天气很好\u3002" * 57_143, "中文" * 200_000, "a river " * 400_000], ids=len)
def test_suggestions_follow_a_document_of_any_length(tiny, text):
    assert len(tiny.suggest(text)) > 0


def test_token_ids_are_transformers_and_stand_for_texts(tiny):
    known = json.loads((FIXTURES / "plain/expected.json").read_text(encoding="utf-8"))
    text, ids = known["text"], known["ids"]
    assert tiny.tokenize(text) == ids and tiny.tokenize(["", text]) == [[], ids]
    assert tiny.detokenize(numpy.array(ids)) == text and tiny.detokenize([[], ids]) == ["", text]
    assert [tiny.generate(ids, seed=1)] == tiny.generate(numpy.array([ids]), seed=1) == tiny.generate([text], seed=1)
    assert numpy.array_equal(tiny.embed([ids, text]), [tiny.embed(ids)] * 2)
