"""The symbolic tensor that patterns compute with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from decompose.ir import dtypes
from decompose.ir.value import Value

Operand: TypeAlias = "Tensor | np.ndarray | np.generic | float | Sequence[float]"
Extent: TypeAlias = "int | Tensor"  # a size: fixed, or an int64[1] computed at run time
Axes = int | Sequence[int]
_INT64 = np.iinfo(np.int64)


class Tensor(Value):
    """Python's operators and these methods emit nodes; a step that changes nothing emits none.

    Numbers and arrays take the type of the tensor that they are combined with. `==` compares
    identity: write `b.Equal(x, y)`.
    """

    __slots__ = ("_b",)
    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, builder: Any) -> None:
        super().__init__()
        self._b = builder

    def __bool__(self) -> bool:
        raise TypeError("a symbolic tensor has no truth value; use b.Where, or `is None`")

    def __add__(self, other: Operand) -> Tensor:
        return self._b.Add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return self._b.Add(self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self._b.Sub(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self._b.Sub(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is_one(other) else self._b.Mul(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers round towards zero."""
        return self if _is_one(other) else self._b.Div(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self._b.Div(other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return self._b.MatMul(self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self._b.MatMul(other, self)

    def __neg__(self) -> Tensor:
        return self._b.Neg(self)

    def __abs__(self) -> Tensor:
        return self._b.Abs(self)

    def __lt__(self, other: Operand) -> Tensor:
        return self._b.Less(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self._b.Greater(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return self._b.LessOrEqual(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return self._b.GreaterOrEqual(self, other)

    def __and__(self, other: Operand) -> Tensor:
        return self._b.And(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return self._b.Or(self, other)

    def __invert__(self) -> Tensor:
        return self._b.Not(self)

    def __getitem__(self, index: Any) -> Tensor:
        """numpy's basic indexing: integers, slices, None and one Ellipsis."""
        items = list(index) if isinstance(index, tuple) else [index]
        if Ellipsis in items:
            at, used = items.index(Ellipsis), sum(item is not None for item in items) - 1
            items[at : at + 1] = [slice(None)] * (self.rank - used)
        cuts, dropped = [], []
        for axis, item in enumerate(item for item in items if item is not None):
            if not isinstance(item, slice):
                self._check_index(axis, item)
                dropped.append(axis)
                item = slice(item, item + 1 or None)
            if cut := self._cut(axis, item):
                cuts.append(cut)
        result = self._b.Slice(self, *map(list, zip(*cuts))) if cuts else self
        kept = [item for item in items if item is None or isinstance(item, slice)]
        return result.squeeze(dropped).unsqueeze([i for i, k in enumerate(kept) if k is None])

    def _check_index(self, axis: int, index: int) -> None:
        size = self.dims[axis] if self.dims else None
        if isinstance(size, int) and not -size <= index < size:
            raise IndexError(f"index {index} is outside axis {axis} of {self!r}")

    def _cut(self, axis: int, item: slice) -> tuple[int, int, int, int] | None:
        """(start, end, axis, step), or None for the whole axis."""
        size, step = self.dims[axis] if self.dims else None, item.step or 1
        if isinstance(size, int):
            picked = range(size)[item]
            if picked == range(size):
                return None
            if not picked:
                return 0, 0, axis, 1
            return picked.start, picked.stop if picked.stop >= 0 else -size - 1, axis, step
        if step == 1 and not item.start and item.stop is None:
            return None
        first, last = (0, _INT64.max) if step > 0 else (-1, _INT64.min)
        start = first if item.start is None else item.start
        return start, last if item.stop is None else item.stop, axis, step

    def along(self, axis: int, index: int | slice) -> Tensor:
        """`self[..., index, ...]` with `index` at `axis`."""
        return self[(*[slice(None)] * self.axis(axis), index)]

    @property
    def extents(self) -> list[Extent]:
        """The shape, read at run time where it is not fixed."""
        dims = [(self.dims or ())[axis] for axis in range(self.rank)]
        return [
            d if isinstance(d, int) else self._b.Shape(self)[i : i + 1] for i, d in enumerate(dims)
        ]

    def cast(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else self._b.Cast(self, to=dtypes.to_code(dtype))

    def reshape(self, *extents: Extent) -> Tensor:
        """As in numpy: 0 is a size, and one -1 is worked out."""
        fixed = [int(extent) for extent in extents if not isinstance(extent, Tensor)]
        if len(fixed) == len(extents) - 1 and all(size > 0 for size in fixed):
            extents = tuple(-1 if isinstance(extent, Tensor) else extent for extent in extents)
        elif -1 in fixed and 0 not in fixed and self.is_static and len(fixed) == len(extents):
            rest = self.known_elements // -int(np.prod(fixed))
            extents = tuple(rest if size == -1 else size for size in fixed)
        if extents == self.dims:
            return self
        may_be_zero = any(self._may_be_another_zero(*item) for item in enumerate(extents))
        return self._b.Reshape(self, self._b.shape(extents), allowzero=int(may_be_zero))

    def _may_be_another_zero(self, axis: int, extent: Extent) -> bool:
        """Without allowzero, a 0 in a shape copies the input's size on that axis."""
        if not isinstance(extent, Tensor) or extent.is_constant:
            return not (extent.value.item() if isinstance(extent, Tensor) else extent)
        own = (self.dims or ())[axis : axis + 1]
        is_own = extent.entries is not None and None not in own and own == (*extent.entries.flat,)
        return not is_own and not (self.is_static and self.known_elements)

    def expand(self, *extents: Extent) -> Tensor:
        return self if extents == self.dims else self._b.Expand(self, self._b.shape(extents))

    def transpose(self, *order: int) -> Tensor:
        perm = [self.axis(axis) for axis in order]
        return self if perm == list(range(self.rank)) else self._b.Transpose(self, perm=perm)

    def moveaxis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(*order)

    def squeeze(self, axes: Axes) -> Tensor:
        return self._b.Squeeze(self, listed) if (listed := _listed(axes)) else self

    def unsqueeze(self, axes: Axes) -> Tensor:
        return self._b.Unsqueeze(self, listed) if (listed := _listed(axes)) else self

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        return self._b.Gather(self, indices, axis=axis)

    def split(self, sizes: Sequence[int], axis: int) -> list[Tensor]:
        if len(sizes) == 1:
            return [self]
        return self._b.emit_many("Split", len(sizes), self, list(sizes), axis=axis)

    def sum(self, axes: Axes, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceSum", axes, keepdims)

    def mean(self, axes: Axes, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMean", axes, keepdims)

    def max(self, axes: Axes, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMax", axes, keepdims)

    def min(self, axes: Axes, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMin", axes, keepdims)

    def _reduce(self, op: str, axes: Axes, keepdims: bool) -> Tensor:
        # onnxruntime ignores negative axes of an empty tensor.
        listed = [axis if self.dims is None else self.axis(axis) for axis in _listed(axes)]
        return self._b.emit(op, self, listed, keepdims=int(keepdims)) if listed else self


def _listed(axes: Axes) -> list[int]:
    return [int(axis) for axis in np.atleast_1d(axes)]


def _is_one(operand: Operand) -> bool:
    return isinstance(operand, int | float) and operand == 1
