"""What the models of ai.onnx.ml share: rows of features in, transformed scores and labels out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order coded
_WINITZKI = 0.147  # runtimes define PROBIT by this approximation of the inverse of erf
_NEGLIGIBLE = 1e-7  # SOFTMAX_ZERO takes smaller scores for zero


def as_rows(b: Builder, x: Tensor) -> Tensor:
    b.require(x.rank in (1, 2), "its input must be rows of features")
    return x.unsqueeze(0) if x.rank == 1 else x


def transformed(b: Builder, scores: Tensor, post_transform: str) -> Tensor:
    """Of [rows, scores]."""
    if post_transform == "SOFTMAX":
        return b.Softmax(scores, axis=1)
    if post_transform == "LOGISTIC":
        return b.Sigmoid(scores)
    if post_transform == "SOFTMAX_ZERO":
        powers = b.Exp(scores - scores.max(1, keepdims=True))
        powers = b.Where(abs(scores) > _NEGLIGIBLE, powers, powers * scores)
        return powers / powers.sum(1, keepdims=True)
    if post_transform == "PROBIT":
        centred = scores * 2 - 1
        logarithm = b.Log((1 - centred) * (1 + centred))
        middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
        size = b.Sqrt(b.Sqrt(middle * middle - logarithm * (1 / _WINITZKI)) - middle) * math.sqrt(2)
        return b.Where(centred < 0, -size, size)
    b.require(post_transform == "NONE", f"its post_transform {post_transform!r} is not standard")
    return scores


def transformed_alone(b: Builder, scores: Tensor, post_transform: str) -> Tensor:
    """As `transformed`, but a lone score takes only PROBIT: onnxruntime skips the others."""
    b.require(
        scores.size(1) > 1 or post_transform in ("NONE", "PROBIT"),
        f"runtimes disagree on what {post_transform} does to a single score",
    )
    return transformed(b, scores, post_transform)


def labels_at(b: Builder, labels: Sequence[int] | None, positions: Tensor) -> Tensor:
    b.require(labels, "its class labels must be integers")
    return b.constant(np.array(labels), np.int64).take(positions)


def best_labels(b: Builder, labels: Sequence[int] | None, scores: Tensor) -> Tensor:
    return labels_at(b, labels, b.ArgMax(scores, axis=1, keepdims=0))
