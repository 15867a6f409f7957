"""Starts the server for the outside clients. SERVER_BINARY names a build other than the debug one."""

import os
import re
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@contextmanager
def serving(*flags):
    binary = os.environ.get("SERVER_BINARY", ROOT / "target/debug/gpt2-server")
    process = subprocess.Popen([binary, "--port", "0", *flags], stderr=subprocess.PIPE, text=True)
    try:
        log = ""
        while not (ready := re.search(r"ready after .* at (\S+)/v1", log)):
            line = process.stderr.readline()
            assert line, f"the server did not start:\n{log}"
            log += line
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield ready[1]
        assert process.poll() is None, "the server died"
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="session")
def gpt2_url():
    with serving("--precision", "f32") as url:
        yield url


@pytest.fixture(scope="session")
def tiny_url():
    with serving("--model", ROOT / "tests/fixtures/plain") as url:
        yield url
