"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.support.forest import TESTS, Forest
from decompose.patterns.support.ml_scores import (
    POST_TRANSFORMS,
    as_rows,
    best_labels,
    labels_at,
    transformed,
    transformed_alone,
)

Model = dict[str, Any]
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order coded
_MEMBER = len(TESTS)


def _aggregate(
    b: Builder, leaves: Tensor, shape: tuple[int, int], votes: Sequence[Any], how: str, dtype: Any
) -> Tensor:
    """[rows, targets]. `votes` is the node, the target and the weight of every vote."""
    b.reserve(nbytes=shape[0] * shape[1] * np.dtype(dtype).itemsize)
    nodes, targets, weights = votes
    combine, neutral = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(
        how, (np.add, 0.0)
    )
    table = np.full(shape, neutral)
    combine.at(table, (np.array(nodes, int), np.array(targets, int)), weights)
    cast = b.constant(table, dtype).take(leaves)  # [rows, trees, targets]
    if not neutral:
        return cast.sum(1) if how == "SUM" else cast.mean(1)
    extreme = cast.min(1) if how == "MIN" else cast.max(1)
    return b.Where(abs(extreme) < np.inf, extreme, 0)


@pattern("ai.onnx.ml::TreeEnsemble", wide=True)
def tree_ensemble_by_levels(b: Builder, x: Tensor, **model: Any) -> Tensor:
    """Walk all trees one level at a time with table look-ups, then combine the leaves"""
    forest, inner = Forest(), len(model["nodes_featureids"])
    for _ in range(inner + len(model["leaf_targetids"])):
        forest.add_leaf()
    members = np.array(model.get("membership_values", ()), float)
    sets = (part[~np.isnan(part)] for part in np.split(members, np.flatnonzero(np.isnan(members))))
    tracks = model.get("nodes_missing_value_tracks_true") or [0] * inner
    for node, (feature, mode) in enumerate(zip(model["nodes_featureids"], model["nodes_modes"])):
        hit, miss = (
            model[f"nodes_{way}nodeids"][node] + inner * model[f"nodes_{way}leafs"][node]
            for way in ("true", "false")
        )
        if mode == _MEMBER:  # a chain of tests for equality
            test, (threshold, *others) = "BRANCH_EQ", next(sets)
            for member in others:
                forest.branch(link := forest.add_leaf(), feature, test, member, (hit, miss), 0)
                miss = link
        else:
            test, threshold = list(TESTS)[mode], model["nodes_splits"][node]
        forest.branch(node, feature, test, threshold, (hit, miss), tracks[node])
    leaves = forest.leaves(b, as_rows(b, x), model["tree_roots"])
    targets = model["leaf_targetids"]
    votes = (inner + np.arange(len(targets)), targets, model["leaf_weights"])
    shape, how = (len(forest.features), model["n_targets"]), model["aggregate_function"]
    scores = _aggregate(b, leaves, shape, votes, _AGGREGATES[how], x.dtype)
    post_transform = POST_TRANSFORMS[model["post_transform"]]
    b.require(
        post_transform not in ("SOFTMAX", "LOGISTIC"),
        "onnxruntime and the standard swap the codes of SOFTMAX and LOGISTIC",
    )
    b.require(
        x.dtype != np.float64 or post_transform == "NONE",
        "runtimes disagree on the precision of a post_transform in float64",
    )
    return transformed_alone(b, scores, post_transform)


def _numbers(model: Model, name: str) -> np.ndarray:
    return np.array(model.get(f"{name}_as_tensor", model.get(name, ())), float)


def _listed_scores(b: Builder, x: Tensor, model: Model, kind: str, count: int, how: str) -> Tensor:
    """The older operators list their nodes by tree and number; `kind` names their votes."""
    trees = model["nodes_treeids"]
    forest = Forest()
    place = {key: forest.add_leaf() for key in zip(trees, model["nodes_nodeids"])}
    b.require(len(place) == len(trees), "its nodes must have distinct numbers")
    thresholds = _numbers(model, "nodes_values")
    tracks = model.get("nodes_missing_value_tracks_true") or [0] * len(trees)
    roots: dict[int, int] = {}
    for node, (tree, test) in enumerate(zip(trees, model["nodes_modes"])):
        roots.setdefault(tree, node)
        if test != "LEAF":
            b.require(test in TESTS, f"its test {test!r} is not standard")
            ways = [place[tree, model[f"nodes_{way}nodeids"][node]] for way in ("true", "false")]
            feature = model["nodes_featureids"][node]
            forest.branch(node, feature, test, thresholds[node], ways, tracks[node])
    rows = as_rows(b, x if x.dtype == np.float64 else x.cast(np.float32))
    voters = [place[key] for key in zip(model[f"{kind}_treeids"], model[f"{kind}_nodeids"])]
    votes = (voters, model[f"{kind}_ids"], _numbers(model, f"{kind}_weights"))
    leaves = forest.leaves(b, rows, list(roots.values()))
    return _aggregate(b, leaves, (len(trees), count), votes, how, rows.dtype)


@pattern("ai.onnx.ml::TreeEnsembleRegressor")
def tree_regressor_by_levels(b: Builder, x: Tensor, **model: Any) -> Tensor:
    """Walk all trees one level at a time with table look-ups, then combine the leaves"""
    targets, base = model["n_targets"], _numbers(model, "base_values")
    b.require(
        targets == 1 or not base.any() or len(_always_voted(model, "target")) == targets,
        "runtimes disagree on the base value of a target that gets no vote",
    )
    scores = _listed_scores(b, x, model, "target", targets, model["aggregate_function"])
    scores = scores + base if len(base) else scores
    return transformed_alone(b, scores.cast(np.float32), model["post_transform"])


@pattern("ai.onnx.ml::TreeEnsembleClassifier")
def tree_classifier_by_levels(b: Builder, x: Tensor, **model: Any) -> list[Tensor]:
    """Walk all trees one level at a time with table look-ups; the best sum gives the label"""
    labels, base = model.get("classlabels_int64s", ()), _numbers(model, "base_values")
    b.require(len(labels) > 1, "its class labels must be two integers or more")
    if len(labels) == 2:
        return _two_classes(b, x, model)
    scores = _listed_scores(b, x, model, "class", len(labels), "SUM")
    scores = scores + base if len(base) else scores
    # onnxruntime passes over a class without a vote, which matters only if it could have won.
    positive = (_numbers(model, "class_weights") > 0).all()
    b.require(
        len(base) or positive or len(_always_voted(model, "class")) == len(labels),
        "runtimes disagree on the label when a class gets no vote",
    )
    probabilities = transformed(b, scores.cast(np.float32), model["post_transform"])
    return [best_labels(b, labels, scores), probabilities]


def _always_voted(model: Model, kind: str) -> set[int]:
    """The targets or classes that every leaf of some tree votes for."""
    voted: dict[tuple[int, int], set[int]] = {}
    for tree, node, target in zip(*(model[f"{kind}_{k}"] for k in ("treeids", "nodeids", "ids"))):
        voted.setdefault((tree, node), set()).add(target)
    certain: dict[int, set[int]] = {}
    for tree, node, mode in zip(*(model[f"nodes_{k}"] for k in ("treeids", "nodeids", "modes"))):
        if mode == "LEAF":
            own = voted.get((tree, node), set())
            certain[tree] = certain.get(tree, own) & own
    return set().union(*certain.values())


def _two_classes(b: Builder, x: Tensor, model: Model) -> list[Tensor]:
    """Exporters give one score: a probability if no weight is negative, and else a margin."""
    base, post_transform = _numbers(model, "base_values"), model["post_transform"]
    b.require(
        set(model["class_ids"]) == {0} and len(base) < 2 and post_transform in ("NONE", "LOGISTIC"),
        "runtimes agree on two classes only for one score, taken as it is or by LOGISTIC",
    )
    score = _listed_scores(b, x, model, "class", 1, "SUM")
    score = score + base if len(base) else score
    is_probability = (_numbers(model, "class_weights") >= 0).all()
    second = (score[:, 0] > (0.5 if is_probability else 0)).cast(np.int32)
    score = score.cast(np.float32)
    if is_probability:
        b.require(post_transform == "NONE", "runtimes disagree on LOGISTIC of a probability")
    both = b.concat([1 - score if is_probability else -score, score], 1)
    return [labels_at(b, model["classlabels_int64s"], second), transformed(b, both, post_transform)]
