"""The shipped HAProxy configuration, before three replicas on loopback."""

import json
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

import pytest
from server import ROOT

CLIENTS = 9
FLAGS = ("--model", str(ROOT / "tests/fixtures/plain"), "--threads", "1")
REQUEST = {"prompt": "Once", "max_tokens": 200, "ignore_eos": True, "seed": 1}


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cluster:
    def __init__(self, start):
        self.replicas = [start(*FLAGS) for _ in range(3)]
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        addresses = {f"REPLICA_{n}": f"127.0.0.1:{replica.port}" for n, replica in enumerate(self.replicas, 1)}
        environment = {**os.environ, **addresses, "LISTEN_ADDRESS": f"127.0.0.1:{self.port}"}
        command = ["haproxy", "-db", "-f", ROOT / "config/deploy/haproxy.cfg"]
        self.proxy = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def open(self, body, session=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                "POST", "/v1/completions", json.dumps(body), {"X-Session-Id": session} if session else {}
            )
            yield connection.getresponse()

    def text(self, stream, session=None):
        """None if a reply began and was cut off."""
        with self.open({**REQUEST, "stream": stream}, session) as reply:
            assert reply.status == 200, reply.read()
            try:
                body = reply.read().decode()
            except (HTTPException, ConnectionError):
                return None
        parts = [event.removeprefix("data: ") for event in body.split("\n\n")[:-2]] if stream else [body]
        return "".join(json.loads(part)["choices"][0]["text"] for part in parts)

    @contextmanager
    def under_load(self):
        """Yields the texts so far. Clients differ in whether they stream and whether they have a session."""
        texts, stop = [], threading.Event()

        def client(index):
            while not stop.is_set():
                texts.append(self.text(stream=index % 2 == 0, session=f"s{index}" if index % 3 else None))

        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(client, index) for index in range(CLIENTS)]
            try:
                yield texts
            finally:
                stop.set()
        for finished in clients:
            finished.result()


@pytest.fixture
def cluster(start):
    cluster = Cluster(start)
    try:
        eventually(cluster.is_listening)
        yield cluster
    finally:
        for process in [cluster.proxy, *(replica.process for replica in cluster.replicas)]:
            process.kill()
            process.wait()


def served(replica):
    return replica.metric("gpt2_queue_time_seconds_count")


def test_a_rolling_restart_loses_no_request(cluster, start):
    expected = cluster.text(stream=False)
    with cluster.under_load() as texts:
        for index in [0, 1, 2] * 2:
            old = cluster.replicas[index]
            eventually(lambda old=old: served(old) >= 3)
            old.process.terminate()
            assert old.process.wait() == 0
            cluster.replicas[index] = start(*FLAGS, port=old.port)
        eventually(lambda: served(cluster.replicas[-1]) >= 3)
    assert len(texts) > 20 and set(texts) == {expected}


def test_a_killed_replica_loses_only_its_open_requests(cluster):
    expected, victim = cluster.text(stream=False), cluster.replicas[0]
    with cluster.under_load() as texts:
        eventually(lambda: served(victim) >= 5 and victim.metric("vllm:num_requests_running") > 0)
        victim.process.kill()
        before = len(texts)
        eventually(lambda: len(texts) > before + 100)
    # Each client has one request open, and only a stream that has begun cannot be sent again.
    assert set(texts) <= {expected, None} and texts.count(None) <= (CLIENTS + 1) // 2


def test_a_session_keeps_its_replica(cluster):
    for _ in range(6):
        cluster.text(stream=False, session="one")
    assert sorted(served(replica) for replica in cluster.replicas) == [0, 0, 6]


def test_a_stream_is_passed_on_as_it_comes_and_leaving_cancels_it(cluster):
    def running():
        return sum(replica.metric("vllm:num_requests_running") for replica in cluster.replicas)

    with cluster.open({**REQUEST, "n": 128, "max_tokens": 16384, "context_overflow": "slide", "stream": True}) as reply:
        assert reply.readline().startswith(b"data: {") and running() > 0
    eventually(lambda: running() == 0)
    assert sum(replica.metric("gpt2_generated_tokens_total") for replica in cluster.replicas) < 128 * 16384 / 4
