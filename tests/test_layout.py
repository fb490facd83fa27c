"""The packages depend on each other in one direction, and all of them are installed."""

import ast
import configparser
import shutil
import subprocess
import sys
from pathlib import Path

import networkx
import onnx
import pytest
from models import parse

from decompose.ir import schema

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "decompose": "decompose",
    "patterns": "decompose.patterns",
    "targets": "decompose.targets",
}
LAYERS = [
    *(
        "diagnostics",
        "errors",
        "files",
        "weights",
        "ir",
        "analysis",
        "authoring",
        "options",
        "targets",
        "runtime",
    ),
    *("patterns", "formats", "planning", "passes", "advice", "fitting", "verify", "report"),
    *("quantise", "testing", "device", "candidates", "driver", "tools", "vendors", "api", "cli"),
]


def modules():
    for folder, package in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            yield ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]), path


def imports(tree):
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        else:
            yield from imports(node)


def layer(module):
    return "vendors" if ".for_" in module else module.split(".")[1]


@pytest.mark.parametrize("index", range(len(LAYERS)), ids=LAYERS)
def test_a_layer_imports_only_those_below_it(index):
    used = {
        layer(name)
        for module, path in modules()
        if layer(module) == LAYERS[index]
        for name in imports(ast.parse(path.read_text(encoding="utf-8")))
        if name.startswith("decompose.")
    }
    assert used <= set(LAYERS[: index + 1])


def test_no_modules_import_each_other_in_a_circle():
    paths = {module.removesuffix(".__init__"): path for module, path in modules()}
    graph = networkx.DiGraph(
        (module, name if name in paths else name.rpartition(".")[0])
        for module, path in paths.items()
        for name in imports(ast.parse(path.read_text(encoding="utf-8")))
    )
    assert [part for part in networkx.strongly_connected_components(graph) if len(part) > 1] == []


def test_every_module_is_in_a_layer():
    assert {layer(module) for module, _ in modules()} == {*LAYERS, "__init__", "__main__"}


def test_the_engine_holds_no_list_of_operators():
    def operators_in(tree):
        items = getattr(tree, "elts", None) or getattr(tree, "keys", None) or [tree]
        texts = [item.value for item in items if isinstance(getattr(item, "value", 0), str)]
        words = [word for text in texts for word in text.split()]
        return words if set(words) <= schema.standard_ops() else []

    lists = [
        (module, found)
        for module, path in modules()
        if module.split(".")[1] not in ("formats", "patterns", "targets")
        for tree in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if len(found := operators_in(tree)) > 2
    ]
    assert lists == []


def test_every_file_is_of_a_kind_that_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    kinds = ["*.py", "*.pyc", *setup["options.package_data"]["*"].split(", ")]
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.*"))
    assert [path for path in files if not any(map(path.match, kinds))] == []


def test_a_call_loads_only_what_it_needs(tmp_path):
    def loaded(*words):
        code = "import atexit, sys; from decompose.cli.main import main;"
        code += "atexit.register(lambda: print(*sys.modules)); main()"
        return set(
            subprocess.check_output(
                [sys.executable, "-c", code, *words], cwd=ROOT, text=True
            ).split()
        )

    onnx.save(parse("(float[2] x) => (float[2] y) { y = Elu (x) }"), path := tmp_path / "m.onnx")
    assert {"onnx", "numpy"}.isdisjoint(loaded("--help"))
    unneeded = {
        "decompose.tools",
        "decompose.formats.tensorflow.document",
        "hypothesis",
        "networkx",
    }
    assert unneeded.isdisjoint(loaded("check", path, "-t", "core"))


def test_a_checkout_without_symlinks_runs(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for link in (tmp_path / "decompose" / name for name in ("patterns", "targets")):
        link.unlink()
        link.write_text(f"../{link.name}")
    code = "import decompose.targets as t; print(t.__file__)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert Path(found.strip()).is_relative_to(tmp_path)
