"""The manual's examples run, its links lead somewhere, and what is generated is up to date."""

import dataclasses
import importlib.util
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import normal, parse

import decompose
from decompose.cli.main import build_parser, main
from decompose.options import Options
from decompose.targets.files import _FILE_KEYS, _LIMIT_KEYS

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECODER = """(float[1, sequence_length, 4] x, float[1, past_sequence_length, 4] past)
    => (float[1, sequence_length, 4] y, float[1, total, 4] present) {
    present = Concat <axis = 1> (past, x)
    keys = Transpose <perm = [0, 2, 1]> (present)
    scores = MatMul (x, keys)
    shares = Softmax (scores)
    y = MatMul (shares, present) }"""


def read(page):
    return page.read_text(encoding="utf-8")


def commands(code):
    """The arguments of each `decompose` command in a block, and its exit status."""
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("decompose "):
            yield shlex.split(line, comments=True)[1:], int("exit status 1" in line)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """The example detector, its samples, and a stand-in for a language model's export."""
    monkeypatch.chdir(tmp_path)
    onnx.save(runpy.run_path(str(ROOT / "examples" / "detector.py"))["build"](), "detector.onnx")
    np.save("photos.npy", normal(2, 3, 64, 64))
    onnx.save(parse(DECODER), "model.onnx")
    for name, tokens in (("prompt", 5), ("step", 1)):
        np.savez(name, x=normal(1, tokens, 4), past=normal(1, 3, 4))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda p: p.stem)
def test_examples(page, readers_files, capsys):
    """A page's blocks run in order, and a `text` block is what the one before it printed.

    After `<!-- not run -->`, or `<!-- needs MODULE -->` without it, commands are only parsed.
    """
    printed = ""
    for note, language, code in BLOCK.findall(read(page)):
        needed = note.removeprefix("needs ")
        if note.startswith("not run") or (note and importlib.util.find_spec(needed) is None):
            for arguments, _ in commands(code):
                build_parser().parse_args(arguments)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for arguments, status in commands(code):
                assert main(arguments) == status
        elif language == "toml":
            Path("target.toml").write_text(code)
            assert decompose.Target.load("target.toml").ops
        else:
            assert code in printed
        printed = capsys.readouterr().out


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))
    ):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {path for path, _ in links(PAGES[0])}


def test_the_pages_that_the_code_names_exist():
    folders = "benchmarks", "decompose", "examples", "patterns", "targets"
    sources = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", read(path))}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_argument_and_flag_is_in_the_manual():
    arguments = {field.name for field in dataclasses.fields(Options) if field.metadata}
    assert arguments <= set(re.findall(r"`(\w+)=", read(DOCS / "reference.md")))
    parsers = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {flag for own in parsers for action in own._actions for flag in action.option_strings}
    shown = set(re.findall(r"-[\w-]+", " ".join(map(read, DOCS.rglob("*.md")))))
    assert flags - shown <= {"-h", "--help"}


def test_every_key_of_a_target_file_is_in_the_manual():
    shown = set(re.findall(r"\w+", read(DOCS / "targets.md")))
    assert {*_FILE_KEYS, *_LIMIT_KEYS} - shown == set()


def test_the_results_page_is_up_to_date_with_the_figures(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import results

    assert results.page() == read(DOCS / "results.md")


def test_every_error_and_warning_is_explained():
    page = read(DOCS / "check.md")
    kinds = [*vars(decompose.diagnostics).items(), *vars(decompose).items()]
    names = {name for name, kind in kinds if isinstance(kind, type) and issubclass(kind, Exception)}
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == names - {"DecomposeWarning"}


def test_the_operator_page_is_up_to_date_with_the_registry():
    generator = runpy.run_path(str(ROOT / "docs" / "write_operators.py"))
    lines = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8").splitlines()
    listed = [line.split()[1] for line in lines if line.count("|") > 4][2:]
    assert listed == generator["listed_ops"]()
