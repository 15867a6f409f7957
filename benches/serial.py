"""The share of the worker's time in which only one thread has work, on GPT-2 124M. Standard library only."""

import argparse
import random
import re
import time
from collections.abc import Callable

from server import Server


def prompts(count: int, length: int) -> list[list[int]]:
    return [random.choices(range(50000), k=length) for _ in range(count)]


CASES: dict[str, Callable[[Server], object]] = {
    "16 streams": lambda server: server.generate(prompts(16, 64), 64),
    "16 streams, top-p 0.9": lambda server: server.generate(prompts(16, 64), 64, top_p=0.9),
    "scoring": lambda server: [server.score(ids) for ids in prompts(3, 512)],
}


def serial_share(server: Server, work: Callable[[Server], object]) -> float:
    server.log.clear()
    work(server)
    # The worker logs its times when it next goes idle.
    time.sleep(0.5)
    times = re.findall(r"busy for (\d+) us, and (\d+) us", "".join(server.log))
    return 1 - sum(int(parallel) for _, parallel in times) / sum(int(busy) for busy, _ in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["int12", "w8a8"])
    print(f"| | {' | '.join(CASES)} |\n|---|{'--:|' * len(CASES)}")
    for precision in parser.parse_args().precisions:
        with Server("--precision", precision, log_level="info,gpt2_server::engine=trace") as server:
            print(f"| {precision} | {' | '.join(f'{serial_share(server, work):.1%}' for work in CASES.values())} |")


if __name__ == "__main__":
    main()
