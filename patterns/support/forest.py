"""Decision trees as tables, walked one level at a time for all rows and trees at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor

# Whether the test holds when the feature is (NaN, below, equal to, above) the threshold.
TESTS = {
    "BRANCH_LEQ": (False, True, True, False),
    "BRANCH_LT": (False, True, False, False),
    "BRANCH_GTE": (False, False, True, True),
    "BRANCH_GT": (False, False, False, True),
    "BRANCH_EQ": (False, False, True, False),
    "BRANCH_NEQ": (True, True, False, True),
}
_OUTCOMES = 4
_NODES_PER_LEVEL = 16


@dataclasses.dataclass
class Forest:
    """A leaf is a node that leads to itself."""

    features: list[int] = dataclasses.field(default_factory=list)
    thresholds: list[float] = dataclasses.field(default_factory=list)
    successors: list[list[int]] = dataclasses.field(default_factory=list)  # one for each outcome

    def add_leaf(self) -> int:
        self.features.append(0)
        self.thresholds.append(0)
        self.successors.append([len(self.successors)] * _OUTCOMES)
        return len(self.successors) - 1

    def branch(
        self, node: int, feature: int, test: str, threshold: float, ways: Sequence[int], nan: int
    ) -> None:
        """Make `node` go the first of two ways if its test holds, or with `nan` on a NaN."""
        holds = (TESTS[test][0] or nan, *TESTS[test][1:])
        self.features[node], self.thresholds[node] = feature, threshold
        self.successors[node] = [ways[not outcome] for outcome in holds]

    def leaves(self, b: Builder, rows: Tensor, roots: Sequence[int]) -> Tensor:
        """[rows, trees]: where each row ends in each tree."""
        successors = np.array(self.successors, np.int32)
        depth = _depth(b, successors, roots)
        b.reserve(nodes=depth * _NODES_PER_LEVEL)
        features = b.constant(self.features, np.int32)
        thresholds = b.constant(self.thresholds, rows.dtype)
        node = b.constant([roots], np.int32)
        for level in range(max(depth, 1)):
            if level:
                value = b.GatherElements(rows, features.take(node), axis=1)
            else:
                value = rows.take(features.take(node)[0], 1)
            threshold = thresholds.take(node)
            # Below 1, equal 2, above 3; no comparison holds for a NaN.
            outcome = (value <= threshold).cast(np.int32) * 2 - (value < threshold).cast(np.int32)
            outcome = outcome + (value > threshold).cast(np.int32) * 3
            node = b.constant(successors.ravel()).take(node * _OUTCOMES + outcome)
        return node


def _depth(b: Builder, successors: np.ndarray, roots: Sequence[int]) -> int:
    level, depth = np.array(roots), 0
    while len(level := level[(successors[level] != level[:, None]).any(1)]):
        level, depth = np.unique(successors[level]), depth + 1
        b.require(depth <= len(successors), "its trees must not hold cycles")
    return depth
