"""Imports run one way: down the list of modules in `src/lib.rs`, and never in a circle among a crate's files."""

import re
from pathlib import Path

import pytest
from rust_imports import Crate, circles

ROOT = Path(__file__).parents[2]
SOURCES = [ROOT / "src", *sorted(ROOT.glob("crates/*/src"))]
OWNERS = {"axum": {"http"}, "clap": {"cli", "settings"}, "llguidance": {"sandbox"}}
PROTOCOLS = {"gpt2_simple", "huggingface", "native", "openai"}


def graph_of(src):
    crate = Crate(src)
    return {module: crate.imports(module) for module in crate.files}


def imports():
    return [(module, other) for module, others in graph_of(ROOT / "src").items() for other in others if module]


@pytest.mark.parametrize("src", SOURCES, ids=lambda src: src.parent.name)
def test_no_files_import_each_other(src):
    assert circles(graph_of(src)) == []


def test_a_module_imports_only_those_below_it():
    order = re.findall(r"^(?:pub )?mod (\w+);", (ROOT / "src/lib.rs").read_text(encoding="utf-8"), re.MULTILINE)
    assert order[0] == "cli"
    assert [(one, other) for one, other in imports() if order.index(other[0]) < order.index(one[0])] == []


def test_no_protocol_imports_another():
    within_api = [
        (one[1], other[1]) for one, other in imports() if one[0] == other[0] == "api" and one[1:] and other[1:]
    ]
    assert {one for one, _ in within_api} > PROTOCOLS
    assert [(one, other) for one, other in within_api if one != other and {one, other} <= PROTOCOLS] == []


@pytest.mark.parametrize("library", OWNERS)
def test_a_library_stays_with_its_owners(library):
    assert {module[0] for module, code in Crate(ROOT / "src").code.items() if f"{library}::" in code} == OWNERS[library]


def test_a_circle_is_found_through_groups_re_exports_and_inline_paths(tmp_path):
    (tmp_path / "a").mkdir()
    for name, code in {
        "lib.rs": "mod a;\nmod c;\nmod d;",
        "a/mod.rs": "mod b;\npub use self::b::{B as Renamed};",
        "a/b.rs": "pub struct B;\nfn f() { crate::c::g() }",
        "c.rs": "use crate::{\n    a::Renamed,\n    d::D\n};\npub fn g() {}",
        "d.rs": "pub struct D;\n#[cfg(test)]\nmod tests {\n    use crate::c::g;\n}",
    }.items():
        (tmp_path / name).write_text(code)
    assert circles(graph_of(tmp_path)) == [[("a", "b"), ("c",)]]
