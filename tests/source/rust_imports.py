"""Finds which source files each Rust file takes names from, following re-exports to where a name is defined."""

import re
from collections.abc import Iterator
from pathlib import Path

RustPath = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)


def code_of(file: Path) -> str:
    """The file without its comments and unit tests."""
    code = re.split(r"^#\[cfg\((?:all\()?test\b.*\nmod \w+ \{", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[0]
    return re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)


def use_tree(tree: str) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` binds, with its path."""
    stack: list[RustPath] = [()]
    for item, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = item.strip().partition(" as ")
        path = stack[-1] + tuple(part for part in written.split("::") if part and not (part == "self" and stack[-1]))
        if mark == "{":
            stack.append(path)
        elif written:
            yield alias or path[-1], path
        if mark == "}":
            stack.pop()


class Crate:
    def __init__(self, src: Path) -> None:
        self.files: dict[RustPath, Path] = {}
        for file in sorted(src.rglob("*.rs")):
            parts = file.relative_to(src).with_suffix("").parts
            if not any(part.endswith(("tests", "testing")) for part in parts) and parts != ("main",):
                self.files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = file
        self.code = {module: code_of(file) for module, file in self.files.items()}
        self.bound = {
            module: {name: path for _, tree in USE.findall(code) for name, path in use_tree(tree)}
            for module, code in self.code.items()
        }

    def definer(self, module: RustPath, path: RustPath, is_first: bool = True) -> RustPath | None:
        """The module that defines what `path` means in `module`, or None for a module or another crate's item."""
        if not path:
            return None
        name, rest = path[0], path[1:]
        step = {"crate": (), "self": module, "super": module[:-1]}.get(name, (*module, name))
        if step in self.files:
            return self.definer(step, rest, False)
        bound = self.bound[module].get(name)
        if bound and bound[0] != name:
            return self.definer(module, bound + rest)
        # The crate's root does not define what only loom's build puts there.
        is_elsewhere = is_first or bound or (not module and name not in self.code[()])
        return None if is_elsewhere else module

    def imports(self, module: RustPath) -> set[RustPath]:
        """A `pub use` counts only if the file itself uses the name."""
        code = self.code[module]
        body = USE.sub("", code)
        paths = [tuple(path.split("::")) for path in re.findall(r"(?<![\w:.])\w+(?:::\w+)*", body)]
        paths += [path for public, tree in USE.findall(code) if not public for _, path in use_tree(tree)]
        found = (self.definer(module, path) for path in set(paths))
        return {other for other in found if other is not None and other != module}


def circles(graph: dict[RustPath, set[RustPath]]) -> list[list[RustPath]]:
    """The groups of modules that can each be reached from the others."""

    def reached(start: RustPath) -> set[RustPath]:
        seen: set[RustPath] = set()
        waiting = [start]
        while waiting:
            fresh = graph[waiting.pop()] - seen
            seen |= fresh
            waiting += fresh
        return seen

    reach = {module: reached(module) for module in graph}
    groups = {tuple(sorted(other for other in reach[module] if module in reach[other])) for module in graph}
    return sorted(list(group) for group in groups if group)
