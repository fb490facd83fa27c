"""Every built-in pattern against the operator that it replaces."""

import collections

import pytest

from decompose.planning.registry import builtin_patterns
from decompose.testing import check_pattern


def family_and_name(pattern):
    return f"{pattern.function.__module__.rpartition('.')[2]}-{pattern.name}"


@pytest.mark.parametrize("pattern", builtin_patterns(), ids=family_and_name)
def test_pattern_computes_its_operator(pattern, drawing):
    check_pattern(pattern, **drawing)


def test_names_are_unique():
    counts = collections.Counter(pattern.name for pattern in builtin_patterns())
    assert [name for name, count in counts.items() if count > 1] == []
