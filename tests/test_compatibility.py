"""What the released manual shows keeps working, and so do the files that users stored."""

import inspect
import json
from pathlib import Path

import pytest
from models import ops_of, parse

import decompose
import decompose.authoring
import decompose.testing
from decompose.cli.main import build_parser
from decompose.ir.value import Value
from decompose.planning.registry import Registry
from decompose.targets.migration import migrated

RELEASED = Path(__file__).parent / "released"
MODEL = """(float[n,2] x) => (float[n,2] y) { a = LeakyRelu <alpha = 0.5> (x) y = Elu (a) }"""
AUTHORS = {  # what patterns are written with, and the members that only the engine uses
    decompose.authoring.Builder: {"__init__", "adopt", "finish"},
    decompose.authoring.Tensor: {"__init__", *dir(Value)}
    - {"axis", "dims", "dtype", "is_constant", "is_static", "rank", "shape", "size", "value"},
    decompose.authoring.Draw: {"__init__"},
}


def described(name, item):
    """One line for each name, and for each parameter with its position and default."""
    yield name
    if inspect.isfunction(item):
        for position, parameter in enumerate(inspect.signature(item).parameters.values()):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}({parameter.name}{default}) {place}"
    elif item in (decompose.Target, decompose.Chain, decompose.Report):
        for member, value in inspect.getmembers(item):
            if not member.startswith("_") or (member == "__init__" and item is decompose.Target):
                yield from described(f"{name}.{member}", getattr(value, "__func__", value))


def surface():
    for module in (decompose, decompose.testing):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    yield from described("decompose.authoring.equation", decompose.authoring.equation)
    for name in decompose.authoring.__all__:
        yield f"decompose.authoring.{name}"
    for kind, internal in AUTHORS.items():
        for member, value in inspect.getmembers(kind):
            symbolic = member.startswith("__") and member in vars(kind) and callable(value)
            if member not in internal and (symbolic or not member.startswith("_")):
                yield from described(f"{kind.__name__}.{member}", value)
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            yield from (f"{command} {flag}" for flag in action.option_strings or [action.dest])


def keys(item, prefix=""):
    if isinstance(item, list):
        return {key for entry in item for key in keys(entry, prefix)}
    if not isinstance(item, dict):
        return set()
    return {prefix + k for k in item}.union(*(keys(v, f"{prefix}{k}.") for k, v in item.items()))


def test_every_released_name_parameter_and_flag_is_still_there():
    released = (RELEASED / "surface.txt").read_text().splitlines()
    assert sorted(set(released) - set(surface())) == []


@pytest.mark.parametrize(
    ("file", "ops"), [("target-1.toml", {"LeakyRelu", "Elu"}), ("list.txt", {"Mul", "Max", "Elu"})]
)
def test_a_stored_target_means_what_it_meant(file, ops):
    result = decompose.rewrite(parse(MODEL), RELEASED / file, shapes={"x": (1, 2)})
    assert ops_of(result) == ops


def test_a_stored_probe_means_what_it_meant():
    result = decompose.rewrite(
        parse(MODEL), RELEASED / "target-1-probed.toml", shapes={"x": (1, 2)}
    )
    assert ops_of(result) & {"LeakyRelu", "Elu"} == {"LeakyRelu"}


def test_an_avoided_pattern_stays_avoided_after_it_is_split(tmp_path):
    model = parse(
        '(uint8[2] x, uint8[2] n) => (uint8[2] y) { y = BitShift <direction = "LEFT"> (x, n) }'
    )
    (tmp_path / "t.toml").write_text('extends = "core"\navoid = ["bit_shift_by_powers"]')
    assert decompose.analyze(model, "core").fits
    assert not decompose.analyze(model, tmp_path / "t.toml").fits


def test_a_report_still_has_every_key_of_format_1(tmp_path):
    stored = json.loads((RELEASED / "report-1.json").read_text())
    decompose.rewrite(parse(MODEL), RELEASED / "list.txt", report=tmp_path / "report.json")
    fresh = json.loads((tmp_path / "report.json").read_text())
    assert fresh["format"] == stored["format"]
    assert {key for key in keys(stored) - keys(fresh) if ".blocked." not in key} == set()


def test_every_released_pattern_name_can_still_be_avoided():
    names = (RELEASED / "patterns.txt").read_text().split()
    assert list(Registry(avoid=list(migrated(names))).idle_entries()) == []


@pytest.mark.parametrize(
    ("entry", "fused"),
    [
        ("swish_from_parts", False),
        ("swish_from_parts for Mul(x, Sigmoid(x)) on float32", False),
        ("gelu_from_parts", True),
    ],
)
def test_an_avoided_fusion_bans_no_other(entry, fused, tmp_path):
    model = parse("(float[99] x) => (float[99] y) { s = Sigmoid (x) y = Mul (x, s) }", 24)
    (path := tmp_path / "t.toml").write_text(f'operators = ["Mul", "Swish"]\navoid = ["{entry}"]')
    report = decompose.analyze(model, path)
    assert (report.fits, report.warnings) == (fused, ())
