"""A refusal that a limit causes names it, and the figure that it advises is enough."""

import re

import pytest
from models import CORE, parse

import decompose


def loops(counts, x="x", level=0):
    if level == len(counts):
        return f"y{level} = Softsign ({x})"
    inner = loops(counts, f"x{level}", level + 1)
    return f"""n{level} = Constant <value = int64 {{{counts[level]}}}> ()
        y{level} = Loop (n{level}, , {x})
        <body = b (int64 i{level}, bool c{level}, float[4] x{level})
        => (bool d{level}, float[4] y{level + 1}) {{ d{level} = Identity (c{level}) {inner} }}>"""


NMS = """(float[1,400,4] b, float[1,3,400] s) => (int64[?,3] y)
    <int64[1] most = {150}, float[1] iou = {0.5}> { y = NonMaxSuppression (b, s, most, iou) }"""
LSTM = """(float[%d,2,3] x, float[1,8,3] w, float[1,8,2] r, float[1,6] p, int32[2] n)
    => (float[?,1,2,2] y) { y = LSTM <hidden_size = 2, clip = 3.0> (x, w, r, , n, , , p) }"""
LIST = """(float[4] x) => (float[?] y) <int64 n = {300}> { e = SequenceEmpty <dtype = 1> ()
    s = Loop (n, , e) <body = b (int64 i, bool c, seq(float[4]) a) => (bool d, seq(float[4]) o) {
    d = Identity (c) t = Neg (x) o = SequenceInsert (a, t) }>
    y = ConcatFromSequence <axis = 0> (s) }"""
WEAK = CORE.without("Sigmoid", "Tanh", "Clip", "Where")
TOO_LARGE = {
    "nms": (NMS, "snpe", {"max_detections": 150, "max_nodes": 100}),
    "rows of nms": (NMS, "snpe", {"max_detections": 5, "max_nodes": 10}),
    "short lstm": (LSTM % 20, WEAK, {"max_nodes": 100}),
    "long lstm": (LSTM % 200, WEAK, {"max_nodes": 100}),
    "nested loops": (
        f"(float[4] x) => (float[4] y0) {{ {loops([40, 40])} }}",
        "core",
        {"max_nodes": 100},
    ),
    "list": (LIST, "core", {"max_nodes": 100}),
    "two sizes": (
        """(float[9,1,2] x, float[70,1,2] z, float[1,3,2] w, float[1,3,3] r)
        => (float[?,1,1,3] a, float[?,1,1,3] b) {
        a = RNN <hidden_size = 3> (x, w, r) b = RNN <hidden_size = 3> (z, w, r) }""",
        "core",
        {"max_nodes": 10},
    ),
    "bytes": (
        """(float[1,4,16,16] x, float[1,40,40,2] g) => (float[1,4,40,40] y) {
        y = GridSample (x, g) }""",
        "core",
        {"max_bytes": 100, "max_nodes": 5},
    ),
}


@pytest.mark.parametrize(("graph", "target", "options"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_the_advised_limits_work_the_first_time(graph, target, options):
    blockers = decompose.analyze(model := parse(graph), target, **options).blockers
    assert blockers and all("limit" in blocker.reason for blocker in blockers)
    advised = {name: int(n) for name, n in re.findall(r"(max_\w+)=(\d+)", blockers[0].remedy)}
    assert decompose.analyze(model, target, **options | advised).fits


def test_loops_past_the_limit_are_not_unrolled_to_find_that_out(monkeypatch):
    inlined, inline = [], decompose.authoring.Builder.inline
    monkeypatch.setattr(
        decompose.authoring.Builder, "inline", lambda *given: inlined.append(1) or inline(*given)
    )
    model = parse(f"(float[4] x) => (float[4] y0) {{ {loops([300, 300])} }}")
    assert "over the limit of 50,000" in decompose.analyze(model, "core").blockers[0].reason
    assert len(inlined) < 300 * 10


def test_a_long_chain_of_branches_fits():
    def chain(level):
        if level == 14:
            return f"y{level} = Softsign (x)"
        return f"""y{level} = If (c) <then_branch = t () => (float[4] y{level + 1}) {{
            {chain(level + 1)} }}, else_branch = e () => (float[4] e) {{ e = Neg (x) }}>"""

    assert decompose.analyze(
        parse(f"(float[4] x, bool c) => (float[4] y0) {{ {chain(0)} }}"), "core"
    ).fits


def test_patterns_that_nest_too_deep_are_said_to():
    def link(level):
        return decompose.pattern(f"my::Op{level}")(
            lambda b, x: b.emit(f"my::Op{level + 1}", x) if level < 12 else -x
        )

    model = parse("(float[2] x) => (float[2] y) { y = my.Op0 (x) }", my=1)
    report = decompose.analyze(model, "core", patterns=map(link, range(13)))
    assert "nest over 10 deep, the limit" in report.blockers[0].reason
