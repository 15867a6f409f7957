"""`gpt2_server.spark` in Spark's local mode, against `Model` and the command."""

import datetime
import json
import os
import subprocess
import uuid

import gpt2_server.spark as on_spark
import pytest
from gpt2_server import Model
from processes import eventually, marked
from pyspark.sql import SparkSession, functions
from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
PLAIN = FIXTURES / "plain"
GOOD = ["The rain fell on the river.", " a mill\n", "Ünïcödé 中文", "word " * 400, *(f"{n} rivers" for n in range(20))]
BAD = {
    None: "is null",
    b"caf\xe9": "not UTF-8 at byte 3",
    b"a" * 40_000: "no word boundary",
    "é".encode() * 2**21: "too large",
}
MARK = f"SPARK_TEST={uuid.uuid4()}"


@pytest.fixture(scope="module")
def spark():
    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "7",
        # A short run gains nothing from the optimising compiler.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        f"spark.executorEnv.{MARK.partition('=')[0]}": MARK.partition("=")[2],
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        yield session
    eventually(lambda: not marked(MARK))


@pytest.fixture(scope="module")
def model():
    with Model(PLAIN, precision="f32") as model:
        yield model


@pytest.fixture(scope="module")
def corpus(spark):
    rows = list(enumerate([*(text.encode() for text in GOOD), *BAD]))
    return (
        spark.createDataFrame(rows, "id long, text binary")
        .withColumn("text", functions.col("text").cast("string"))
        .cache()
    )


def servers():
    return {pid for pid, command in marked(MARK).items() if "--for-owner" in command}


def results(frame):
    """The rows of the good texts, after a check of the bad ones'."""
    rows = sorted(frame.drop("text").collect())
    assert [row.id for row in rows] == list(range(len(GOOD) + len(BAD)))
    for row, reason in zip(rows[len(GOOD) :], BAD.values(), strict=True):
        assert reason in row.error and set(row[1:-1]) == {None}
    return rows[: len(GOOD)]


def test_scores_are_the_commands_and_one_server_serves_each_workers_tasks(corpus, model):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in GOOD)
    flags = ["--format=jsonl", "--to=jsonl", "--by=totals", "--precision=f32", f"--model={PLAIN}"]
    printed = subprocess.check_output([os.environ["GPT2_SERVER_BINARY"], "score", "-", *flags], input=lines, text=True)
    scored = on_spark.score(corpus.repartition(5), "text", model=model)
    assert scored.schema.simpleString() == (
        "struct<id:bigint,text:string,scored_tokens:bigint,logprob:double,surprisal:double,perplexity:double,"
        "bits_per_byte:double,error:string>"
    )
    for row, line in zip(results(scored), map(json.loads, printed.splitlines()), strict=True):
        names = ("scored_tokens", "logprob", "surprisal", "perplexity")
        assert row.error is None and [row[name] for name in names] == pytest.approx(
            [line[name] for name in names], rel=1e-5
        )
    first = servers()
    assert first and first <= marked("GPT2_THREADS=1").keys()
    assert on_spark.score(corpus, "text", model=model).where("error is null").count() == len(GOOD)
    assert first <= servers() and len(servers()) <= 2
    plan = scored.where("error is null")._jdf.queryExecution().executedPlan().toString()
    assert plan.count("ArrowEvalPython") == 1


def test_words_in_context_with_awkward_columns(spark, model):
    when = datetime.datetime(2020, 1, 2, 3, 4)
    rows = [("is here.", "The key", "mine", when), ("is here.", None, "mine", when)]
    frame = spark.createDataFrame(rows, "`a.b` string, before string, Error string, at timestamp")
    good, bad = on_spark.score(frame, "a.b", model=model, by="words", context_column="before", entropy=True).collect()
    assert good[:4] == rows[0] and good.input_Error == "mine" and bad[4:] == (None, "context: is null")
    assert good.words == [row[1:] for row in model.score("is here.", context="The key", by="words", entropy=True)]
    assert on_spark.score(frame, "before", model=model, prefix="x_").columns[2::7] == ["Error", "x_error"]


def test_embeddings(corpus, model):
    embedded = on_spark.embed(corpus, "text", model=model, pooling="last")
    assert embedded.schema["embedding"].dataType.simpleString() == "array<float>"
    rows = results(embedded)
    assert "256 tokens" in rows.pop(3).error
    assert [row.embedding for row in rows] == model.embed(GOOD[:3] + GOOD[4:], pooling="last").tolist()


def test_layers_and_alternatives_are_typed_lists(spark, model):
    frame, options = spark.createDataFrame([(GOOD[0],)], "text string").coalesce(1), {"layer": [0, -1]}
    frame = on_spark.embed(frame, "text", model=model, pooling="words", prefix="vector_", **options)
    [row] = on_spark.score(frame, "text", model=model, by="tokens", alternatives=2, **options).collect()
    vectors = model.embed(GOOD[0], pooling="words", **options)
    assert row.vector_words == [(*each[1:-1], each.embedding.tolist()) for each in vectors]
    assert row.tokens == [each[1:] for each in model.score(GOOD[0], by="tokens", alternatives=2, **options)]


def test_classes_are_the_pipelines(spark):
    known = json.loads((FIXTURES / "fine-tunes/classifiers.json").read_text(encoding="utf-8"))
    frame = spark.createDataFrame([(text,) for text in [*known["texts"], None]], "text string").coalesce(1)
    with Model(FIXTURES / "fine-tunes/sentiment", precision="f32", tokenizer=PLAIN) as model:
        labelled = on_spark.classify(frame, "text", model=model)
    (*rows, null), case = labelled.collect(), known["cases"]["sentiment"]
    assert [row.label for row in rows] == case["labels"] and null.error == "text: is null"
    assert [row.scores["neutral"] for row in rows] == pytest.approx([probs[1] for probs in case["probs"]], abs=1e-4)


def test_a_seeded_generation_does_not_depend_on_the_partitioning(corpus, model):
    short = {"truncate_prompt_tokens": 50, "max_tokens": 8}
    expected = model.generate(GOOD, seed=7, **short)
    for frame in (corpus.coalesce(1), corpus.repartition(3)):
        rows = results(on_spark.generate(frame, "text", model=model, seed=7, **short))
        assert [row.generated_text for row in rows] == expected
    rows = results(on_spark.generate(corpus, "text", model=model, seed_column="id", n=2, **short))
    for row, text in zip(rows, GOOD, strict=True):
        assert row.choices == [each[1:] for each in model.generate(text, seed=row.id, n=2, details=True, **short)]


def test_a_mistake_is_found_before_the_job(corpus, model):
    for column, options, message in [
        ("id", {"model": model}, "holds bigint"),
        ("text", {"model": "gpt2"}, "must be a gpt2_server.Model"),
        ("text", {"model": model, "entropi": True}, "did you mean"),
    ]:
        with pytest.raises(TypeError, match=message):
            on_spark.score(corpus, column, **options)
