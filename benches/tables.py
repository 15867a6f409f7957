"""Remakes the tables of docs/performance.md on this machine.

The page gives each table's command in a comment, as `<!-- latency.py int12 -->`. What that command prints replaces all
up to the next `<!-- end -->`. The page is saved after each table, so an interrupted run loses only one.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

from server import ROOT

PAGE = ROOT / "docs/performance.md"
TABLE = re.compile(r"^<!-- (?P<command>\w+\.py.*) -->\n(?P<printed>(?s:.*?))^<!-- end -->$", re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="the validation text of WikiText-2, which stands for TEXT in a command")
    parser.add_argument("--only", default="", metavar="PATTERN", help="remake the tables whose commands match this")
    options = parser.parse_args()
    for command, _ in TABLE.findall(PAGE.read_text(encoding="utf-8")):
        if not re.search(options.only, command):
            continue
        print(command, file=sys.stderr, flush=True)
        script, *arguments = (str(options.text.resolve()) if word == "TEXT" else word for word in shlex.split(command))
        printed = subprocess.check_output([sys.executable, f"benches/{script}", *arguments], cwd=ROOT, encoding="utf-8")
        page = PAGE.read_text(encoding="utf-8")
        start, end = next(table.span("printed") for table in TABLE.finditer(page) if table["command"] == command)
        PAGE.write_text(f"{page[:start]}\n{printed.strip()}\n\n{page[end:]}", encoding="utf-8")


if __name__ == "__main__":
    main()
