import importlib
import os
import re
import sys
import threading

import pytest
from huggingface_hub import constants
from stand_in_hub import Hub

SETTING = re.compile(r"HF_|HUGGING|TRANSFORMERS_|XDG_CACHE_HOME|GPT2_(?!SERVER_BINARY)|(?i:.*_proxy$)")


def set_variables(patch, variables):
    """Sets them for the binary and for huggingface_hub, which reads most of them only as it is imported."""
    # Windows has its own name for the home.
    homes = {"USERPROFILE": variables["HOME"]} if "HOME" in variables else {}
    for name, value in (variables | homes).items():
        patch.delenv(name, raising=False) if value is None else patch.setenv(name, str(value))
    importlib.reload(constants)


@pytest.fixture
def hub(tmp_path):
    """Both sides get an empty home in `tmp_path`, and no setting but this hub's address."""
    with Hub() as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        patch.chdir(tmp_path)
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_DISABLE_TELEMETRY": 1}
        if sys.platform == "win32":
            # Few users there may make links, and Wine only pretends to.
            own["HF_HUB_DISABLE_SYMLINKS"] = 1
        inherited = dict.fromkeys(filter(SETTING.match, os.environ))
        set_variables(patch, {**inherited, **own, "HOME": tmp_path, "NO_PROXY": "127.0.0.1"})
        server.set = lambda **variables: set_variables(patch, variables)
        yield server
        server.shutdown()
    importlib.reload(constants)
