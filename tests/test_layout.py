"""The packages depend on each other in one direction, and all of them are installed."""

import ast
import configparser
from pathlib import Path

import networkx

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "decompose": "decompose",
    "patterns": "decompose.patterns",
    "targets": "decompose.targets",
}


def modules():
    for folder, package in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            yield ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]), path


def imports(tree):
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from imports(node)


def layer(module):
    parts = module.split(".")
    adapters = parts[1:3] in (["targets", "custom"], ["targets", "toolchains"])
    return ".".join(parts[1 : 2 + adapters])


def test_no_cycle_between_packages():
    graph = networkx.DiGraph(
        (layer(module), layer(used))
        for module, path in modules()
        for used in imports(ast.parse(path.read_text(encoding="utf-8")))
        if used.startswith("decompose.") and layer(used) != layer(module)
    )
    assert graph.has_edge("rewriting", "planning")
    assert [
        group for group in networkx.strongly_connected_components(graph) if len(group) > 1
    ] == []


def test_every_package_is_listed_for_installation():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    packages = {module.rpartition(".")[0] for module, _ in modules()}
    assert packages == set(setup["options"]["packages"].split())
