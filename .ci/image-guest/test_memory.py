"""The worst requests, against GPT-2 124M in the smallest container that holds it."""

import contextlib
import http.client
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest
from containers import PORT, Container, complete, request, wait_until
from deployment import encoded
from random_requests import MAKERS, Request, constrained
from waves import Findings, Wave

#: Emulation makes the model too slow to wait for, so clients leave. A request takes its memory at its start.
WAIT_SECONDS = 20
NESTED = json.loads("[" * 20 + "]" * 20)
LONG_ARRAY = {"type": "array", "items": {"const": "ok"}, "minItems": 10_000}
ALTERNATIVES = {"logprobs": True, "top_logprobs": 20}
COMPLETIONS = "/v1/completions"
#: The other random requests have long prompts, one step of which takes minutes under emulation.
RANDOM_BODIES = {COMPLETIONS: constrained, **{path: MAKERS[path][0] for path in ("/tokenize", "/detokenize")}}

#: Each has the number of clients that send it at once.
WORST: dict[str, tuple[int, Request]] = {
    "a regex that compiles large": (2, (COMPLETIONS, {"prompt": "a", "max_tokens": 2, "guided_regex": "a?" * 8000})),
    "one twice as long": (2, (COMPLETIONS, {"prompt": "a", "max_tokens": 2, "guided_regex": "a?" * 16_000})),
    "many copies of a grammar": (
        1,
        (COMPLETIONS, {"prompt": "a", "n": 32, "max_tokens": 2, "guided_json": LONG_ARRAY}),
    ),
    "schemas that parse large": (
        40,
        (COMPLETIONS, {"prompt": " a" * 6500, "guided_json": {"type": "null", "default": [NESTED] * 760}}),
    ),
    "a large reply": (
        1,
        (
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": "a"}], "n": 128, "max_tokens": 80, **ALTERNATIVES},
        ),
    ),
    "an endless reply": (
        1,
        (COMPLETIONS, {"prompt": "a", "max_tokens": 16_384, "context_overflow": "slide", "ignore_eos": True}),
    ),
    "a long context for many texts": (1, ("/v1/surprisal", {"context": " the" * 500_000, "input": ["a"] * 4096})),
    "many connections": (250, ("/tokenize", {"prompt": " the" * 2000})),
    "large replies": (84, ("/detokenize", {"tokens": [4] * 2000 + [23_090] * 4000})),
    "large uploads": (30, ("/tokenize", {"prompt": " the" * 500_000})),
}


def send_together(count: int, path: str, body: bytes, kept_open: contextlib.ExitStack) -> Counter[str]:
    def send(connection: http.client.HTTPConnection) -> str:
        try:
            connection.request("POST", path, body)
            reply = connection.getresponse()
            reply.read()
        except OSError:
            connection.close()
            return "left"
        return str(reply.status)

    connections = [http.client.HTTPConnection("127.0.0.1", PORT, timeout=WAIT_SECONDS) for _ in range(count)]
    for connection in connections:
        kept_open.callback(connection.close)
    with ThreadPoolExecutor(count) as clients:
        return Counter(clients.map(send, connections))


def send_wave(route: str) -> Findings:
    def make_request(random: Random) -> bytes:
        return encoded("POST", route, RANDOM_BODIES[route](random))

    clients, findings, ends_at = 8, Findings(), time.monotonic() + WAIT_SECONDS / 2
    wave = Wave(route, PORT, make_request, WAIT_SECONDS, sends_slowly=False, reads=True, ends_at=ends_at)
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(wave.run_client, range(clients), [findings] * clients))
    return findings


def wait_until_idle(server: Container) -> None:
    def is_idle() -> bool:
        status, metrics = request("/metrics")
        assert status == 200, server.state()
        return "\ngpt2_request_memory_bytes 0.0\n" in metrics

    wait_until(is_idle)


def kills(server: Container) -> int:
    """Counts the sandbox too, whose death the server survives."""
    events = Path("/sys/fs/cgroup/docker", server.name, "memory.events").read_text()
    return int(re.findall(r"oom_kill (\d+)", events)[0])


def test_the_worst_requests_get_nothing_killed(image: str) -> None:
    # A cached file is charged to whoever read it first, and that should be the container.
    Path("/proc/sys/vm/drop_caches").write_text("3")
    # w8a8 has the memory plan of int8, and integers are faster to emulate.
    server = Container.start(
        "--memory=256m", "--volume=/inputs/gpt2:/gpt2:ro", image, "--model=/gpt2", "--precision=w8a8"
    )
    server.wait_until_ready()
    assert "container's limit 256" in server.log()
    assert complete(max_tokens=1)["choices"][0]["text"] == " four"

    with contextlib.ExitStack() as kept_open:
        for name, (count, (path, body)) in WORST.items():
            statuses = send_together(count, path, json.dumps(body, separators=(",", ":")).encode(), kept_open)
            print(f"{name}: {dict(statuses)}")
            assert set(statuses) <= {"200", "400", "413", "429", "left"}
            wait_until_idle(server)
    for route in RANDOM_BODIES:
        findings = send_wave(route)
        print(f"random {route}: {dict(findings.statuses)}")
        assert not findings.faults
        wait_until_idle(server)

    assert complete(max_tokens=1)["choices"][0]["text"] == " four"
    assert server.state()["Running"] and not server.state()["OOMKilled"]
    assert kills(server) == 0

    # The limit must be real, and the count must show a kill, or the above proves nothing.
    with pytest.raises(RuntimeError, match="exited with 137"):
        server.execute("sh", "-c", "echo 1000 >/proc/self/oom_score_adj && exec tail /dev/zero")
    assert kills(server) > 0
