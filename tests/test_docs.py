"""The examples in the manual run."""

import re
import runpy
import shlex
from pathlib import Path

import onnx
import pytest

import decompose
from decompose.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    """A block that needs a vendor's toolchain or model follows a `<!-- not run -->` line."""
    fence = re.compile(rf"(?<!not run -->\n)^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = {page.stem: fence.findall(page.read_text(encoding="utf-8")) for page in PAGES}
    return [pytest.param(text, id=page) for page, texts in found.items() for text in texts]


@pytest.fixture(autouse=True)
def beside_the_example_detector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(runpy.run_path(str(ROOT / "examples" / "detector.py"))["build"](), "detector.onnx")


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code):
    exec(code, names := {})
    assert "decompose" in names


@pytest.mark.parametrize("line", [b for b in blocks("sh") if b.values[0].startswith("decompose ")])
def test_commands(line):
    for command in line.replace("\\\n", " ").splitlines():
        assert main(shlex.split(command, comments=True)[1:]) == int("exit status 1" in command)


@pytest.mark.parametrize("text", blocks("toml"))
def test_target_files(text):
    Path("target.toml").write_text(text)
    assert decompose.Target.load("target.toml").ops


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_error_and_warning_is_explained():
    page = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    kinds = [*vars(decompose.diagnostics).items(), *vars(decompose).items()]
    names = {name for name, kind in kinds if isinstance(kind, type) and issubclass(kind, Exception)}
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == names - {"DecomposeWarning"}


def test_the_operator_page_is_up_to_date_with_the_registry():
    generator = runpy.run_path(str(ROOT / "docs" / "write_operators.py"))
    lines = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8").splitlines()
    listed = [line.split()[1] for line in lines if line.count("|") > 4][2:]
    assert listed == generator["listed_ops"]()
