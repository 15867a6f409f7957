"""The commands at a real terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import termios
import time

import pytest
from server import ROOT

BINARY = os.environ.get("SERVER_BINARY", str(ROOT / "target/debug/gpt2-server"))
MODEL = ["--model", str(ROOT / "tests/fixtures/plain")]
# It writes nothing but the letter z, for longer than any test waits.
ENDLESS = ["--guided-regex", "z{9000}", "--max-tokens", "9000", "--context-overflow", "slide"]
CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"


class Terminal:
    def __init__(self, *arguments, output=None):
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
            if output:
                os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT), 1)
            os.execve(BINARY, [BINARY, *arguments, *MODEL], {**os.environ, "TERM": "xterm"})
        self.unread = b""

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + 60
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0], self.unread[-500:]
            self.unread += os.read(self.fd, 4096)
        before, self.unread = self.unread[: found.start()], self.unread[found.end() :]
        return before

    def leave(self):
        self.type(CTRL_D)
        return self.exit_code()

    def exit_code(self):
        with pytest.raises(OSError):
            self.expect("never written")
        os.close(self.fd)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


@pytest.mark.parametrize(("command", "prompt"), [("chat", "you> "), ("generate", "> ")])
def test_ctrl_c_stops_the_reply_and_not_the_program(command, prompt):
    terminal = Terminal(command, *ENDLESS)
    terminal.expect(prompt)
    for _ in range(2):
        terminal.type("Hello\r")
        terminal.expect("zzzzz")
        terminal.type(CTRL_C)
        assert terminal.expect(prompt).count(b"z") < 8000
    terminal.type("half a line" + CTRL_C)
    terminal.expect("Ctrl-D leaves")
    terminal.expect(prompt)
    assert terminal.leave() == 0


def test_lines_can_be_edited_and_only_results_reach_standard_output(tmp_path):
    terminal = Terminal("generate", "--echo", "--max-tokens", "0", output=tmp_path / "out")
    for keys in ["ct" + LEFT + "a", UP + "s", "é" * 300]:
        terminal.expect(r"\[\?2004h")
        terminal.type(keys + "\r")
    terminal.expect("maximum context length")
    terminal.expect(r"\[\?2004h")
    assert terminal.leave() == 0
    assert (tmp_path / "out").read_text() == "cat\ncats\n"


def test_a_text_cannot_command_the_terminal():
    terminal = Terminal("generate", "--echo", "--max-tokens", "0", "a\x1b]0;title\x07b")
    assert b"\x1b" not in terminal.expect(re.escape(r"a\u{1b}]0;title\u{7}b"))
    assert terminal.exit_code() == 0


def test_score_shows_its_progress(tmp_path):
    (tmp_path / "in.txt").write_text("Some words to score.\n" * 1500)
    terminal = Terminal("score", str(tmp_path / "in.txt"), "--by", "totals", output=tmp_path / "out")
    terminal.expect(r"/1,500 texts")
    assert terminal.exit_code() == 0
    assert len((tmp_path / "out").read_text().splitlines()) == 1501


@pytest.mark.parametrize("variables", [{}, {"NO_COLOR": "1"}])
def test_the_log_is_coloured_unless_that_is_turned_off(monkeypatch, variables):
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    terminal = Terminal("serve", "--port", "0")
    log = terminal.expect("ready after")
    terminal.type(CTRL_C)
    assert terminal.exit_code() == 0 and (b"\x1b[" in log) == (not variables)
