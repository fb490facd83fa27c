"""Every built-in pattern against each operator that it replaces."""

import collections
import dataclasses

import pytest

from decompose.planning.registry import builtin_patterns
from decompose.testing import check_pattern


def each_pair(patterns):
    for pattern in patterns:
        family = pattern.function.__module__.rpartition(".")[2]
        for op in pattern.ops:
            one = dataclasses.replace(pattern, ops=(op,))
            yield pytest.param(one, id=f"{family}-{pattern.name}-{op.replace(' ', '')[:40]}")


@pytest.mark.parametrize("pattern", list(each_pair(builtin_patterns())))
def test_pattern_computes_its_operator(pattern, drawing):
    check_pattern(pattern, **drawing)


def test_names_are_unique():
    counts = collections.Counter(pattern.name for pattern in builtin_patterns())
    assert [name for name, count in counts.items() if count > 1] == []
