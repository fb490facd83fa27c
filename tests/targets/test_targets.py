"""Making targets, and reading them from files as people write them."""

import math

import hypothesis
import pytest
import tomli
from hypothesis import strategies as st
from models import ops_of, parse

import decompose
from decompose import DecomposeError, Target
from decompose.targets import saving
from decompose.targets.files import shipped
from decompose.targets.lists import listed_operators
from decompose.targets.target import Rules

PASTED = {
    "lines": "Conv\nRelu\nAdd\n",
    "commas and case": "conv, RELU,add.",
    "windows": "\ufeffConv\r\nRelu\r\n\r\nAdd",
    "tabs": "Conv\tRelu\tAdd",
    "python list": "['Conv', \"Relu\", 'Add']",
    "title": "Supported ONNX operators (v2.1)\n=====\n\nConv Relu Add",
    "bullets": "# Our NPU\nOperators:\n- `Conv`\n* **Relu**\n3. Add  # slow",
    "one column": "Operator\nConv\nRelu\nAdd",
    "markdown": "| # | Operator | Notes |\n|---|:--|--|\n| 1 | Conv | 2-D, or Pad |\n"
    "| 2 | Relu | |\n| 3 | Add | equal shapes only |",
    "csv with verdicts": 'Our table,,\nOp type,Supported,Notes\nConv,Yes,"a, b"\nErf,No,\n'
    "Relu,yes,\nSin,,\nAdd,Y,\n,,",
    "fenced": "```csv\nsep=;\nOp;Since\nConv;1\nRelu;6\nAdd;7\n```",
    "semicolons": "Since;Name\n1;Conv\n6;Relu\n7;Add",
}
UNCLEAR = {
    "LeakyRelo\nConv": "Did you mean 'LeakyRelu'",
    "Conv Relu Sofmax": "Did you mean 'Softmax'",
    "Operator,CPU,DSP\nConv,yes,no": "'yes' under 'CPU', 'no' under 'DSP'",
    "Operator,NPU\nConv,yes\nPad,partial": "'partial' under 'NPU'",
    "# nothing": "names no operator",
}
BAD_TOML = {
    'extends = "core"\nmax_opste = 11': "Did you mean 'max_opset'",
    'extends = "cor"': "Did you mean 'core'",
    'extends = "target.toml"': "extends itself",
    'format = 2\nextends = "core"': "upgrade decompose",
    'format = "1"\nextends = "core"': "write a plain number",
    'extends = "core"\nmax_rank = "4"': "max_rank takes a value of type int",
    'extends = "core"\n[ops.Resize]\nmod = ["linear"]': "Did you mean 'mode'",
    "operators = [": "target.toml",
}


def load(tmp_path, text, name="target.toml"):
    (tmp_path / name).write_bytes(text.encode())
    return Target.load(tmp_path / name)


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_target_says_where_its_facts_come_from(name):
    facts = Rules(name).facts
    assert facts.source
    assert facts.evidence in ("defined", "documented", "measured")


def test_without_makes_a_copy():
    snpe = Target.load("SNPE")
    assert snpe.ops - snpe.without("leakyrelu", "PRelu").ops == {"LeakyRelu", "PRelu"}
    with pytest.raises(DecomposeError, match="Did you mean 'LeakyRelu'"):
        snpe.without("LeakyRelu6")


@pytest.mark.parametrize("text", PASTED.values(), ids=PASTED)
def test_a_pasted_list(text, tmp_path):
    assert load(tmp_path, text, "ops.txt").ops == {"Conv", "Relu", "Add"}


@pytest.mark.parametrize("text", UNCLEAR)
def test_an_unclear_list_is_an_error(text, tmp_path):
    with pytest.raises(DecomposeError, match=UNCLEAR[text]):
        load(tmp_path, text, "ops.txt")


@pytest.mark.parametrize("text", BAD_TOML)
def test_a_bad_target_file_is_an_error(text, tmp_path):
    with pytest.raises(DecomposeError, match=BAD_TOML[text]):
        load(tmp_path, text)


@hypothesis.settings(derandomize=True, deadline=None, database=None)
@hypothesis.given(st.lists(st.sampled_from([*'|,;\t\n\r"# -\0', "Operator", "Conv", "no", "yes"])))
def test_any_list_gives_operators_or_a_message(pieces):
    try:
        assert set(listed_operators("".join(pieces))) == {"Conv"}
    except DecomposeError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ("", True),
        ("alpha = [0.1]", True),
        ("alpha = [0.2]", False),
        ('types = ["float16"]', False),
        ("min_opset = 19", False),
        ("min_rank = 3", False),
    ],
)
def test_limits_decide_whether_a_node_stays(limit, kept, tmp_path):
    text = f'max_opset = 18\noperators = ["Mul", "Max"]\n[ops.LeakyRelu]\n{limit}'
    model = parse("(float[2,3] x) => (float[2,3] y) { y = LeakyRelu <alpha = 0.1> (x) }")
    result = decompose.rewrite(model, load(tmp_path, text))
    assert ops_of(result) == ({"LeakyRelu"} if kept else {"Mul", "Max"})


def test_the_opset_rises_where_a_node_may_then_stay(tmp_path):
    target = load(tmp_path, 'operators = ["Mul", "Max"]\n[ops.LeakyRelu]\nmin_opset = 19')
    model = parse("(float[2,3] x) => (float[2,3] y) { y = LeakyRelu <alpha = 0.1> (x) }")
    result = decompose.rewrite(model, target)
    assert (ops_of(result), result.opset_import[0].version) == ({"LeakyRelu"}, 19)


def test_what_is_written_as_toml_reads_back():
    odd = 'a "b" \\ \x7f\u2028\n\U0001f600 \u652f'
    table = {"source": odd, "flag": True, "ends": [-math.inf, 1e-9, 3], "none": []}
    table["costs"] = {"node": 0.5, "my::Op": {odd: [[1], [2]]}}
    text = saving.as_toml(table | {"avoid": [saving.Noted(odd, odd * 30)]})
    assert tomli.loads(text) == table | {"avoid": [odd]}
