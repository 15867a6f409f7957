"""A `Model` in other processes and threads."""

import copy
import gc
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpt2_server
import pytest
import requests
from gpt2_server import Model
from processes import child_of, eventually, is_running, needs_fork, pid_of, words_of
from server import ROOT

PLAIN = ROOT / "tests/fixtures/plain"
TEXTS = [f"{number} rivers ran" for number in range(8)]


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def retrain(folder):
    """Changes one weight a little, and leaves the file's size and time as they were."""
    weights = Path(folder, "model.safetensors")
    data, before = bytearray(weights.read_bytes()), weights.stat()
    data[-402] ^= 0x10
    weights.write_bytes(data)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def python(code, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], check=True, stdout=subprocess.PIPE, **options
    ).stdout


def threads_of(model):
    """The counts that the server was given, by its variable and by its flag."""
    words = words_of(pid_of(model))
    return [int(word.partition("=")[2]) for word in words if word.startswith(("GPT2_THREADS=", "--threads="))]


def task(model, text):
    return os.getpid(), pid_of(model), model.score(text, on_error="null")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(PLAIN, tmp_path / "model")


def test_the_pickle_is_the_same_in_any_process_and_holds_no_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_from_the_environment")
    with Model(PLAIN, max_batch=4, no_draft=True) as model:
        pickled = pickle.dumps(model)
        model.score("a")
        assert pickled == pickle.dumps(model) == pickle.dumps(copy_of(model))
        assert child_of(model).key.encode() not in pickled and b"hf_from" not in pickled
    made = "gpt2_server.Model(sys.argv[1], no_draft=True, max_batch=4)"
    code = f"import gpt2_server, pickle, sys; sys.stdout.buffer.write(pickle.dumps({made}))"
    assert python(code, PLAIN, cwd=tmp_path) == pickled


def test_equal_models_share_a_server_until_the_last_is_closed():
    with Model(PLAIN) as first, Model(str(PLAIN)) as second, copy.copy(first) as third:
        server = pid_of(first)
        assert pid_of(second) == pid_of(third) == server
        first.close()
        second.close()
        assert third.generate("a") is not None and pid_of(third) == server
    assert not is_running(server)


def test_a_copy_starts_at_first_use_from_any_thread_and_its_server_outlasts_it(monkeypatch):
    with Model(PLAIN) as model:
        expected, pickled = model.score(TEXTS), pickle.dumps(model)
    with monkeypatch.context() as patch:
        patch.setenv("GPT2_SERVER_BINARY", "/absent")
        assert "plain" in repr(pickle.loads(pickled))
    with ThreadPoolExecutor(8) as pool:
        _, servers, rows = zip(*pool.map(lambda text: task(pickle.loads(pickled), text), TEXTS), strict=True)
    gc.collect()
    assert [row[:-1] for row in rows] == expected
    with pickle.loads(pickled) as later:
        assert set(servers) == {pid_of(later)}
    assert not is_running(servers[0])


def test_other_weights_make_another_pickle_and_stop_a_copy(folder):
    with Model(folder) as old:
        retrain(folder)
        with Model(folder) as new:
            assert pickle.dumps(new) != pickle.dumps(old) and new.score(TEXTS) != old.score(TEXTS)
    with pytest.raises(gpt2_server.ModelChangedError, match="other weights"):
        copy_of(old).score(TEXTS, on_error="null")


INHERITED = []


def score_with_inherited():
    return INHERITED[0].score("a river")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_a_copy_stops_when_a_running_server_is_reloaded(folder, serving):
    with serving("--model", folder, "--api-key", "sesame", "--admin-key", "admin") as url:
        original = Model.connect(url, api_key="sesame")
        busy, idle = copy_of(original), copy_of(original)
        before, pickled = busy.score("a river"), pickle.dumps(original)
        pool = multiprocessing.get_context("fork").Pool(1, INHERITED.append, [original])
        assert pool.apply(score_with_inherited) == before
        retrain(folder)
        (folder / "model.safetensors").touch()
        requests.post(f"{url}/admin/reload", headers={"Authorization": "Bearer admin"}).raise_for_status()
        assert pickle.dumps(original) != pickled
        with pool, pytest.raises(gpt2_server.ModelChangedError):
            pool.apply(score_with_inherited)
        for call in (busy.score, idle.embed, busy.generate, lambda text: list(busy.generate(text, stream=True))):
            with pytest.raises(gpt2_server.ModelChangedError):
                call("a river")
        assert original.score("a river") == copy_of(original).score("a river") != before


def test_a_relative_path_is_found_from_another_folder_or_where_it_was_shipped(folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with Model("./model") as model:
        expected = model.score("a river")
    (tmp_path / "worker").mkdir()
    monkeypatch.chdir("worker")
    with copy_of(model) as elsewhere:
        assert elsewhere.score("a river") == expected
    folder.rename("model")
    with copy_of(model) as shipped:
        assert shipped.score("a river") == expected


def test_it_takes_the_threads_that_its_scheduler_allows(monkeypatch, tmp_path):
    (config := tmp_path / "server.toml").write_text("threads = 3\n")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    for variables, settings, expected in [
        ({"OMP_NUM_THREADS": "1"}, {}, [1]),
        ({"OMP_NUM_THREADS": "1,4"}, {}, [1]),
        ({"OMP_NUM_THREADS": "9999"}, {}, [cores]),
        ({"OMP_NUM_THREADS": "0"}, {}, []),
        ({"OMP_NUM_THREADS": "1"}, {"threads": 3}, [3]),
        ({"OMP_NUM_THREADS": "1"}, {"config": config}, []),
        ({"OMP_NUM_THREADS": "1", "GPT2_THREADS": "3"}, {}, [3]),
    ]:
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            with Model(PLAIN, **settings) as model:
                assert threads_of(model) == expected, (variables, settings)


def pinned_task(model):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return os.sched_getaffinity(pid_of(model))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("method", "threads"),
    [*(pytest.param("fork", threads, marks=needs_fork) for threads in (None, 1)), ("spawn", None)],
)
def test_multiprocessing(method, threads):
    with Model(PLAIN, threads=threads) as model:
        expected = model.score([*TEXTS, None], on_error="null")
        with multiprocessing.get_context(method).Pool(2) as pool:
            workers, servers, rows = zip(
                *pool.starmap(task, [(model, text) for text in [*TEXTS, None]], 1), strict=True
            )
            # Python can set a process's cores only on Linux.
            if sys.platform == "linux":
                assert len(pool.apply(pinned_task, [model])) == 1
        assert list(rows) == expected and rows[-1].error == "texts: is null"
        if (method, threads) == ("fork", None):
            assert set(servers) == {pid_of(model)}
        else:
            assert len(set(workers)) == len(set(servers)) and pid_of(model) not in servers
            eventually(lambda: not any(map(is_running, servers)))
        assert model.score(TEXTS[0], on_error="null") == expected[0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_forks_beside_busy_threads_get_their_own_answers():
    with Model(PLAIN) as model, ThreadPoolExecutor(2) as pool:
        expected = model.score(TEXTS)
        busy = [pool.submit(lambda: [model.score(text) for text in TEXTS * 12]) for _ in range(2)]
        starting = pool.submit(lambda: Model(PLAIN, max_batch=2).close())
        forks = []
        for _ in range(6):
            if (fork := os.fork()) == 0:
                try:
                    os._exit([model.score(text) for text in TEXTS] != expected)
                finally:
                    os._exit(2)
            forks.append(fork)
        assert [os.waitpid(fork, 0)[1] for fork in forks] == [0] * 6
        assert [each.result() for each in busy] == [expected * 12] * 2 and starting.result() is None


JOBLIB = """
import gpt2_server, joblib, pickle, sys
from test_travel import TEXTS, threads_of

model = gpt2_server.Model(sys.argv[1])
with joblib.parallel_config("loky", inner_max_num_threads=1):
    found = joblib.Parallel(2)(map(joblib.delayed(lambda text: (model.score(text), threads_of(model))), TEXTS))
assert found == [(row, [1]) for row in model.score(TEXTS)], found
"""


def test_joblib():
    python(JOBLIB, PLAIN)


DATASETS = """
import datasets, gpt2_server, pathlib, sys
from test_travel import TEXTS, retrain

def in_closure(model):
    return lambda batch: {"bits": [row.surprisal for row in model.score(batch["text"], on_error="null")]}

def with_global(row):
    return {"bits": model.score(row["text"], on_error="null").surprisal}

def cached_files():
    mapped = [corpus.map(in_closure(model), batched=True, num_proc=2), corpus.map(with_global, num_proc=2)]
    for each in mapped:
        assert list(each["bits"]) == [*(row.surprisal for row in model.score(TEXTS)), None]
    files = [pathlib.Path(file["filename"]) for each in mapped for file in each.cache_files]
    return {(file, file.stat().st_mtime_ns) for file in files}

datasets.disable_progress_bars()
datasets.Dataset.from_dict({"text": [*TEXTS, None]}).save_to_disk("corpus")
corpus, model = datasets.load_from_disk("corpus"), gpt2_server.Model(sys.argv[1])
first = cached_files()
model.close()
model = gpt2_server.Model(sys.argv[1])
assert cached_files() == first and len(first) == 4
retrain(sys.argv[1])
model = gpt2_server.Model(sys.argv[1])
assert not cached_files() & first
"""


def test_datasets_caches_a_map_until_the_weights_change(folder, tmp_path):
    python(DATASETS, folder, cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})


def test_a_pipeline_travels_too():
    generator = gpt2_server.pipeline(model=PLAIN, do_sample=False, max_new_tokens=5)
    expected = generator("a river")
    generator.close()
    again = copy_of(generator)
    assert again("a river") == expected
    again.close()
