"""The command, HTTP, Python and the playground give the same figures for generated tables and texts: transformers'."""

import csv
import io
import itertools
import json
import os
import random
import subprocess
from pathlib import Path

import pandas
import polars
import pyarrow
import pytest
import requests
from gpt2_server import Model
from word_tables import CASES, PLAIN, reading_table

NAMES = ("surprisal", "entropy", "rank")


def command(columns, *flags):
    table = io.StringIO()
    csv.writer(table).writerows([columns, *zip(*columns.values(), strict=True)])
    model = [f"--model={PLAIN}", "--precision=f32", "--threads=1"]
    arguments = [os.environ["GPT2_SERVER_BINARY"], "score", "-", "--format=csv", "--to=jsonl", "--entropy", *model]
    printed = subprocess.check_output([*arguments, *flags], input=table.getvalue(), encoding="utf-8")
    return [json.loads(line) for line in printed.splitlines()]


def over_http(url, **body):
    reply = requests.post(f"{url}/v1/surprisal", json={"entropy": True, **body})
    assert reply.ok, reply.text
    return reply.json()["data"]


def frames(url, columns, *arguments, **options):
    def scored(table):
        return Model.connect(url).score_table(table, *arguments, entropy=True, **options)

    yield "pandas", scored(pandas.DataFrame(columns)).to_dict("records")
    yield "Polars", scored(polars.DataFrame(columns)).to_dicts()
    yield "Arrow", scored(pyarrow.table(columns)).to_pylist()


def assert_alike(doors, expected, names=NAMES):
    def figures(rows):
        return [None if pandas.isna(row.get(name)) else row[name] for row in rows for name in names]

    for door, rows in doors.items():
        assert figures(rows) == pytest.approx(figures(expected), abs=2e-3), door
        # The command writes fewer digits.
        assert figures(rows) == pytest.approx(figures(doors["HTTP"]), abs=2e-5), door


@pytest.mark.parametrize(("seed", "readers"), [(1, 1), (2, 3)])
def test_a_word_table(exact_url, seed, readers):
    columns, expected = reading_table(random.Random(seed), readers)
    named = {"group_by": "item"} | ({"order_by": "place"} if readers > 1 else {})
    doors = {
        "HTTP": over_http(exact_url, input=columns["word"], **{field: columns[name] for field, name in named.items()}),
        "command": command(columns, "--column=word", *(f"--{k.replace('_', '-')}={v}" for k, v in named.items())),
        **dict(frames(exact_url, columns, "word", **named)),
    }
    assert_alike(doors, expected)


def test_a_row_after_its_context(exact_url):
    """The context is the text up to that row, without the space at its end. A token may span the start of n't."""
    columns, expected = {"before": [], "word": []}, []
    for case in CASES:
        end = len(case["rows"][0]["text"])
        for row, following in itertools.pairwise([*case["rows"][1:], {"text": ""}]):
            if row["surprisal"] and following.get("surprisal", 1) and "n't" not in (row["text"], following["text"]):
                columns["before"].append(case["text"][:end])
                columns["word"].append(row["text"])
                expected.append(row)
            end = case["text"].index(row["text"], end) + len(row["text"])
    doors = {
        "HTTP": over_http(exact_url, input=columns["word"], context=columns["before"]),
        "command": command(columns, "--column=word", "--context-column=before", "--by=totals"),
        **dict(frames(exact_url, columns, "word", context_column="before")),
    }
    assert_alike(doors, expected)
    rows = Model.connect(exact_url).score(columns["word"], context=columns["before"])
    assert [row.surprisal for row in rows] == [entry["surprisal"] for entry in doors["HTTP"]]


def test_the_words_of_whole_texts(exact_url):
    draws = random.Random(4)
    texts = [case["text"] + draws.choice(["", " ", "\n", " \t "]) for case in CASES]
    script = Path(__file__).with_name("playground_words.mjs")
    in_playground = subprocess.check_output(["node", script, exact_url], input=json.dumps(texts), encoding="utf-8")
    doors = {
        "HTTP": [word for entry in over_http(exact_url, input=texts) for word in entry["words"]],
        "command": command({"text": texts}, "--by=words"),
        "score": [row._asdict() for row in Model.connect(exact_url).score(texts, by="words", entropy=True)],
        "playground": json.loads(in_playground),
        **dict(frames(exact_url, {"text": texts}, "text", by="words")),
    }
    expected = [word | {"word": word["text"]} for case in CASES for word in case["words"]]
    assert_alike(doors, expected, ("word", *NAMES))


def test_pairs_with_their_own_contexts(exact_url):
    def split(case):
        last = case["words"][-1]
        return case["text"].removesuffix(last["text"]).rstrip(), last["text"], last["surprisal"]

    (one_before, one, one_bits), (other_before, other, other_bits) = (
        zip(*map(split, half), strict=True) for half in (CASES[:5], CASES[5:10])
    )
    columns = {"a": one_before, "good": one, "b": other_before, "bad": other}
    flags = ["--column=good", "--column=bad", "--context-column=a", "--context-column=b"]
    doors = dict(frames(exact_url, columns, ["good", "bad"], context_column=["a", "b"]))
    printed = command(columns, *flags)
    for door, rows in {"command": printed, **doors}.items():
        differences = [bad - good for good, bad in zip(one_bits, other_bits, strict=True)]
        assert [row["difference"] for row in rows] == pytest.approx(differences, abs=2e-3), door
        assert [row["correct"] for row in rows] == [int(difference > 0) for difference in differences], door
        assert [name for name in rows[0] if name != "row"] == [name for name in printed[0] if name != "row"], door
