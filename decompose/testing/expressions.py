"""Drawing the nodes of an expression, from the cases of its operators.

Each operator's case is drawn near its neighbour's shape, with many of its choices at their
simplest. That is tried again until the nodes fit together and the pattern holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.builder import Builder
from decompose.ir.drawing import Case, Draw, Fixed
from decompose.ir.tensor import Tensor
from decompose.ir.terms import ANY, Term
from decompose.patterns.cases.generic import typed_case
from decompose.planning.registry import builtin_cases


class _Guided(Draw):
    """Its first shape is the one `wanted`, if that may be."""

    wanted: Sequence[int] | None = None

    def shape(self, min_rank: int = 0, max_rank: int = 4, low: int = 1, high: int = 4) -> list[int]:
        wanted, self.wanted = self.wanted, None
        if wanted is not None and min_rank <= len(wanted) <= max_rank:
            return list(wanted)
        return super().shape(min_rank, max_rank, low, high)

    def float_type(self) -> np.dtype:
        return np.dtype(np.float32)


class Grower:
    """One attempt. `feeds` has the array of each input that it made."""

    def __init__(self, b: Builder, random: np.random.Generator) -> None:
        self._b, self._random = b, random
        self._plain = random.choice([0, 0.5, 0.8])
        self._named: dict[object, Any] = {}
        self.feeds: dict[Tensor, np.ndarray] = {}

    def grown(self, term: Term, shape: Sequence[int] | None = None) -> Tensor:
        """Raises Refusal."""
        if term in self._named:
            return self._named[term]
        inner = [a for a in term.arguments if isinstance(a, Term) or a in self._named]
        if inner and (self._random.random() < 0.5 or inner[0] in self._named):
            first = (
                self.grown(inner[0], shape) if isinstance(inner[0], Term) else self._named[inner[0]]
            )
            shape = first.shape if first is not None else shape
        op = str(self._random.choice(term.ops))
        case = self._case(op, shape)
        count, given = len(term.arguments), [*case.inputs, *[None] * len(term.arguments)]
        inputs = [self._argument(*pair) for pair in zip(term.arguments, given)]
        inputs += [self._argument(ANY, x) for x in case.inputs[count:] if term.more]
        if any(x is None for x in inputs[: count - term.optional]):
            raise Refusal(f"the drawn {op} lacks an input")
        attributes = {
            key: self._named.setdefault(("attribute", term.bound[key]), value)
            if term.bound.get(key, ANY) != ANY
            else value
            for key, value in case.attributes.items()
            if term.rest or key in term.bound
        }
        count = len(case.outputs) if not isinstance(case.outputs, int) else case.outputs
        count = count if schema.schema_of(op).max_output > 3 else 1  # type: ignore[union-attr]
        self._named[term] = self._b.emit_many(op, count, *inputs, **attributes | dict(term.stated))[
            0
        ]
        self._named[term.name] = self._named[term]
        return self._named[term]

    def _case(self, op: str, shape: Sequence[int] | None) -> Case:
        def integer(low: int, high: int) -> int:
            plain = self._random.random() < self._plain
            return min(max(0, low), high) if plain else int(self._random.integers(low, high + 1))

        draw, cases = _Guided(op, integer), builtin_cases().get(op)
        draw.wanted, draw.random = shape, self._random
        try:
            return cases.draw(draw) if cases else typed_case(draw, np.dtype(np.float32))
        except (IndexError, ValueError) as error:  # it was written for other shapes
            raise Refusal(f"no {op} can be drawn on {shape}") from error

    def _argument(self, item: Term | str | float, given: Any) -> Any:
        array = (
            None
            if given is None
            else np.asarray(given.value if isinstance(given, Fixed) else given)
        )
        if isinstance(item, Term):
            return self.grown(item, None if array is None else array.shape)
        if isinstance(item, float) or (item != ANY and item in self._named):
            return self._named.get(item, item)
        if array is not None and array.dtype.kind == "i" and self._plain and array.ndim == 1:
            array = array * (
                self._random.random(array.shape) > self._plain / 2 * self._random.integers(2)
            )
        fixed = isinstance(given, Fixed) or (bool(self.feeds) and self._random.random() < 0.7)
        self._named[item] = None if array is None else self.input(Fixed(array) if fixed else array)
        return self._named[item]

    def input(self, given: np.ndarray | Fixed | None) -> Any:
        if given is None or isinstance(given, Fixed):
            return None if given is None else self._b.constant(given.value)
        x = Tensor(self._b)
        x.element, x.dims = given.dtype, given.shape
        self.feeds[x] = given
        return x
