import functools
import os

import pytest
from server import ROOT, Server


@pytest.fixture(scope="session")
def start():
    """Starts the debug build, or the one that SERVER_BINARY names."""
    return functools.partial(Server, binary=os.environ.get("SERVER_BINARY", ROOT / "target/debug/gpt2-server"))
