"""If and Loop may run what their conditions skipped only where that cannot be noticed."""

import numpy as np
import pytest
from models import assert_same, ops_of, parse

import decompose

FLOATS = np.array([1, -2, 0], np.float32)


def branching(then, other="Neg (x)", size=3, kind="float"):
    return parse(
        f"""(bool c, {kind}[{size}] x, int64[3] i) => ({kind}[?] y) {{
            y = If (c) <
                then_branch = a () => ({kind}[?] p) {{ p = {then} }},
                else_branch = b () => ({kind}[?] q) {{ q = {other} }}>
        }}"""
    )


@pytest.mark.parametrize("size", [3, "N"])
def test_nan_in_the_branch_not_taken_stays_there(size):
    model = branching("Log (x)", size=size)
    rewritten = decompose.rewrite(model, "core", verify=False)
    assert "If" not in ops_of(rewritten)
    assert_same(model, rewritten, c=np.array(False), x=FLOATS, i=np.arange(3))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (branching("Gather (x, i)"), "Gather in a branch could fail"),
        (branching("Div (i, x)", kind="int64"), "Div in a branch could fail"),
        (branching("Add (x, i)", size="N", kind="int64"), "Add in a branch could fail"),
        (branching("Concat <axis = 0> (x, x)"), "must give the same shapes"),
    ],
)
def test_a_condition_that_guards_something_is_kept(model, reason):
    with pytest.raises(decompose.UnsupportedError, match=reason):
        decompose.rewrite(model, "core")


def chase(limit):
    """Follows links until a negative one, which lies outside the table."""
    return parse(
        f"""(int64[4] links, int64 start, int64 n) => (int64 end, int64[?] path)
        <int64 five = {{5}}, int64 zero = {{0}}, bool yes = {{1}}, uint8 small = {{0}}> {{
            end, path = Loop ({limit}, yes, start) <body = b (int64 i, bool go, int64 at)
                => (bool again, int64 next, int64 seen) {{
                next = Gather (links, at)
                again = GreaterOrEqual (next, zero)
                seen = Identity (at)
            }}>
        }}"""
    )


@pytest.mark.parametrize("links", [[2, -99, 1, 0], [-99, 0, 0, 0], [1, 0, 0, 0]])
def test_spare_iterations_do_not_index_out_of_range(links):
    model = chase("five")
    rewritten = decompose.rewrite(model, "core", verify=False)
    assert "Loop" not in ops_of(rewritten)
    assert_same(model, rewritten, links=np.array(links), start=np.array(0), n=np.array(0))


@pytest.mark.parametrize(
    ("limit", "target", "reason"),
    [('""', "core", "known bound"), ("n", "core", "known bound"), ("five", "snpe", "on the data")],
)
def test_a_loop_without_a_fixed_form_is_refused(limit, target, reason):
    with pytest.raises(decompose.UnsupportedError, match=reason):
        decompose.rewrite(chase(limit), target)


def counting(setup, limit, again):
    return parse(
        f"""(float[3] x, int64 n) => (float[3] y) <int64 three = {{3}}, bool yes = {{1}}> {{
            {setup}
            y = Loop ({limit}, yes, x) <body = b (int64 i, bool go, float[3] v)
                => (bool again, float[3] next) {{
                next = Add (v, x)
                again = {again}
            }}>
        }}"""
    )


@pytest.mark.parametrize(
    "model",
    [counting("m = Min (n, three)", "m", "Identity (go)"), counting("", '""', "Less (i, three)")],
)
def test_a_bound_is_found_in_the_count_or_in_the_condition(model):
    rewritten = decompose.rewrite(model, "core", verify=False)
    assert "Loop" not in ops_of(rewritten)
    for n in (0, 2, 50):
        assert_same(model, rewritten, x=FLOATS, n=np.array(n))


def test_a_huge_trip_count_is_refused_before_it_is_unrolled():
    model = counting("m = Constant <value = int64 {1000000}> ()", "m", "Identity (go)")
    with pytest.raises(decompose.UnsupportedError, match="000,000 nodes"):
        decompose.rewrite(model, "core")
