"""Speed and fidelity on GPT-2 beside the peers, as a Markdown table and a chart.

Engines take turns within each round, so that a noisy machine treats them alike. Figures are medians.
"""

import argparse
import itertools
import multiprocessing
import os
import platform
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from typing import Any

from peers import CONVERTED, MODEL, PEERS, THREADS
from server import ROOT, SAMPLE, Server

OURS, REFERENCE = "gpt2-server", "transformers:f32"
ENGINES = [
    *(f"{OURS}:{precision}" for precision in ("int12", "w8a8", "int8", "f16", "f32")),
    *(f"OpenVINO:{precision}" for precision in ("f32", "default", "int8")),
    *(f"ONNXRuntime:{precision}" for precision in ("f32", "int8")),
    *(f"llama.cpp:{precision}" for precision in ("f16", "q8_0", "q4_0")),
    *(f"CTranslate2:{precision}" for precision in ("f32", "int8")),
    REFERENCE,
]
PASSAGE = 512
# column: (streams, prompt tokens, new tokens)
GENERATION = {"one stream": (1, 16, 128), "16 streams": (16, 64, 64), "prompt": (1, PASSAGE, 1)}
SPEEDS = [*GENERATION, "score"]

peer: Any = None


def load_peer(family: str, model: str, precision: str) -> None:
    global peer
    os.dup2(os.open(CONVERTED / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    peer = PEERS[family](model, precision)


def timed(engine: Any, method: str, *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = getattr(engine or peer, method)(*arguments)
    return time.perf_counter() - began, result


def start(name: str, model: str, stack: ExitStack) -> Any:
    """A function that times one call. Each peer gets a process, since their thread pools disturb one another."""
    family, precision = name.split(":")
    if family == OURS:
        server = stack.enter_context(
            Server("--model", model, "--precision", precision, "--no-prefix-cache", "--no-draft")
        )
        return lambda *call: timed(server, *call)
    spawn = multiprocessing.get_context("spawn")
    process = stack.enter_context(ProcessPoolExecutor(1, spawn, load_peer, (family, model, precision)))
    return lambda *call: process.submit(timed, None, *call).result()


def measure(names: list[str], model: str, ids: list[int], rounds: int) -> dict[str, dict[str, float]]:
    speeds: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    scores: dict[str, list[tuple[int, float]]] = defaultdict(list)
    with ExitStack() as stack:
        engines = {name: start(name, model, stack) for name in names}
        for call in engines.values():
            call("generate", [ids[:8]], 2)
        for first in range(0, len(ids) - PASSAGE + 1, PASSAGE):
            for name, call in engines.items():
                seconds, found = call("score", ids[first : first + PASSAGE])
                speeds[name]["score"].append(PASSAGE / seconds)
                scores[name] += found
        # OpenVINO's pipeline has a prefix cache, so each prompt opens with a token that no other does.
        openers = itertools.count(1000)
        for column, (streams, length, count) in GENERATION.items():
            for name in names * rounds:
                prompts = [[next(openers), *ids[stream : stream + length - 1]] for stream in range(streams)]
                seconds, _ = engines[name]("generate", prompts, count)
                speeds[name][column].append((length if column == "prompt" else streams * count) / seconds)
    table = {}
    for name in names:
        pairs = list(zip(scores[name], scores[REFERENCE], strict=True))
        table[name] = {column: median(speeds[name][column]) for column in SPEEDS}
        table[name]["agreement"] = 100 * mean(ours[0] == theirs[0] for ours, theirs in pairs)
        table[name]["error"] = mean(abs(ours[1] - theirs[1]) for ours, theirs in pairs)
    return table


def ceilings() -> list[float]:
    program = CONVERTED / "ceilings"
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    subprocess.run(["cc", *flags, ROOT / "benches/ceilings.c", "-o", program], check=True)
    return [float(rate) for rate in subprocess.check_output([program]).split()]


def cpu_name() -> str:
    """With the family and model numbers where Linux gives them, since a virtual CPU's name says little."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "cpu family" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def draw(table: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(
        1, len(SPEEDS) + 1, sharey=True, figsize=(12, 0.6 + 0.3 * len(table)), layout="constrained"
    )
    colours = ["#1f6fb2" if name.startswith(OURS) else "#a9b0b8" for name in table]
    for panel, column in zip(panels, [*SPEEDS, "agreement"], strict=True):
        bars = panel.barh(
            [name.replace(":", " ") for name in table], [row[column] for row in table.values()], color=colours
        )
        panel.bar_label(bars, fmt="%.0f" if column in SPEEDS else "%.1f", padding=3)
        panel.set(title=f"{column}, tokens/s" if column in SPEEDS else "same top token, %", xticks=[], xmargin=0.25)
        panel.tick_params(left=False)
        panel.spines[:].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path)


def main() -> None:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=ENGINES, help=f"any of {' '.join(ENGINES)}")
    parser.add_argument("--model", default=MODEL, help="its name on the Hugging Face hub")
    parser.add_argument("--text", type=Path, default=SAMPLE, help="at least 512 tokens")
    parser.add_argument("--passages", type=int, default=6, help="the most 512-token passages to score")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="where to write the chart")
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer.encode(options.text.read_text(encoding="utf-8"), verbose=False)[: options.passages * PASSAGE]
    if len(ids) < PASSAGE:
        parser.error(f"the text has {len(ids)} tokens, but needs {PASSAGE}")

    CONVERTED.mkdir(parents=True, exist_ok=True)
    table = measure(list(dict.fromkeys([*options.engines, REFERENCE])), options.model, ids, options.rounds)
    print(f"`{options.model}` on {THREADS} cores of {cpu_name()}:\n")
    print(f"| engine | {' | '.join(SPEEDS)} | same top token | mean error |\n|---|{'--:|' * 6}")
    for name, row in table.items():
        speeds = " | ".join(f"{row[column]:.0f}" for column in SPEEDS)
        print(f"| {name.replace(':', ' ')} | {speeds} | {row['agreement']:.2f}% | {row['error']:.5f} |")
    bytes_read, multiply_adds = ceilings()
    print(
        f"\nThe machine reads {bytes_read / 1e9:.0f} GB/s, and does {multiply_adds / 1e9:.0f} G f32 multiply-adds a second."
    )
    if options.chart:
        draw(table, options.chart)


if __name__ == "__main__":
    main()
