"""Reads the manual's pages: their examples, their links and their anchors."""

import re
from dataclasses import dataclass
from pathlib import Path

from server import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]

FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
EXAMPLE = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```\n|\n<sub>Not run in CI(?: as written)?: (?P<excuse>.+)</sub>\n)?",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    code: str
    output: str | None
    """The `text` block after the example, which is what it prints."""
    excuse: str | None
    """The reason, in a note after the example, why CI cannot run it."""


def examples(page: Path) -> list[Example]:
    text = page.read_text(encoding="utf-8")
    stray = FENCE.search(EXAMPLE.sub("", text))
    assert not stray, f"{page.name} has a block that is indented, unclosed or oddly fenced, so it would not be run"
    lines = ((match, text.count("\n", 0, match.start()) + 1) for match in EXAMPLE.finditer(text))
    return [Example(f"{page.name}:{line}", **match.groupdict()) for match, line in lines]


def prose(page: Path) -> str:
    return EXAMPLE.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]
