"""The classification losses."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern


@pattern("NegativeLogLikelihoodLoss", wide=True)
def likelihood_loss_by_gather(
    b: Builder,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> Tensor:
    """-x[n, target[n]] * weight[target[n]], then its sum or its weighted mean"""
    ignored = None if ignore_index is None else b.Equal(target, ignore_index)
    if ignored is not None:
        target = b.Where(ignored, 0, target)  # the ignored label need not be a class
    loss = -b.GatherElements(x, target.unsqueeze(1), axis=1).squeeze(1)
    shares = None if weight is None else weight.take(target)
    if shares is not None:
        loss = loss * shares
    if ignored is not None:
        loss = b.Where(ignored, 0, loss)
        shares = (~ignored).cast(x.dtype) if shares is None else b.Where(ignored, 0, shares)
    axes = range(loss.rank)
    if reduction == "mean":
        return loss.mean(axes) if shares is None else loss.sum(axes) / shares.sum(axes)
    return loss.sum(axes) if reduction == "sum" else loss


@pattern("SoftmaxCrossEntropyLoss", wide=True)
def cross_entropy_by_log_softmax(
    b: Builder,
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> list[Tensor]:
    """NegativeLogLikelihoodLoss(LogSoftmax(scores), labels)"""
    logs = b.LogSoftmax(scores, axis=1)
    loss = b.NegativeLogLikelihoodLoss(
        logs, labels, weight, ignore_index=ignore_index, reduction=reduction
    )
    return [loss, logs]


@cases(
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
    gentle=(2,),
    undefined=("huge", "inf", "nan"),
)
def loss_cases(d: Draw) -> Case:
    batch, classes, *rest = shape = d.shape(2, low=2)
    labels, ignored = d.integers([batch, *rest], 0, classes - 1), d.choice(None, 1, -100)
    labels.flat[0] = 0  # a mean needs one label that counts
    if ignored is not None:
        labels.flat[-1] = ignored
    return d.case(
        d.array(shape),
        labels,
        d.choice(None, np.abs(d.array([classes])) + np.float32(0.1)),
        outputs=d.integer(1, 2) if d.op == "SoftmaxCrossEntropyLoss" else 1,
        ignore_index=ignored,
        reduction=d.choice("none", "sum", None),
    )
