"""A standalone Spark cluster on loopback, to which the package and a private model are shipped as the manual says."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tarfile
import uuid
from pathlib import Path

import pyarrow
import pyarrow.parquet as parquet
import pytest
from processes import eventually, marked
from server import ROOT, SAMPLE

pytestmark = pytest.mark.extended

PLAIN = ROOT / "tests/fixtures/plain"
FILES, ROWS_PER_FILE, PATIENCE = 40, 500, 600
FIGURES = ("scored_tokens", "logprob", "surprisal", "perplexity")
JOB = """
import shutil

import gpt2_server.spark
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
with gpt2_server.Model("./private", precision="f32", memory_limit="256MiB") as model:
    scored = gpt2_server.spark.score(spark.read.parquet("corpus"), "text", model=model)
# The executors are on the driver's machine here, and must not find its copy.
shutil.rmtree("private")
scored.write.parquet("scored")
"""


def write_corpus(folder):
    words, draws = SAMPLE.read_text(encoding="utf-8").split(), random.Random(1)
    texts = [" ".join(draws.choices(words, k=draws.randint(2, 60))) for _ in range(FILES * ROWS_PER_FILE)]
    texts[7], texts[3007], texts[9001] = None, "a" * 40_000, "word " * 500_000
    table = pyarrow.table({"id": range(len(texts)), "text": texts})
    folder.mkdir()
    for number in range(FILES):
        parquet.write_table(table.slice(number * ROWS_PER_FILE, ROWS_PER_FILE), folder / f"{number}.parquet")
    return texts


def pack(folder):
    """Lays the package out as `pip install --target` does, which `.ci/wheel` checks."""
    shutil.copytree(PLAIN, folder / "private")
    with tarfile.open(folder / "private.tar", "w") as model:
        for file in PLAIN.iterdir():
            model.add(file, file.name)
    with tarfile.open(folder / "packages.tar", "w", dereference=True) as packages:
        packages.add(ROOT / "python/gpt2_server", "gpt2_server")
        packages.add(os.environ["GPT2_SERVER_BINARY"], "bin/gpt2-server")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def parent_of(process):
    return int(Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].split()[1])


def test_every_row_comes_out_once_though_an_executor_and_a_server_are_killed(tmp_path):
    import pyspark

    home, texts, run = Path(pyspark.__file__).parent, write_corpus(tmp_path / "corpus"), str(uuid.uuid4())
    pack(tmp_path)
    (tmp_path / "job.py").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    master, mark = f"spark://127.0.0.1:{port}", f"SPARK_TEST={run}"
    ours = {name: os.environ[name] for name in ("GPT2_SERVER_BINARY", "PYTHONPATH")}
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    variables |= {"SPARK_TEST": run, "SPARK_HOME": str(home), "SPARK_LOCAL_DIRS": str(tmp_path)}
    variables |= {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}

    def running(part):
        return {process for process, command in marked(mark).items() if part in command}

    def tasks_done():
        assert job.poll() is None, "the job ended before it could be disturbed"
        return len(list(tmp_path.glob("scored/_temporary/0/task_*")))

    with contextlib.ExitStack() as stack:

        def start(program, *arguments, **more):
            process = subprocess.Popen([home / "bin" / program, *arguments], cwd=tmp_path, env=variables | more)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def daemon(kind, *arguments):
            name = f"org.apache.spark.deploy.{kind.lower()}.{kind}"
            start("spark-class", name, "--host", "127.0.0.1", "--webui-port", "0", *arguments)

        daemon("Master", "--port", str(port))
        eventually(lambda: is_listening(port), PATIENCE)
        for name in ("first", "second"):
            daemon("Worker", "--cores", "1", "--memory", "1g", "--work-dir", tmp_path / name, master)
        settings = ["executorEnv.PYTHONPATH=packages", "ui.enabled=false", "sql.files.maxPartitionBytes=4m"]
        flags = [each for setting in settings for each in ("--conf", f"spark.{setting}")]
        archives = "packages.tar#packages,private.tar#private"
        job = start("spark-submit", "--master", master, "--archives", archives, *flags, "job.py", **ours)

        eventually(lambda: tasks_done() >= 2 and len(running("--for-owner")) == 2, PATIENCE)
        server, other = running("--for-owner")
        assert str(tmp_path) in os.readlink(f"/proc/{server}/exe")
        os.kill(server, signal.SIGKILL)
        done = tasks_done()
        eventually(lambda: tasks_done() > done and running("--for-owner") - {server, other}, PATIENCE)
        executor = other
        while executor not in running("CoarseGrainedExecutorBackend"):
            executor = parent_of(executor)
        os.kill(executor, signal.SIGKILL)
        assert tasks_done() < FILES - 2
        eventually(lambda: other not in marked(mark))
        assert job.wait(PATIENCE) == 0
        eventually(lambda: not running("--for-owner") and not running("pyspark.daemon"))
    eventually(lambda: not marked(mark))

    rows = parquet.read_table(tmp_path / "scored").sort_by("id").to_pylist()
    assert [(row["id"], row["text"]) for row in rows] == list(enumerate(texts))
    assert [row["id"] for row in rows if row["error"]] == [7, 3007, 9001]
    good = [row for row in rows if not row["error"]]
    lines = "".join(json.dumps({"text": row["text"]}) + "\n" for row in good)
    flags = ["--format=jsonl", "--to=jsonl", "--by=totals", "--precision=f32", f"--model={PLAIN}"]
    printed = subprocess.check_output([ours["GPT2_SERVER_BINARY"], "score", "-", *flags], input=lines, text=True)
    expected = [line[name] for line in map(json.loads, printed.splitlines()) for name in FIGURES]
    assert [row[name] for row in good for name in FIGURES] == pytest.approx(expected, rel=1e-5)
