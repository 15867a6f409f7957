"""Start-up, latency, and what the prefix cache and drafts add, on GPT-2 124M. Standard library only."""

import argparse
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median, quantiles

from server import SAMPLE, Server

PARAGRAPH = SAMPLE.read_text(encoding="utf-8").split("\n\n")[2]
# Text that a model goes on to copy, as it does when it edits or quotes.
COPYING = f"{PARAGRAPH}\n\n{PARAGRAPH[:60].rsplit(' ', 1)[0]}"


def fresh(length: int) -> list[int]:
    return random.choices(range(50000), k=length)


def first_token_ms(server: Server, prompt: list[int]) -> float:
    return 1000 * min(server.token_times(prompt=prompt, max_tokens=1))


def writing_speed(server: Server, prompt: str | list[int], count: int, temperature: float = 1) -> float:
    times = list(server.token_times(prompt=prompt, max_tokens=count, temperature=temperature))
    return (len(times) - 1) / (times[-1] - times[0])


def gaps_ms(server: Server) -> list[float]:
    """Between the tokens of eight streams that start 0.15 s apart, so that prompts arrive beside running streams."""

    def client(index: int) -> list[float]:
        time.sleep(0.15 * index)
        return [1000 * (b - a) for a, b in pairwise(server.token_times(prompt=fresh(128), max_tokens=96))]

    with ThreadPoolExecutor(8) as clients:
        return [gap for gaps in clients.map(client, range(8)) for gap in gaps]


def one_round(precision: str) -> dict[str, float]:
    with Server("--precision", precision, "--no-draft") as plain, Server("--precision", precision) as drafting:
        history, gaps = fresh(800), gaps_ms(plain)
        figures = {
            "start-up to ready, ms": 1000 * plain.start_seconds,
            "first token after 16 prompt tokens, ms": first_token_ms(plain, fresh(16)),
            "gap between tokens under load, median ms": median(gaps),
            "gap between tokens under load, 99th percentile ms": quantiles(gaps, n=100)[-1],
            "first token after 820 new tokens, ms": first_token_ms(plain, history + fresh(20)),
            "first token after 800 cached and 20 new, ms": first_token_ms(plain, history + fresh(20)),
        }
        long = fresh(976)
        first_token_ms(plain, long)
        # Alternating evens out the machine's noise.
        pairs = [(writing_speed(plain, fresh(16), 48), writing_speed(plain, long, 48)) for _ in range(3)]
        figures["speed at 1,000 tokens of context, % of that at 40"] = 100 * median(b / a for a, b in pairs)
        for name, prompt, temperature in [("copied text, greedy", COPYING, 0), ("new text, sampled", "Yesterday", 1)]:
            without, with_drafts = (writing_speed(server, prompt, 96, temperature) for server in (plain, drafting))
            figures[f"speed with drafts on {name}, % of that without"] = 100 * with_drafts / without
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["int12", "w8a8"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    table: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for precision in options.precisions * options.rounds:
        for name, figure in one_round(precision).items():
            table[name][precision].append(figure)
    print(f"| | {' | '.join(options.precisions)} |\n|---|{'--:|' * len(options.precisions)}")
    for name, row in table.items():
        print(f"| {name} | {' | '.join(f'{median(figures):.0f}' for figures in row.values())} |")


if __name__ == "__main__":
    main()
