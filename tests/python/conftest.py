import os
import sys

import pytest
from server import ROOT


@pytest.fixture(scope="session", autouse=True)
def binary():
    """The package runs from its source, on the build that the other tests use."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPT2_SERVER_BINARY", os.environ.get("SERVER_BINARY", str(ROOT / "target/debug/gpt2-server")))
        patch.setenv("PYTHONPATH", os.pathsep.join(str(ROOT / path) for path in ("python", "tests/python", "benches")))
        # Spark listens only on loopback, and its workers run in this environment.
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        yield


@pytest.fixture(scope="session")
def exact_url(serving):
    """The tiny model, at the precision at which it gives transformers' figures."""
    with serving("--model", ROOT / "tests/fixtures/plain", "--precision", "f32", "--threads", "1") as url:
        yield url
