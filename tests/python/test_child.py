"""The private server: whom it answers, and when it ends."""

import _thread
import contextlib
import gc
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import gpt2_server
import pytest
from gpt2_server import Model
from gpt2_server._child import Child, flags
from processes import child_of, eventually, is_running, metric, needs_fork, pid_of, words_of
from server import ROOT

PLAIN = ROOT / "tests/fixtures/plain"
ENDLESS = "max_tokens=16384, context_overflow='slide', ignore_eos=True"


@pytest.fixture
def run_owner():
    """Runs code in a new interpreter that has `model`. Returns that interpreter, and its server's id, URL and key."""
    owners = []

    def run(code):
        start = f"import gpt2_server, os, time; model = gpt2_server.Model({str(PLAIN)!r})"
        start += "; child = model._link.server().client.child"
        script = f"{start}; print(child._process.pid, child.url, child.key)\n{code}"
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
        # A shell that runs tests in the background ignores Ctrl-C, and its children inherit that.
        script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {script}"
        owner = subprocess.Popen(
            [sys.executable, "-uc", script], stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
        )
        owners.append(owner)
        return owner, *owner.stdout.readline().split()

    yield run
    for owner in owners:
        with owner, contextlib.suppress(ProcessLookupError):
            owner.kill() if sys.platform == "win32" else os.killpg(owner.pid, signal.SIGKILL)


def test_it_ends_when_python_is_killed(run_owner):
    owner, server, _, _ = run_owner("time.sleep(600)")
    assert is_running(server)
    owner.kill()
    eventually(lambda: not is_running(server))


@needs_fork
def test_it_ends_when_python_is_killed_even_if_a_fork_lives_on(run_owner):
    owner, server, _, _ = run_owner("if os.fork() == 0: print(len(model.embed('a')))\ntime.sleep(600)")
    assert int(owner.stdout.readline()) > 0 and is_running(server)
    owner.kill()
    eventually(lambda: not is_running(server))


@needs_fork
def test_a_fork_that_exits_leaves_it_running(run_owner):
    owner, server, _, _ = run_owner("if os.fork() == 0: raise SystemExit\nos.wait(); print(len(model.embed('a')))")
    assert int(owner.stdout.readline()) > 0 and owner.wait() == 0
    assert not is_running(server)


@needs_fork
def test_forked_workers_draw_different_samples(run_owner):
    generator = f"generator = gpt2_server.pipeline(model={str(PLAIN)!r}, max_new_tokens=30, eos_token_id=-1)"
    owner, *_ = run_owner(f"{generator}\nif os.fork(): os.wait()\nprint(ascii(generator('a')))")
    assert len(set(owner.stdout.readlines())) == 2


def interrupt_when(holds):
    """As Ctrl-C does on Windows, this sets a flag and breaks no blocking call."""
    threading.Thread(target=lambda: (eventually(holds), _thread.interrupt_main()), daemon=True).start()


@pytest.fixture
def hearing_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_is_heard_while_a_server_is_silent(hearing_ctrl_c):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(KeyboardInterrupt):
        # The wait ends in a failure if Ctrl-C is not heard.
        hang_up = threading.Timer(20, silent.close)
        hang_up.daemon, began = True, time.monotonic()
        hang_up.start()
        interrupt_when(lambda: time.monotonic() > began + 0.5)
        Model.connect(f"127.0.0.1:{silent.getsockname()[1]}").info  # noqa: B018
    assert time.monotonic() < began + 10


def test_ctrl_c_is_heard_during_a_download(hearing_ctrl_c, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub, pytest.raises(KeyboardInterrupt):
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        began = time.monotonic()
        interrupt_when(lambda: select.select([hub], [], [], 0)[0] and time.monotonic() > began + 1)
        Child(["--model=team/slow"], variables | {"HF_HUB_ETAG_TIMEOUT": "30", "HF_HUB_OFFLINE": "0"})
    assert time.monotonic() < began + 20


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process group")
@pytest.mark.parametrize(
    "call",
    [f"model.generate(['a'] * 500, {ENDLESS})", f"while True: list(model.generate('a', stream=True, {ENDLESS}))"],
)
def test_ctrl_c_cancels_the_work_and_keeps_the_model(run_owner, call):
    code = f"try:\n {call}\nexcept KeyboardInterrupt:\n print(len(model.embed('a')))\ntime.sleep(600)"
    owner, _, url, key = run_owner(code)
    eventually(lambda: metric(url, key, "gpt2_model_sequences_running") > 0)
    os.killpg(owner.pid, signal.SIGINT)
    assert int(owner.stdout.readline()) > 0
    eventually(lambda: metric(url, key, "gpt2_model_sequences_running") == 0)
    assert metric(url, key, "gpt2_generated_tokens_total") < 500 * 16384 / 10


def test_closing_or_dropping_a_model_ends_its_server():
    with Model(PLAIN) as closed:
        dropped = Model(PLAIN, precision="f32")
        servers = [pid_of(model) for model in (closed, dropped)]
        assert all(map(is_running, servers))
    del dropped
    gc.collect()
    assert not any(map(is_running, servers))
    with pytest.raises(gpt2_server.UnreachableError, match="closed"):
        closed.generate("a")


def kill_when_busy(model):
    child = child_of(model)
    eventually(lambda: metric(child.url, child.key, "gpt2_model_sequences_running") > 0)
    child._process.kill()
    child._process.wait()


def test_a_server_that_dies_is_replaced_once_for_each_call(caplog):
    endless = {"max_tokens": 16384, "context_overflow": "slide", "ignore_eos": True}
    with Model(PLAIN) as model, ThreadPoolExecutor() as pool:
        before, first = model.score("a"), child_of(model)
        first._process.kill()
        assert model.score("a") == before and child_of(model) is not first
        killed = f"ended with status {first._process.wait()}"
        assert f"{killed}; starting another" in caplog.text
        call = pool.submit(model.generate, "a", **endless)
        kill_when_busy(model)
        kill_when_busy(model)
        with pytest.raises(gpt2_server.UnreachableError, match=killed):
            call.result()


@needs_fork
def test_a_fork_goes_on_when_its_parent_has_closed_the_model(run_owner):
    code = (
        "if os.fork() == 0:\n while not child.has_ended(1): pass\n print(len(model.embed('a')))\nelse:\n model.close()"
    )
    owner, *_ = run_owner(code)
    assert int(owner.stdout.readline()) > 0


def test_no_route_answers_without_the_key_whatever_the_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("GPT2_HOST", "0.0.0.0")
    monkeypatch.setenv("GPT2_DEFAULTS", '{"temperature": 0}')
    (tmp_path / "config.toml").write_text('host = "0.0.0.0"\napi_key = "sesame"\n')
    with Model(PLAIN, config=tmp_path / "config.toml") as model:
        child = child_of(model)
        if hasattr(signal, "SIGHUP"):
            child._process.send_signal(signal.SIGHUP)
            eventually(lambda: metric(child.url, child.key, "gpt2_reloads_total") == 1)
        assert child.url.startswith("http://127.0.0.1:") and model.info["defaults"] == {}
        for path in ("/", "/health", "/health/live", "/metrics", "/playground/main.js", "/v1/models"):
            with pytest.raises(urllib.error.HTTPError, match="401"):
                urllib.request.urlopen(
                    urllib.request.Request(child.url + path, headers={"Authorization": "Bearer sesame"})
                )
        assert child.key not in " ".join(words_of(child._process.pid))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "./absent"}, "no such folder"),
        ({"precision": "int4"}, "possible values"),
        ({"memory_limit": "5MiB"}, "works is"),
        ({"max_bach": 3}, "--max-batch"),
        ({"prefix_cache": False, "no_draft": False}, "--no-prefix-cache"),
    ],
)
def test_a_start_that_fails_says_why(settings, message):
    with pytest.raises(gpt2_server.StartError, match=message):
        Model(**{"model": PLAIN, **settings})


def test_the_address_and_a_failure_come_without_the_log():
    silent = {"RUST_LOG": "off"}
    child = Child(flags({"model": PLAIN}), silent)
    assert metric(child.url, child.key, "gpt2_memory_planned_bytes") > 0
    child.stop()
    with pytest.raises(gpt2_server.StartError, match=r"^\./absent: no such folder"):
        Child(["--model=./absent"], silent)
    with pytest.raises(gpt2_server.StartError, match=r"^absent\.toml: "):
        Child(["--config=absent.toml"], silent)


def test_the_servers_warnings_reach_the_caller(tmp_path):
    folder = shutil.copytree(PLAIN, tmp_path / "model")
    (folder / "added_tokens.json").write_text('{"<unseen>": 384}')
    with pytest.warns(gpt2_server.ModelWarning, match="<unseen>") as caught:
        Model(folder).close()
    assert caught[0].filename == __file__
