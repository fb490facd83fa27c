"""Test cases for the tree ensembles."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, cases
from decompose.patterns.support.forest import TESTS
from decompose.patterns.support.ml_scores import POST_TRANSFORMS

_FEATURES = 3
_LEVELS = (-1.0, 0.0, 0.5, 1.0)  # features and thresholds share them, so that they often tie


def _rows(d: Draw) -> np.ndarray:
    values = d.random.choice([*_LEVELS, np.nan], (d.integer(1, 6), _FEATURES))
    return values.astype(d.choice("float32", "float64"))


def _append(model: dict[str, Any], prefix: str, **entries: Any) -> None:
    for name, entry in entries.items():
        model[f"{prefix}_{name}"].append(entry)


@cases("ai.onnx.ml::TreeEnsemble")
def tree_ensemble_cases(d: Draw) -> Case:
    x, targets = _rows(d), d.integer(1, 3)
    model: dict[str, Any] = collections.defaultdict(list)

    def grow(depth: int) -> int:
        if not depth:
            _append(model, "leaf", targetids=d.integer(0, targets - 1), weights=d.random.normal())
            return len(model["leaf_weights"]) - 1
        node, mode = len(model["nodes_modes"]), d.integer(0, len(TESTS))
        _append(model, "nodes", modes=mode, splits=d.choice(*_LEVELS), truenodeids=0, trueleafs=0)
        _append(model, "nodes", featureids=d.integer(0, _FEATURES - 1), falseleafs=0)
        _append(model, "nodes", missing_value_tracks_true=d.flag(), falsenodeids=0)
        if mode == len(TESTS):
            model["membership_values"] += [*_LEVELS[d.integer(1, 3) :], np.nan]
        for way in ("true", "false"):
            below = d.integer(0, depth - 1)
            model[f"nodes_{way}leafs"][node] = int(not below)
            model[f"nodes_{way}nodeids"][node] = grow(below)
        return node

    roots = [grow(3) for _ in range(d.integer(1, 3))]
    for name in {"nodes_splits", "leaf_weights", "membership_values"} & set(model):
        model[name] = np.array(model[name], x.dtype)
    model["nodes_modes"] = np.array(model["nodes_modes"], np.uint8)
    return d.case(
        x,
        tree_roots=roots,
        n_targets=targets,
        aggregate_function=d.integer(0, 3),
        post_transform=d.choice(0, 0, 3, 4),
        **model,
    )


@cases("ai.onnx.ml::TreeEnsembleRegressor", "ai.onnx.ml::TreeEnsembleClassifier")
def listed_tree_cases(d: Draw) -> Case:
    kind = "target" if d.op.endswith("Regressor") else "class"
    scores, lowest = d.choice(1, 3), d.choice(0.01, -0.5)
    model: dict[str, Any] = collections.defaultdict(list)
    for tree in range(d.integer(1, 3)):
        inner = d.integer(0, 4)  # a heap: the children of n are 2n + 1 and 2n + 2
        for node in range(2 * inner + 1):
            first, second = (2 * node + 1, 2 * node + 2) if node < inner else (0, 0)
            _append(model, "nodes", treeids=tree, nodeids=node, values=d.choice(*_LEVELS))
            _append(model, "nodes", modes=d.choice(*TESTS) if first else "LEAF", truenodeids=first)
            _append(model, "nodes", featureids=d.integer(0, _FEATURES - 1), falsenodeids=second)
            _append(model, "nodes", missing_value_tracks_true=d.flag())
            for target in () if first else range(d.integer(0, scores - 1), scores):
                weight = d.random.uniform(lowest, 0.6)
                _append(model, kind, treeids=tree, nodeids=node, ids=target, weights=weight)
    model["base_values"] = d.choice(None, d.array([scores]).tolist())
    model["post_transform"] = d.choice("NONE", *POST_TRANSFORMS)
    if kind == "class":
        return d.case(_rows(d), outputs=2, classlabels_int64s=[7, 3, 5][: max(scores, 2)], **model)
    how = d.choice("SUM", "AVERAGE", "MIN", "MAX")
    return d.case(_rows(d), n_targets=scores, aggregate_function=how, **model)
