"""Sends seeded waves of random requests, and watches the memory of the server and its sandbox, and its health probe.

The server has 1,000 adapters, which are reloaded now and then. Each wave has its own routes, number of clients and way
of leaving. Then a crowd asks for each page and never reads it. The run fails if memory passes --limit, if any reply is
a server error, or if the server does not return to idle with the answer that it first gave.
It needs Linux, and only the standard library. Arguments after `--` go to the server.
"""

import argparse
import contextlib
import multiprocessing
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from random import Random

from deployment import Deployment, routes_of
from server import Server

GPT2 = ["--model", "124M", "--precision", "int8"]
CROWD = 300


@dataclass
class Findings:
    statuses: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    peak_bytes: int = 0
    slowest_probe_seconds: float = 0


def connect(port: int, *, reads: bool) -> socket.socket:
    client = socket.socket()
    if not reads:
        # The kernel would otherwise take megabytes of a reply off the server's hands.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    client.connect(("127.0.0.1", port))
    return client


def crowd(server: Server, request: bytes) -> None:
    """Many clients each ask several times on one connection, and read nothing."""
    with contextlib.ExitStack() as clients:
        for _ in range(CROWD):
            clients.enter_context(connect(server.port, reads=False)).sendall(request * 4)
        deadline, used = time.monotonic() + 10, -1.0
        while used + 0.02 < (used := server.cpu_seconds()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert server.metric("gpt2_connections") > 0


@dataclass
class Wave:
    seed: str
    port: int
    make_request: Callable[[Random], bytes]
    #: How long a client waits for its reply before it leaves.
    patience_seconds: float
    sends_slowly: bool
    reads: bool
    ends_at: float

    def exchange(self, request: bytes) -> bytes:
        """The start and the end of as much of the reply as comes before the client leaves."""
        reply, step = b"", 1 + len(request) // (8 if self.sends_slowly else 1)
        with connect(self.port, reads=self.reads) as client, contextlib.suppress(OSError):
            for start in range(0, len(request), step):
                client.sendall(request[start : start + step])
                time.sleep(0.05 * self.sends_slowly)
            leaves_at = min(time.monotonic() + self.patience_seconds, self.ends_at + 1)
            time.sleep(0 if self.reads else max(0, leaves_at - time.monotonic()))
            while (left := leaves_at - time.monotonic()) > 0:
                client.settimeout(left)
                if not (part := client.recv(1 << 16)):
                    break
                reply += part
                reply = reply[:12] + reply[12:][-1000:]
        return reply

    def run_client(self, index: int, findings: Findings) -> None:
        random = Random(f"{self.seed} {index}")
        while time.monotonic() < self.ends_at:
            request = self.make_request(random)
            reply = self.exchange(request)
            status = reply[9:12].decode() or "left"
            findings.statuses[status] += 1
            if status.startswith("5") or b'"type":"server_error"' in reply:
                findings.faults.append(f"wave {self.seed}, client {index}: {request[:300]!r} got {reply[-300:]!r}")
            time.sleep(0.05 * (status == "429"))


def watch(server: Server, peak_bytes: "Synchronized[int]", slowest_seconds: "Synchronized[float]") -> None:
    """It has a process of its own, so that the clients' threads do not delay it."""
    while True:
        began = time.perf_counter()
        with socket.create_connection(("127.0.0.1", server.port)) as probe:
            probe.sendall(b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n")
            assert probe.recv(12) == b"HTTP/1.1 200"
        slowest_seconds.value = max(slowest_seconds.value, time.perf_counter() - began)
        for _ in range(10):
            peak_bytes.value = max(peak_bytes.value, server.resident_with_sandbox())
            time.sleep(0.005)


def run(server: Server, deployment: Deployment, seed: int, waves: int, wave_seconds: float) -> Findings:
    def answer() -> object:
        return server.complete(prompt="The river", max_tokens=8, temperature=0, logprobs=1)["choices"]

    findings, random, first_answer = Findings(), Random(seed), answer()
    context = multiprocessing.get_context("fork")
    peak_bytes, slowest_seconds = context.Value("q", 0), context.Value("d", 0.0)
    watcher = context.Process(target=watch, args=(server, peak_bytes, slowest_seconds), daemon=True)
    watcher.start()
    routes = routes_of(server.port)
    for number in range(waves):
        # The routes are dealt out to lead the waves, so that even a short run has them all.
        chosen = [*routes[number % len(routes) :: waves], *random.sample(routes, random.choice([0, 0, 1, 8]))]
        clients, patience = random.choice([2, 8, 32, 100]), random.choice([0.05, 1, wave_seconds])
        sends_slowly, reads, ends_at = random.random() < 0.25, random.random() < 0.8, time.monotonic() + wave_seconds
        make_request = partial(deployment.any_request, chosen)
        wave = Wave(f"{seed}.{number}", server.port, make_request, patience, sends_slowly, reads, ends_at)
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(wave.run_client, range(clients), [findings] * clients))
    for route in routes:
        if route.method == "GET":
            crowd(server, deployment.request(route, random, closes=False))
    deadline = time.monotonic() + 30
    while server.metric("gpt2_request_memory_bytes") > 0 and time.monotonic() < deadline:
        time.sleep(0.1)
    checks = {
        "work went on after its client had left": server.metric("gpt2_request_memory_bytes") == 0,
        "the answer changed": answer() == first_answer,
        "a health probe failed": watcher.is_alive(),
    }
    watcher.kill()
    findings.faults += [fault for fault, holds in checks.items() if not holds]
    findings.peak_bytes = max(peak_bytes.value, server.memory("VmHWM"))
    findings.slowest_probe_seconds = slowest_seconds.value
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=int, default=288, help="the server's --memory-limit, in MiB")
    parser.add_argument("--width", type=int, default=768, help="the model's n_embd, for its adapters")
    parser.add_argument("flags", nargs="*", default=GPT2, help="for the server; by default GPT-2 124M at int8")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        deployment = Deployment(Path(folder), options.width)
        with Server("--memory-limit", f"{options.limit}MiB", *deployment.flags, *options.flags) as server:
            findings = run(server, deployment, options.seed, round(6 * options.minutes), 9)
    print(*findings.faults, sep="\n")
    statuses = ", ".join(f"{count} of {status}" for status, count in sorted(findings.statuses.items()))
    print("| Replies, by status | Limit, MiB | Peak, MiB | Slowest `/health`, s |\n|---|--:|--:|--:|")
    print(f"| {statuses} | {options.limit} | {findings.peak_bytes >> 20} | {findings.slowest_probe_seconds:.3f} |")
    raise SystemExit(bool(findings.faults) or findings.peak_bytes > options.limit << 20)


if __name__ == "__main__":
    main()
