"""Each precision's distance from transformers at f32 in hidden states and the logit lens, and word vectors beside it.

It needs Linux, torch and transformers. transformers runs in a process of its own, with no head, cache or gradients, so
that its peak memory is the least that the job takes. Both read a long text in windows half a context apart.
"""

import argparse
import base64
import itertools
import json
import multiprocessing
import os
import re
import resource
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from server import BINARY, SAMPLE, Server

MIB = 1 << 20
#: The words from which distances are measured.
PROBE_WORDS = 150


@dataclass
class Job:
    seconds: float
    whole_seconds: float
    """With starting, and loading the model."""
    peak_bytes: int
    vectors: Any
    """[word, channel]"""


@dataclass
class Reference:
    job: Job
    states: Any
    """[layer, token, channel], for the probe."""
    lens: Any
    """[layer, token]: the log-probability of each of the probe's tokens but the first."""


def run_transformers(name: str, text: str, probe: str) -> Reference:
    started = time.perf_counter()
    import torch
    from transformers import AutoTokenizer, GPT2LMHeadModel

    torch.set_grad_enabled(False)
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    whole: Any = GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)
    model, context = whole.transformer, whole.config.n_positions
    ids = torch.tensor([tokenizer.encode(probe)])
    model(ids)

    began = time.perf_counter()
    encoded = tokenizer(text, return_offsets_mapping=True, verbose=False)
    tokens, done = torch.empty(len(encoded.input_ids), whole.config.n_embd), 0
    for start in range(0, max(len(tokens) - context // 2, 1), context // 2):
        window = model(torch.tensor([encoded.input_ids[start : start + context]]), use_cache=False).last_hidden_state[0]
        tokens[done : start + len(window)] = window[done - start :]
        done = start + len(window)
    starts, ends = np.array(encoded.offset_mapping).T
    words = (word.span() for word in re.finditer(r"\S+", text))
    vectors = [tokens[ends.searchsorted(start, "right") : starts.searchsorted(end)].mean(0) for start, end in words]
    ended, peak_bytes = time.perf_counter(), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    job = Job(ended - began, ended - started, peak_bytes, torch.stack(vectors).numpy())

    states = torch.cat(model(ids, output_hidden_states=True).hidden_states)
    normalised = [*model.ln_f(states[:-1, :-1]), states[-1, :-1]]
    lens = [whole.lm_head(layer).log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0] for layer in normalised]
    return Reference(job, states.numpy(), torch.stack(lens).numpy())


def post(server: Server, route: str, **body: Any) -> Any:
    with urllib.request.urlopen(f"{server.url}/{route}", json.dumps(body).encode()) as reply:
        return json.load(reply)["data"]


def array(vectors: Any) -> Any:
    if isinstance(vectors, str):
        return np.frombuffer(base64.b64decode(vectors), "<f4")
    return np.stack([array(inner) for inner in vectors])


def run_command(text: str, flags: list[str]) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        story, vectors = Path(folder, "story.txt"), Path(folder, "words.npy")
        story.write_text(text, encoding="utf-8")
        command = [str(BINARY), "embed", str(story), "--split=none", "--pooling=words", "-o", str(vectors), *flags]
        began = time.perf_counter()
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env={**os.environ, "RUST_LOG": "info"}
        ) as run:
            log = "".join(run.stderr or [])
            _, status, usage = os.wait4(run.pid, 0)
        whole_seconds, reported = time.perf_counter() - began, re.search(r"wrote \d+ vectors .* in (\S+) s", log)
        if status or not reported:
            raise RuntimeError(log)
        return Job(float(reported[1]), whole_seconds, 1024 * usage.ru_maxrss, np.load(vectors))


def distances(got: Any, expected: Any) -> Any:
    """Each vector's error, as a share of its distance from the mean vector. GPT-2's vectors share a large part, which
    would hide errors if they were measured against a vector's own length."""
    spread = np.linalg.norm(expected - expected.mean(-2, keepdims=True), axis=-1)
    return np.linalg.norm(got - expected, axis=-1) / spread


def probe_cells(server: Server, probe: str, reference: Reference) -> list[str]:
    states = post(server, "embeddings", input=probe, pooling="tokens", layer="all", encoding_format="base64")[0]
    # The first token's state is many times larger than any other.
    by_layer = distances(array(states["embedding"])[:, 1:], reference.states[:, 1:]).mean(-1)
    layers = post(server, "surprisal", input=probe, layer="all", add_bos=False)
    lens = np.array([[token["logprob"] for token in layer["tokens"][1:]] for layer in layers])
    lens_by_layer = np.abs(lens - reference.lens).mean(-1)
    middle = len(by_layer) // 2
    cells = [f"{distance:.3%}" for distance in (by_layer[middle], by_layer[-1], by_layer.max())]
    return cells + [f"{error:.4f}" for error in (lens_by_layer[middle], lens_by_layer[-1], lens_by_layer.max())]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["f32", "f16", "int12", "int8", "w8a8"])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--text", type=Path, default=SAMPLE, help="a file of prose, which is repeated if it is short")
    parser.add_argument("--words", type=int, default=5000)
    options = parser.parse_args()
    prose = options.text.read_text(encoding="utf-8").split()
    text = " ".join(itertools.islice(itertools.cycle(prose), options.words))
    # The server conditions its head on the start of the sample text, so the probe comes from the end.
    probe = " ".join(prose[-PROBE_WORDS:])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        reference = process.submit(run_transformers, options.model, text, probe).result()

    rows = []
    for precision in options.precisions:
        with Server("--model", options.model, "--precision", precision, "--max-batch=1") as server:
            rows.append([precision, *probe_cells(server, probe, reference)])
    places = ["middle layer", "last", "worst"]
    print_table(["", *(f"{kind}, {place}" for kind in ("states", "lens in nats") for place in places)], rows)

    def row(name: str, job: Job, is_last_layer: bool = True) -> list[str]:
        peer = reference.job
        figures = [f"{job.seconds:.1f}", f"{job.whole_seconds:.1f}", str(job.peak_bytes // MIB)]
        ratios = [f"{peer.seconds / job.seconds:.1f}", f"{job.peak_bytes / peer.peak_bytes:.2f}"]
        return [name, *figures, *ratios, f"{distances(job.vectors, peer.vectors).mean():.3%}" if is_last_layer else ""]

    rows = [row("transformers f32", reference.job)]
    for flag in ["", f"--layer={len(reference.states) // 2}", "--precision=w8a8"]:
        job = run_command(text, [f"--model={options.model}", *flag.split()])
        rows.append(row(f"`{f'embed {flag}'.strip()}`", job, is_last_layer="layer" not in flag))
    header = ["s", "s with loading", "peak MiB", "speed over transformers'", "memory over transformers'", "distance"]
    print_table([f"{options.words:,} words", *header], rows)


if __name__ == "__main__":
    main()
