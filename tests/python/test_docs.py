"""Runs the examples of every page from top to bottom, as a reader would, and follows every link.

- A `sh` or `python` block is run. Of a `diff` block, the Python after the change is run.
- A `text` block after an example is what the example must print.
- A `toml` block is saved under the name in its first line, and a later example must use it.
- An example that ends by starting a server leaves it running, and `localhost:8000` then means that server. Until then
  it means a shared server of GPT-2.
- Any other block fails, unless a note after it gives the reason: `<sub>Not run in CI: REASON</sub>`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from manual import PAGES, anchors, examples, links
from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
DECIMAL = re.compile(r"(-?\d+\.\d+)")
SERVE = re.compile(r"^gpt2-server(?: serve)?(?: +-.*?)?(?= +#|$)", re.MULTILINE)
# Tiny models stand in for the files that the pages suppose a reader to have.
READERS_FILES = {
    "my-fine-tune": "fine-tunes/base",
    "my-lora": "fine-tunes/adapters/plain",
    "my-classifier": "fine-tunes/sentiment",
    "poet-v1": "fine-tunes/base",
    "poet-v2": "fine-tunes/base",
    "pirate-lora": "fine-tunes/adapters/plain",
    "adapters/bard": "fine-tunes/adapters/rslora",
}


def name(page):
    return str(page.relative_to(ROOT))


def assert_alike(printed, shown, place):
    """A page may round a figure to two places, and its last digits depend on the CPU."""
    got, wanted = DECIMAL.split(printed), DECIMAL.split(shown)
    assert got[::2] == wanted[::2], f"{place} printed:\n{printed}"
    assert [*map(float, got[1::2])] == pytest.approx([*map(float, wanted[1::2])], abs=0.011, rel=0.002), place


class Reader:
    """Types a page's examples in a folder of their own."""

    def __init__(self, folder, url, start, servers):
        self.folder, self.url, self.start, self.servers = folder, url, start, servers
        (folder / "bin").mkdir()
        (folder / "bin/gpt2-server").symlink_to(os.path.abspath(start.keywords["binary"]))
        self.variables = {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "python"),
            "CURL_HOME": str(folder),
            "ADMIN_KEY": "the-admin-key",
        }

    def follow(self, example):
        if example.language == "toml":
            (self.folder / example.code.split()[1]).write_text(example.code)
        elif example.language == "sh":
            self.shell(example)
        elif example.language == "python":
            self.run([sys.executable, "-c"], example.code, example)
        elif example.language == "diff":
            lines = (line[1:] for line in example.code.splitlines() if not line.startswith("-"))
            self.run([sys.executable, "-c"], "\n".join(lines), example)
        else:
            pytest.fail(f"{example.place} is neither run nor excused")

    def shell(self, example):
        # Where no output is shown to check a reply by, its status must be a success.
        (self.folder / ".curlrc").write_text("" if example.output else "fail-with-body\n")
        serve = SERVE.search(example.code)
        code = example.code[: serve.start()] if serve else example.code
        # The shared server has downloaded GPT-2, and no example may download anything else.
        self.run(["env", "HF_HUB_OFFLINE=1", "bash", "-euo", "pipefail", "-c"], code, example)
        if serve:
            assert example.code[serve.start() :].count("\n") == 1, f"{example.place} goes on after starting a server"
            self.serve(serve[0])

    def serve(self, command):
        """Starts the server on a free loopback port, in place of the page's earlier one."""
        self.servers.close()
        script = self.folder / "bin/serve"
        variables = shlex.join(f"{key}={value}" for key, value in self.variables.items())
        command = command.replace("0.0.0.0", "127.0.0.1")
        script.write_text(f'#!/bin/bash\nexport {variables}\ncd {shlex.quote(str(self.folder))}\nexec {command} "$@"\n')
        script.chmod(0o755)
        self.url = self.servers.enter_context(self.start(binary=script)).url.removesuffix("/v1")

    def run(self, program, code, example):
        ended = subprocess.run(
            [*program, re.sub(r"(http://)?localhost:8000", self.url, code)],
            cwd=self.folder,
            env={**os.environ, **self.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if example.language == "sh" else None,
            text=True,
        )
        assert ended.returncode == 0, f"{example.place} failed:\n{ended.stdout}"
        if example.output:
            assert_alike(re.sub(r"^ INFO .*\n", "", ended.stdout, flags=re.MULTILINE), example.output, example.place)


@pytest.fixture
def reader(gpt2_url, start, tmp_path):
    for path, fixture in READERS_FILES.items():
        shutil.copytree(FIXTURES / fixture, tmp_path / path)
    for file in FIXTURES.glob("fine-tunes/base/tokenizer*"):
        shutil.copy(file, tmp_path / "my-classifier")
    for config in tmp_path.rglob("adapter_config.json"):
        config.write_text(config.read_text().replace("../../base", "./poet"))
    (tmp_path / "poet").symlink_to("poet-v1")
    (tmp_path / "models").mkdir()
    shutil.copy(FIXTURES / "formats/checkpoint_run1.tar", tmp_path)
    shutil.copy(FIXTURES / "workbooks/reading.xlsx", tmp_path)
    (tmp_path / "sample.txt").write_text("The keeper climbed the stairs each night to light the lamp. " * 4)
    with ExitStack() as servers:
        yield Reader(tmp_path, gpt2_url, start, servers)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run_and_print_what_the_page_shows(page, reader):
    runnable = [example for example in examples(page) if not example.excuse]
    for example in runnable:
        if example.language == "toml":
            file = re.match(r"# (\S+\.toml)\n", example.code)
            assert file, f"{example.place} must begin with a comment that names its file"
            assert any(f"--config {file[1]}" in other.code for other in runnable), f"no example uses {file[1]}"
        reader.follow(example)


def test_the_flags_of_excused_examples_exist(start):
    excused = "".join(example.code for page in PAGES for example in examples(page) if example.excuse)
    commands = re.findall(r"^gpt2-server\b(.*)", excused, re.MULTILINE)
    assert commands
    for command in commands:
        arguments = [start.keywords["binary"], *shlex.split(command, comments=True), "--help"]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    found = links(page)
    assert not [
        (path, anchor) for path, anchor in found if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_the_readme_lists_every_page():
    assert {*ROOT.glob("docs/*.md")} <= {path for path, _ in links(ROOT / "README.md")}
