"""One test for each pattern and each of its operators."""

import dataclasses

import pytest


def each_pair(patterns):
    for pattern in patterns:
        family = pattern.function.__module__.removeprefix("decompose.patterns.")
        for op in pattern.ops:
            one = dataclasses.replace(pattern, ops=(op,))
            yield pytest.param(one, id=f"{family}-{pattern.name}-{op.replace(' ', '')[:40]}")
