"""Starts the release binary, or the one that SERVER_BINARY names, and talks to it over HTTP."""

import contextlib
import json
import os
import re
import subprocess
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("SERVER_BINARY", ROOT / "target/release/gpt2-server"))
SAMPLE = ROOT / "crates/text/src/sample.txt"


class Server:
    def __init__(self, *flags: str, port: int = 0, binary: Path = BINARY, log_level: str = "info") -> None:
        began = time.perf_counter()
        command, environment = [str(binary), "--port", str(port), *flags], {**os.environ, "RUST_LOG": log_level}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        lines: Iterable[str] = self.process.stderr or []
        log = ""
        for line in lines:
            log += line
            if ready := re.search(r"ready after .* at (\S+:(\d+)/v1)", line):
                self.url, self.port = ready[1], int(ready[2])
                self.start_seconds = time.perf_counter() - began
                self.log: deque[str] = deque(maxlen=1000)
                threading.Thread(target=self.log.extend, args=(lines,), daemon=True).start()
                return
        raise RuntimeError(log)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def metric(self, name: str) -> float:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            return next(float(line.split()[-1]) for line in page if line.startswith(name.encode()))

    def memory(self, *fields: str) -> int:
        """The sum of these lines of Linux's status file, in bytes."""
        lines = (line.split() for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines())
        return sum(1024 * int(line[1]) for line in lines if line[0].rstrip(":") in fields)

    def resident_with_sandbox(self) -> int:
        """In bytes. Pages that both map, such as the program's, count once, as they do in a container."""
        total = self.memory("VmRSS")
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                for child in (Path("/proc", number) for number in children.read_text().split()):
                    # Until it has become the sandbox, a child shares the server's memory and reports it as its own.
                    if b"sandbox" in (child / "cmdline").read_bytes():
                        private = re.findall(r"Private_\w+: +(\d+) kB", (child / "smaps_rollup").read_text())
                        total += 1024 * sum(map(int, private))
        return total

    def cpu_seconds(self) -> float:
        ticks = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def open(self, **body: Any) -> Any:
        return urllib.request.urlopen(f"{self.url}/completions", json.dumps({"ignore_eos": True, **body}).encode())

    def complete(self, **body: Any) -> Any:
        with self.open(**body) as reply:
            return json.load(reply)

    def token_times(self, **body: Any) -> Iterator[float]:
        """Seconds from the request to each token. Log-probabilities make every token a chunk of its own."""
        began = time.perf_counter()
        with self.open(stream=True, logprobs=0, **body) as reply:
            for line in reply:
                if line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["logprobs"]["tokens"]:
                    yield time.perf_counter() - began

    def generate(self, prompts: list[list[int]], count: int, **settings: Any) -> None:
        def ask(prompt: list[int]) -> Any:
            return self.complete(prompt=prompt, max_tokens=count, **settings)

        with ThreadPoolExecutor(len(prompts)) as clients:
            replies = list(clients.map(ask, prompts))
        assert all(reply["usage"]["completion_tokens"] == count for reply in replies)

    def score(self, ids: list[int]) -> list[tuple[int, float]]:
        reply = self.complete(prompt=ids, max_tokens=0, echo=True, logprobs=1, return_tokens_as_token_ids=True)
        found = reply["choices"][0]["logprobs"]
        pairs = zip(found["top_logprobs"][1:], found["token_logprobs"][1:], strict=True)
        return [(int(next(iter(top)).split(":")[1]), logprob) for top, logprob in pairs]
