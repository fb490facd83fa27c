"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.ml_scores import (
    POST_TRANSFORMS,
    as_rows,
    best_labels,
    transformed,
    transformed_alone,
)

Floats = Sequence[float]
_UNDEFINED = ("offset", "mask", "huge", "inf", "nan")  # a label flips with the rounding of a sum


def _linear(b: Builder, x: Tensor, coefficients: Floats, intercepts: Floats, count: int) -> Tensor:
    scores = as_rows(b, x).cast(np.float32) @ np.reshape(coefficients, (count, -1)).T
    return scores + np.array(intercepts) if len(intercepts) == count else scores


@pattern("ai.onnx.ml::LinearRegressor")
def linear_regressor_by_product(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int,
    post_transform: str,
) -> Tensor:
    """transform(x @ coefficients + intercepts)"""
    return transformed_alone(b, _linear(b, x, coefficients, intercepts, targets), post_transform)


@pattern("ai.onnx.ml::LinearClassifier")
def linear_classifier_by_product(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Sequence[int] = (),
    multi_class: int,
    post_transform: str,
) -> list[Tensor]:
    """The label of the best of x @ coefficients + intercepts, and the transformed scores"""
    b.require(len(intercepts) > 1, "it must have an intercept for each of two classes or more")
    scores = _linear(b, x, coefficients, intercepts, len(intercepts))
    return [best_labels(b, classlabels_ints, scores), transformed(b, scores, post_transform)]


@cases("ai.onnx.ml::LinearRegressor", "ai.onnx.ml::LinearClassifier", undefined=_UNDEFINED)
def linear_model_cases(d: Draw) -> Case:
    x, count = d.array(d.shape(2, 2)), d.integer(1, 4)
    model: dict[str, Any] = {
        "coefficients": d.array([count * x.shape[1]]).tolist(),
        "intercepts": d.array([count]).tolist(),
        "post_transform": d.choice(*POST_TRANSFORMS),
    }
    if d.op.endswith("Regressor"):
        return d.case(x, targets=count, **model)
    return d.case(x, outputs=2, classlabels_ints=[7, 3, 5, 1][: max(count, 2)], **model)


def _kernel(
    b: Builder, x: Tensor, vectors: Floats, count: int, kind: str, parameters: Floats
) -> Tensor:
    """[rows, count]: the likeness of each row to each support vector."""
    gamma, shift, degree = parameters or (0, 0, 0)
    rows, support = as_rows(b, x).cast(np.float32), np.reshape(vectors, (count, -1))
    if kind == "RBF":  # from differences: the expanded square cancels for large features
        gaps = rows.unsqueeze(1) - support
        return b.Exp((gaps * gaps).sum(2) * -gamma)
    products = rows @ support.T
    if kind == "LINEAR":
        return products
    shifted = products * gamma + shift
    return b.Pow(shifted, degree) if kind == "POLY" else b.Tanh(shifted)


@pattern("ai.onnx.ml::SVMRegressor")
def svm_regressor_by_kernel(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int,
    kernel_type: str,
    kernel_params: Floats = (),
    one_class: int,
    post_transform: str,
) -> Tensor:
    """kernel(x, support_vectors) @ coefficients + rho, or its sign for one class"""
    b.require(post_transform == "NONE", "runtimes disagree on its post_transform")
    if n_supports:
        x = _kernel(b, x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = _linear(b, x, coefficients, rho[:1], 1)
    return (scores > 0).cast(np.float32) * 2 - 1 if one_class else scores


@pattern("ai.onnx.ml::SVMClassifier")
def svm_classifier_by_votes(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
    classlabels_ints: Sequence[int] = (),
    kernel_type: str,
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str,
) -> list[Tensor | None]:
    """One score for each pair of classes; the class that wins the most pairs is the label"""
    classes, total = len(vectors_per_class), sum(vectors_per_class)
    b.require(classes > 1 and total > 0, "it must have support vectors")
    pairs = list(itertools.combinations(range(classes), 2))
    owner = np.repeat(np.arange(classes), vectors_per_class)
    duals = np.reshape(coefficients, (classes - 1, total))
    weights = [duals[j - 1] * (owner == i) + duals[i] * (owner == j) for i, j in pairs]
    likeness = _kernel(b, x, support_vectors, total, kernel_type, kernel_params)
    scores = likeness @ np.transpose(weights) + np.array(rho)
    first, second = np.eye(classes)[np.transpose(pairs)]  # each [pairs, classes]
    votes = (scores > 0).cast(np.float32) @ (first - second) + second.sum(0)
    labels = best_labels(b, classlabels_ints, votes)
    if not any(b.wanted[1:]):
        return [labels, None]
    b.require(not prob_a and not prob_b, "its probabilities come from an open-ended iteration")
    if classes == 2:
        b.require(post_transform in ("NONE", "LOGISTIC"), "runtimes disagree on its post_transform")
        scores = b.concat([-scores, scores], 1)
    return [labels, transformed(b, scores, post_transform)]


@cases("ai.onnx.ml::SVMRegressor", "ai.onnx.ml::SVMClassifier", undefined=_UNDEFINED)
def svm_cases(d: Draw) -> Case:
    x, per_class = d.array(d.shape(2, 2)), d.shape(2, 4, high=2)
    total, classes = sum(per_class), len(per_class)
    model: dict[str, Any] = {
        "support_vectors": d.array([total * x.shape[1]]).tolist(),
        "kernel_type": d.choice("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.5, d.choice(2.0, 3.0)],
    }
    if d.op.endswith("Regressor"):
        duals = d.array([total]).tolist()
        return d.case(
            x, coefficients=duals, rho=[0.2], n_supports=total, one_class=d.flag(), **model
        )
    return d.case(
        x,
        outputs=2,
        coefficients=d.array([total * (classes - 1)]).tolist(),
        rho=d.array([classes * (classes - 1) // 2]).tolist(),
        vectors_per_class=per_class,
        classlabels_ints=[7, 3, 5, 1][:classes],
        post_transform=d.choice(*POST_TRANSFORMS[:3]),
        **model,
    )
