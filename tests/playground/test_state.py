"""Runs the seeded tests in `state/`, which drive each tab's state with no browser."""

import subprocess
from pathlib import Path

import pytest

TESTS = sorted((Path(__file__).parent / "state").glob("*.test.mjs"))


@pytest.mark.parametrize("path", TESTS, ids=lambda path: path.name)
def test_the_state_keeps_the_rules(path):
    subprocess.run(["node", "--experimental-vm-modules", "--test-reporter=spec", path], check=True, timeout=300)
