"""A target's costs steer the search, and a plan that it rejects makes way for the next."""

import numpy as np
import pytest
from models import CORE, ops_of, parse, run

import decompose
from decompose.planning.registry import Registry
from decompose.targets.files import shipped
from decompose.targets.target import Rules

NEG = "(float[100000] x) => (float[100000] y) { y = Neg (x) }"


def patterns_of(report):
    return [name for group in report.replaced for name in group.patterns]


@pytest.mark.parametrize(
    ("name", "device"), [("tensorrt-8", "gpu"), ("ncnn", "cpu"), ("snpe-htp", "npu")]
)
def test_the_kind_of_device_is_read_from_the_target_file(name, device):
    assert Rules(name).device == device


@pytest.mark.parametrize(("row", "gathers"), [(0, True), (1e6, False)])
def test_the_costs_in_a_target_file_choose_the_plan(row, gathers, tmp_path):
    (path := tmp_path / "t.toml").write_text(
        f'operators = ["Gather", "Slice", "Concat"]\n[costs]\nrow = {row}'
    )
    model = parse(
        """(float[6] x) => (float[10] y) <int64[2] pads = {2, 2}>
        { y = Pad <mode = "reflect"> (x, pads) }"""
    )
    assert ("Gather" in ops_of(decompose.rewrite(model, path))) == gathers


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('device = "nup"', "Did you mean 'npu'"),
        ("costs = {rows = 1}", "Did you mean 'row'"),
        ("costs = {row = -1}", "from 0"),
    ],
)
def test_a_wrong_device_or_cost_is_named(line, message, tmp_path):
    (path := tmp_path / "t.toml").write_text(f'extends = "core"\n{line}')
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.Target.load(path)


def test_a_quantised_plan_that_is_too_coarse_makes_way_for_the_next():
    model = parse(
        """(int8[256] q) => (int8[256] y) <float s = {0.05}, int8 z = {0}>
        { x = DequantizeLinear (q, s, z) r = Sigmoid (x) y = QuantizeLinear (r, s, z) }"""
    )
    target = decompose.Target(
        "npu", [*CORE.ops - {"Sigmoid"}, "QuantizeLinear", "DequantizeLinear"]
    )
    q = np.arange(-128, 128, dtype=np.int8)
    (want,), (got,) = run(model, q=q), run(decompose.rewrite(model, target), q=q)
    assert np.abs(want.astype(int) - got).max() <= 2


def test_the_constants_of_a_plan_that_loses_are_never_built():
    built = []

    def minus_ones(count):
        built.append(count)
        return -np.ones(count)

    def by_product(count):
        @decompose.pattern("Neg")
        def by_table(b, x):
            return x * b.lazy(minus_ones, count, shape=[count], dtype=x.dtype)

        return by_table

    @decompose.pattern("Neg")
    def by_scalar(b, x):
        return x * -1

    decompose.rewrite(parse(NEG), ["Mul"], patterns=[by_product(100000), by_scalar])
    assert built == []
    decompose.rewrite(parse(NEG), ["Mul"], patterns=[by_product(100000)])
    assert built == [100000]


def test_a_lack_of_memory_is_an_error_and_never_picks_another_plan():
    @decompose.pattern("Neg")
    def greedy(b, x):
        return x * np.ones(1 << 58, np.float32)

    with pytest.raises(decompose.DecomposeError, match="memory ran out"):
        decompose.rewrite(parse(NEG), ["Mul"], patterns=[greedy])


@pytest.mark.parametrize(
    ("entry", "nearest"),
    [
        ("mod_of_integrs", "mod_of_integers"),
        ("mod_of_integers for mod on int32", "Mod"),
        ("mod_of_integers for Mod on int32, int46", "int64"),
    ],
)
def test_an_entry_of_avoid_that_names_nothing_gets_the_nearest(entry, nearest, tmp_path):
    (path := tmp_path / "t.toml").write_text(f'extends = "core"\navoid = ["{entry}"]')
    (warning,) = decompose.analyze(parse(NEG), path).warnings
    assert f"Did you mean {nearest!r}?" in warning


def test_an_avoided_expression_that_no_rule_replaces_is_told(tmp_path):
    (path := tmp_path / "t.toml").write_text('extends = "core"\navoid = ["Exp(Abs(x))"]')
    model = parse("(float[2] x) => (float[2] y) { a = Abs (x) y = Exp (a) }")
    (warning,) = decompose.analyze(model, path).warnings
    assert "avoids Exp(Abs(x)), and no rule" in warning


def test_a_pattern_can_be_avoided_for_one_operator(tmp_path):
    model = parse("(int32[2] x, int32[2] d) => (int32[2] y) { y = Mod (x, d) }")
    (path := tmp_path / "t.toml").write_text(
        'extends = "core"\navoid = ["mod_of_integers for Mod"]'
    )
    assert "mod_of_integers" in patterns_of(decompose.analyze(model, CORE))
    assert "mod_of_integers" not in patterns_of(decompose.analyze(model, path))


def test_a_misspelt_name_in_without_gets_the_nearest():
    with pytest.warns(decompose.DecomposeWarning, match="Did you mean 'Relu'"):
        decompose.Target.load("atlas500").without("Rleu")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", shipped())
def test_every_name_in_a_shipped_target_means_something(name):
    assert list(Registry(avoid=Rules(name).facts.avoid).idle_entries()) == []
