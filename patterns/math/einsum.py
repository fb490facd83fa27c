"""Einsum, as diagonals, sums, transposes and one MatMul for each pair of inputs."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.math.matmul import UNORDERED
from decompose.patterns.support.regrouping import merge_axes

_UNKNOWN_SIZE = 16  # only steers the order of the products


@dataclasses.dataclass(frozen=True)
class Term:
    """A tensor with one character for each of its axes."""

    tensor: Tensor
    labels: str

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        """The axes in this order, with size 1 for a label that the term lacks."""
        own = self.tensor.transpose(*self.axes([c for c in labels if c in self.labels]))
        return own.unsqueeze([i for i, c in enumerate(labels) if c not in self.labels])

    @property
    def sizes(self) -> dict[str, int | str | None]:
        return dict(zip(self.labels, self.tensor.dims or ()))


def _parse(b: Builder, equation: str, inputs: Sequence[Tensor]) -> tuple[list[Term], str]:
    """The terms and the result's labels. Axes under an ellipsis get labels outside ASCII."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    written = left.split(",")
    b.require(len(written) == len(inputs), "the equation must have one term for each input")
    hidden = [x.rank - len(text) + 1 if "." in text else 0 for x, text in zip(inputs, written)]
    ellipsis = "".join(chr(256 + axis) for axis in range(max(hidden)))
    terms = [
        Term(x, text.replace(".", ellipsis[len(ellipsis) - count :]))
        for x, text, count in zip(inputs, written, hidden)
    ]
    b.require(all(len(t.labels) == t.tensor.rank for t in terms), "the equation must fit the ranks")
    if not arrow:
        right = "." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return terms, right.replace(".", ellipsis)


def _diagonal(term: Term) -> Term:
    """The term with each label once."""
    for label, count in collections.Counter(term.labels).items():
        if count > 1:
            order = sorted(
                range(len(term.labels)), key=[c == label for c in term.labels].__getitem__
            )
            moved, others = term.tensor.transpose(*order), term.labels.replace(label, "")
            stride = sum(moved.size(-1) ** power for power in range(count))
            flat = merge_axes(moved, *[1] * len(others), count)
            term = Term(flat[..., ::stride], others + label)
    return term


def _without(term: Term, labels: Collection[str]) -> Term:
    """Sum over these labels."""
    axes = term.axes([c for c in term.labels if c in labels])
    trivial = all((term.tensor.dims or ())[axis] == 1 for axis in axes)
    tensor = term.tensor.squeeze(axes) if trivial else term.tensor.sum(axes)
    return Term(tensor, "".join(c for c in term.labels if c not in labels))


def _without_broadcasts(terms: Sequence[Term]) -> list[Term]:
    """Drop each axis of size 1 that another term gives a different size."""
    spread = {label for term in terms for label, size in term.sizes.items() if size != 1}
    return [_without(t, [c for c in spread if t.sizes.get(c) == 1]) for t in terms]


def _contract(x: Term, y: Term, needed: str) -> Term:
    """The product of two terms, summed over the labels that are not needed later."""
    x = _without(x, set(x.labels) - set(needed + y.labels))
    y = _without(y, set(y.labels) - set(needed + x.labels))
    inner = [c for c in x.labels if c not in needed]
    if not inner:
        labels = "".join(c for c in dict.fromkeys(needed) if c in x.labels + y.labels)
        return Term(x.arranged(labels) * y.arranged(labels), labels)
    batch = [c for c in x.labels if c in y.labels and c in needed]
    rows = [c for c in x.labels if c not in y.labels]
    columns = [c for c in y.labels if c not in x.labels]
    left, right = x.arranged(batch + rows + inner), y.arranged(batch + inner + columns)
    runs = [len(batch)] if len(batch) > 2 and left.is_static else [1] * len(batch)
    row_runs = [len(rows)] if batch or not rows else [1] * len(rows)
    result = merge_axes(left, *runs, *row_runs, len(inner)) @ merge_axes(
        right, *runs, len(inner), len(columns)
    )
    if max(*runs, *row_runs, 1) > 1 or len(columns) != 1 or not rows:
        extents = left.extents[: len(batch + rows)] + right.extents[len(batch + inner) :]
        result = result.reshape(*extents)
    return Term(result, "".join(batch + rows + columns))


def _others(terms: Sequence[Term], pair: Collection[int]) -> list[Term]:
    return [term for index, term in enumerate(terms) if index not in pair]


def _needed(terms: Sequence[Term], output: str) -> str:
    return output + "".join(term.labels for term in terms)


def _smallest_pair(terms: Sequence[Term], output: str) -> tuple[int, int]:
    def elements(pair: tuple[int, int]) -> int:
        needed = _needed(_others(terms, pair), output)
        sizes = terms[pair[0]].sizes | terms[pair[1]].sizes
        kept = [size for label, size in sizes.items() if label in needed]
        return math.prod(size if isinstance(size, int) else _UNKNOWN_SIZE for size in kept)

    return min(itertools.combinations(range(len(terms)), 2), key=elements)


@pattern("Einsum", wide=True)
def einsum_by_matmul(b: Builder, *inputs: Tensor, equation: str) -> Tensor:
    """Take diagonals, then multiply the inputs two at a time, the smallest product first."""
    terms, output = _parse(b, equation, inputs)
    terms = _without_broadcasts([_diagonal(term) for term in terms])
    while len(terms) > 1:
        first, second = pair = _smallest_pair(terms, output)
        rest = _others(terms, pair)
        terms = [_contract(terms[first], terms[second], _needed(rest, output)), *rest]
    return _without(terms[0], set(terms[0].labels) - set(output)).arranged(output)


@cases("Einsum", undefined=UNORDERED)
def einsum_cases(d: Draw) -> Case:
    explicit = d.flag()  # onnxruntime takes no capital in an implicit result
    sizes = {label: d.integer(1, 3) for label in ("abcZ" if explicit else "abcd")}
    batch = d.choice(None, None, d.shape(1, 2, high=3))
    dtype = d.choice(np.float32, np.float64, np.int32)
    written = [
        "".join(d.choice(*sizes) for _ in range(d.integer(1, 3))) for _ in range(d.integer(1, 3))
    ]
    inputs = [
        d.array([d.choice(n, 1) for n in batch or ()] + [sizes[c] for c in text], dtype)
        for text in written
    ]
    dots, used = "..." if batch else "", sorted(set("".join(written)))
    output = "->" + dots + "".join(used[axis] for axis in d.axes(len(used), 0))
    return d.case(*inputs, equation=", ".join(dots + t for t in written) + output * explicit)
