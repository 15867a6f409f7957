"""Scores one corpus with the command, through Spark, and with a pandas_udf over transformers, on the same cores.

Spark runs in local mode on loopback, Parquet to Parquet, with a task on each core. Loading the model is left out of
every time. With --memory it reports the peak memory of Spark's processes instead, at two sizes of input. Linux only.
"""

import argparse
import contextlib
import functools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas
from server import BINARY, ROOT, SAMPLE

CORES = len(os.sched_getaffinity(0))
# The long texts fit the context, so that every way does the same work.
WORDS_PER_TEXT = {"short": (8, 24), "long": (600, 640)}
BATCH_TOKENS = 1024
PROCESSES = {"JVM": "java", "Python workers": "pyspark.daemon", "our servers": "--for-owner"}


def write_corpus(folder: Path, kind: str, words: int, seed: int) -> Path:
    """The same random texts as JSON Lines, and as a Parquet file for each core."""
    vocabulary, draws = SAMPLE.read_text(encoding="utf-8").split(), random.Random(seed)
    count = CORES * max(1, round(words / statistics.mean(WORDS_PER_TEXT[kind]) / CORES))
    texts = [" ".join(draws.choices(vocabulary, k=draws.randint(*WORDS_PER_TEXT[kind]))) for _ in range(count)]
    frame, corpus = pandas.DataFrame({"text": texts}), folder / f"{kind}-{words}-{seed}"
    corpus.mkdir()
    frame.to_json(corpus.with_suffix(".jsonl"), orient="records", lines=True)
    for core in range(CORES):
        frame[core::CORES].to_parquet(corpus / f"{core}.parquet", index=False, row_group_size=10_000)
    return corpus


def run_command(corpus: Path, flags: list[str]) -> tuple[int, float, float]:
    """The tokens, their log-probability, and the tokens a second that the command reports."""
    command = [str(BINARY), "score", str(corpus.with_suffix(".jsonl")), "--by=totals", "--to=jsonl", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    rows = [json.loads(line) for line in ended.stdout.splitlines()]
    rate = float(re.findall(r"([\d,]+) tokens a second", ended.stderr)[-1].replace(",", ""))
    return sum(row["scored_tokens"] for row in rows), sum(row["logprob"] for row in rows), rate


@functools.cache
def load_transformers(name: str) -> tuple[Any, Any]:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name), transformers.GPT2LMHeadModel.from_pretrained(name)


def score_with_transformers(name: str, texts: list[str]) -> list[float]:
    """Batches texts of like length, so that little is padding."""
    import torch

    tokenizer, model = load_transformers(name)
    ids = [torch.tensor([tokenizer.bos_token_id, *each]) for each in tokenizer(texts)["input_ids"]]
    waiting, logprobs = sorted(range(len(ids)), key=lambda item: -len(ids[item])), [0.0] * len(ids)
    while waiting:
        size = max(1, BATCH_TOKENS // len(ids[waiting[0]]))
        batch, waiting = waiting[:size], waiting[size:]
        padded = torch.nn.utils.rnn.pad_sequence([ids[item] for item in batch], True, -100)
        with torch.inference_mode():
            logits = model(padded[:, :-1].clamp(min=0), use_cache=False).logits
            losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), padded[:, 1:].flatten(), reduction="none")
        for item, loss in zip(batch, losses.view(len(batch), -1).sum(1).tolist(), strict=True):
            logprobs[item] = -loss
    return logprobs


def with_transformers(frame: Any, name: str) -> Any:
    from pyspark.sql.pandas.functions import pandas_udf

    def logprob(batches: Iterator[pandas.Series]) -> Iterator[pandas.Series]:
        # A worker keeps an imported module, and with it the model, from one task to the next.
        import spark_scoring

        for texts in batches:
            yield pandas.Series(spark_scoring.score_with_transformers(name, texts.tolist()))

    return frame.withColumn("logprob", pandas_udf(logprob, "double")("text"))  # type: ignore[call-overload]


def run_job(spark: Any, corpus: Path, add_scores: Callable[[Any], Any]) -> tuple[float, float]:
    """The seconds that it took, and the corpus's log-probability."""
    output, frame = corpus.with_suffix(".scored"), spark.read.parquet(str(corpus))
    began = time.perf_counter()
    add_scores(frame).write.parquet(str(output), mode="overwrite")
    return time.perf_counter() - began, pandas.read_parquet(output, columns=["logprob"]).logprob.sum()


def peak_mebibytes() -> Counter[str]:
    """The sum of the peaks of each kind of process below this one."""
    peaks, waiting = Counter[str](), [str(os.getpid())]
    while waiting:
        folder = Path("/proc", waiting.pop())
        with contextlib.suppress(OSError, IndexError):
            waiting += [child for file in folder.glob("task/*/children") for child in file.read_text().split()]
            kind = [name for name, mark in PROCESSES.items() if mark in (folder / "cmdline").read_text()][-1]
            peaks[kind] += int(re.findall(r"VmHWM:\s+(\d+)", (folder / "status").read_text())[0]) // 1024
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--precision")
    parser.add_argument("--words", type=int, default=10_000, help="in each corpus")
    parser.add_argument("--no-transformers", action="store_true")
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    paths = [str(ROOT / "python"), str(ROOT / "benches")]
    os.environ.update(GPT2_SERVER_BINARY=str(BINARY), SPARK_LOCAL_IP="127.0.0.1", PYTHONPATH=os.pathsep.join(paths))
    sys.path += paths
    import gpt2_server.spark
    from pyspark.sql import SparkSession

    with gpt2_server.Model(arguments.model, precision=arguments.precision) as model:
        flags = [f"--model={arguments.model}", f"--precision={model.info['precision']}"]
        print(f"{model.info['id']} at {model.info['precision']}, on {CORES} cores with {model.info['arithmetic']}\n")
    ways: dict[str, Callable[[Any], Any]] = {"Spark": lambda frame: gpt2_server.spark.score(frame, "text", model=model)}
    if not arguments.no_transformers and not arguments.memory:
        ways["pandas_udf over transformers"] = lambda frame: with_transformers(frame, arguments.model)
    settings: dict[str, Any] = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    session = SparkSession.builder.master(f"local[{CORES}]").config(map=settings)
    with tempfile.TemporaryDirectory() as name, session.getOrCreate() as spark:
        folder = Path(name)
        if arguments.memory:
            print(f"| words | {' | '.join(PROCESSES)} |\n|--:|{'--:|' * len(PROCESSES)}")
            for words in (arguments.words, 10 * arguments.words):
                run_job(spark, write_corpus(folder, "short", words, words), ways["Spark"])
                peaks = peak_mebibytes()
                print(f"| {words:,} | {' | '.join(f'{peaks[kind]} MiB' for kind in PROCESSES)} |", flush=True)
            return
        corpora = [write_corpus(folder, kind, arguments.words, 1) for kind in WORDS_PER_TEXT]
        commands = [run_command(corpus, flags) for corpus in corpora]
        print(f"| tokens a second for each core | {' | '.join(WORDS_PER_TEXT)} |\n|---|--:|--:|")
        print(f"| the command | {' | '.join(f'{rate / CORES:.0f}' for *_, rate in commands)} |", flush=True)
        for seed, (way, add_scores) in enumerate(ways.items(), 2):
            # The first job starts the workers and loads the model, and the JVM goes on compiling during the second.
            for words in (100, 400):
                run_job(spark, write_corpus(folder, "short", words, seed), add_scores)
            cells = []
            for corpus, (tokens, logprob, rate) in zip(corpora, commands, strict=True):
                seconds, found = run_job(spark, corpus, add_scores)
                assert abs(found / logprob - 1) < 0.005, f"{way} has other figures than the command"
                cells.append(f"{tokens / seconds / CORES:.0f} ({tokens / seconds / rate:.0%})")
            print(f"| {way} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
