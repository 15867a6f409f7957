"""Looks at the private servers, and at other processes, from outside."""

import contextlib
import time
import urllib.request
from pathlib import Path


def child_of(model):
    return model._link.server().client.child


def pid_of(model):
    return child_of(model)._process.pid


def is_running(process):
    """One that has ended but has not been waited for does not count."""
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def marked(variable):
    """The command of each running process whose environment has this `NAME=value`, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if variable.encode() in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
    return found


def eventually(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def metric(url, key, name):
    with urllib.request.urlopen(
        urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"})
    ) as page:
        return sum(float(line.split()[-1]) for line in page if line.startswith(name.encode()))
