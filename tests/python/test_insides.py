"""Layers, word vectors and the whole distribution from Python, against transformers."""

import json
import math
import random

import gpt2_server
import numpy
import pandas
import pytest
from gpt2_server import Model, _vectors
from gpt2_server._client import Client
from word_tables import CASES, PLAIN, reading_table

CASE = CASES[0]
TEXT, WORDS = CASE["text"], CASE["words"]
KNOWN = json.loads((PLAIN / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def tiny(exact_url):
    return Model.connect(exact_url)


def test_vectors_are_arrays_with_a_dimension_for_texts_and_for_layers(tiny):
    one = tiny.embed(KNOWN["text"])
    assert one.dtype == numpy.float32 and one.flags.writeable and one == pytest.approx(KNOWN["mean_hidden"], abs=1e-3)
    several = tiny.embed([TEXT, KNOWN["text"]], layer=range(3), pooling="last")
    assert several.shape == (2, 3, 48) and several[0, 1, :4] == pytest.approx(WORDS[-1]["last"], abs=1e-3)
    assert several[1, 2] == pytest.approx(KNOWN["last_hidden"], abs=1e-3)
    length = WORDS[1]["tokens"][-1] + 1
    start = tiny.embed(TEXT, layer=1, pooling="last", truncate_prompt_tokens=length, truncation_side="right")
    assert start[:4] == pytest.approx(WORDS[1]["last"], abs=1e-3)


def test_each_word_and_token_gets_a_row_with_its_vector(tiny):
    tokens, words = tiny.embed(TEXT, pooling="tokens", layer=1), tiny.embed(["", TEXT], pooling="words", layer=[0, 1])
    assert [row.token_id for row in tokens] == tiny.tokenize(TEXT)
    for row, (position, word) in zip(words, enumerate(WORDS, 1), strict=True):
        assert (row.item, row.position) == (1, position) and row.word == TEXT[row.start : row.end] == word["text"]
        assert row.embedding[1, :4] == pytest.approx(word["mean"], abs=1e-3)
        assert tokens[word["tokens"][-1]].embedding[:4] == pytest.approx(word["last"], abs=1e-3)


def test_vectors_are_lists_without_numpy(tiny, monkeypatch):
    expected = tiny.embed([TEXT], layer=[0, 1]).tolist()
    monkeypatch.setattr(_vectors, "HAS_NUMPY", False)
    assert tiny.embed([TEXT], layer=[0, 1]) == expected


def test_next_tokens_are_the_whole_distribution(tiny):
    first = tiny.next_tokens("")
    entropy = -sum(row.probability * math.log2(row.probability) for row in first)
    assert len(first) == 384 and entropy == pytest.approx(WORDS[0]["entropy"], abs=1e-3)
    assert first[WORDS[0]["rank"] - 1].token_id == tiny.tokenize(TEXT)[0]
    logprobs = {row.token_id: row.logprob for row in tiny.next_tokens(KNOWN["ids"][:9])}
    assert logprobs[KNOWN["ids"][9]] == pytest.approx(KNOWN["logprobs"][8], abs=1e-3)
    rows = tiny.next_tokens(TEXT)
    assert rows == sorted(rows, key=lambda row: -row.logprob) and tiny.next_tokens(tiny.tokenize(TEXT), 30) == rows[:30]
    letters = [row for row in rows if row.token.isalpha()]
    assert [row.token for row in letters] == tiny.detokenize([[row.token_id] for row in letters])
    with Model(PLAIN, precision="f32", defaults={"num_beams": 2, "repetition_penalty": 9, "min_tokens": 5}) as tuned:
        assert tuned.next_tokens(TEXT, 3) == rows[:3]


def test_the_lens_variance_and_alternatives(tiny):
    rows = tiny.score(TEXT, by="words", layer=[1, -1], variance=True, alternatives=2)
    assert list(pandas.DataFrame(rows).layer) == [1] * len(WORDS) + [2] * len(WORDS)
    short = tiny.score(TEXT, by="words", context_words=2)
    for lens, row, forgetful, word in zip(rows[: len(WORDS)], rows[len(WORDS) :], short, WORDS, strict=True):
        found = (lens.logprob, row.logprob, forgetful.logprob, row.variance)
        assert found == pytest.approx([word[name] for name in ("lens", "logprob", "short", "variance")], abs=2e-3)
        assert [each.token_id for each in row.alternatives] == word["best"]
    totals = tiny.score(TEXT, layer="all")
    assert [row.layer for row in totals] == [0, 1, 2] and totals[1] == tiny.score(TEXT, layer=1)
    table = tiny.score_table(pandas.DataFrame({"text": [TEXT]}), "text", layer="all")
    assert list(zip(table.layer, table.surprisal, strict=True)) == [(row.layer, row.surprisal) for row in totals]
    assert tiny.score(tiny.tokenize(TEXT))[1:] == tiny.score(TEXT)[1:]


def test_what_is_too_large_for_the_server_is_split(tiny):
    """These pass the limit on a request's sequences, and the least memory for requests."""
    words = random.Random(1).choices(["rain", "a", "mill", "The"], k=4200)
    with Model(PLAIN, precision="f32", memory_limit="96MiB") as small:
        rows = small.score(" ".join(words), by="words", context_words=1)
        table = small.score_table(
            pandas.DataFrame({"w": words}), "w", one_text=True, allow_repeats=True, context_words=1
        )
        vectors = small.embed(" ".join(words), pooling="tokens", layer=[0, 1, 2] * 8)
    assert [(row.position, row.word) for row in rows] == list(enumerate(words, 1))
    assert list(table.surprisal) == [row.surprisal for row in rows]
    assert rows[-1].surprisal == pytest.approx(tiny.score(f" {words[-1]}", context=f" {words[-2]}").surprisal, abs=1e-4)
    whole = tiny.embed(" ".join(words), pooling="tokens", layer=[2])
    assert [row[:-1] for row in vectors] == [row[:-1] for row in whole]
    assert numpy.array_equal([row.embedding[-1:] for row in vectors], [row.embedding for row in whole])


def test_pages_change_no_figure(tiny, monkeypatch):
    table = pandas.DataFrame(reading_table(random.Random(6), 2)[0]).query("item < 'item 2'")
    table.iloc[0, -1] = ""
    calls = [
        lambda: pandas.DataFrame(tiny.score([TEXT + " ", CASES[-1]["text"]], layer=[0, 2])),
        lambda: pandas.DataFrame(tiny.score(TEXT, by="tokens", context="A", layer=[0, 2], entropy=True)),
        lambda: tiny.score_table(table, "word", group_by="item", order_by="place", layer=[0, 2], entropy=True),
    ]
    expected, ask = [call() for call in calls], Client.ask

    def ask_little(self, path, body=None, group=None):
        start, end = body.get("page", [0, 9])
        if end - start > 2 and not body.get("check_only"):
            raise gpt2_server._errors.from_reply(413, {"error": {"message": "too large"}})
        return ask(self, path, body, group)

    monkeypatch.setattr(Client, "ask", ask_little)
    for call, whole in zip(calls, expected, strict=True):
        pandas.testing.assert_frame_equal(call(), whole, rtol=1e-9)
