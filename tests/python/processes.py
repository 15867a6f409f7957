"""Looks at the private servers, and at other processes, from outside."""

import os
import time
import urllib.request

import psutil
import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")


def child_of(model):
    return model._link.server().client.child


def pid_of(model):
    return child_of(model)._process.pid


def is_running(process):
    """One that has ended but has not been waited for does not count."""
    try:
        return psutil.Process(int(process)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def words_of(process):
    """Its arguments, and its variables as `NAME=value`."""
    found = psutil.Process(process)
    return [*(f"{name}={value}" for name, value in found.environ().items()), *found.cmdline()]


def marked(variable):
    """The command of each running process whose environment has this `NAME=value`, by its id."""
    name, _, value = variable.partition("=")
    listed = (process.info for process in psutil.process_iter(["pid", "environ", "cmdline"], ad_value={}))
    return {each["pid"]: " ".join(each["cmdline"]) for each in listed if (each["environ"] or {}).get(name) == value}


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
