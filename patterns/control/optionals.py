"""The operators on optional values, where the value is a plain tensor or is left out."""

from __future__ import annotations

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern


def _require_tensor(b: Builder, x: Tensor) -> None:
    b.require(x.container is None, "its input must be a plain tensor")


@pattern("OptionalGetElement")
def element_of_a_tensor(b: Builder, x: Tensor) -> Tensor:
    """x itself"""
    _require_tensor(b, x)
    return x


@pattern("OptionalHasElement")
def presence_as_constant(b: Builder, x: Tensor | None) -> Tensor:
    """true for a tensor, and false for no input"""
    if x is not None:
        _require_tensor(b, x)
    return b.constant(x is not None)


@cases("OptionalGetElement", "OptionalHasElement")
def optional_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape()))
