"""All that a file of patterns imports: the decorators, the builder, and the case drawer."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Callable, Collection
from typing import Any

from decompose.analysis.bounds import bounds_of
from decompose.errors import Remedy
from decompose.ir import dtypes, terms
from decompose.ir.builder import Builder
from decompose.ir.drawing import Case, Draw, Fixed
from decompose.ir.node import Graph
from decompose.ir.site import Site
from decompose.ir.tensor import Extent, Tensor

__all__ = [
    "Builder",
    "Case",
    "Cases",
    "Draw",
    "Extent",
    "Fixed",
    "Graph",
    "Purpose",
    "Remedy",
    "Site",
    "Tensor",
    "bounds_of",
    "cases",
    "dtypes",
    "equation",
    "pattern",
]


@dataclasses.dataclass(frozen=True, eq=False)
class Cases:
    """How to draw valid nodes of some operators, and which inputs they are defined for."""

    ops: tuple[str, ...]
    draw: Callable[[Draw], Case]
    gentle: Collection[int]
    undefined: Collection[str]
    reference: Callable[..., Any] | None
    least_scale: float = 0.0


class Purpose(enum.Enum):
    """When a built-in expression is replaced. The caller's are replaced wherever they match."""

    RECOGNITION = "where that costs less, before other rules can take it apart"
    SPEED = "where that costs less"
    LAYOUT = "where the target favours it, once the other rules are done"
    FLOAT16 = "for float16"
    QUANTISING = "before quantising"
    WRONG_VALUES = "for a fault of the device"
    FAULT = "for a fault of the compiler"  # where the target `needs` it


PRICED = Purpose.RECOGNITION, Purpose.SPEED, Purpose.LAYOUT  # in their order


@dataclasses.dataclass(frozen=True, eq=False)
class Pattern:
    """One way to compute an operator from others."""

    ops: tuple[str, ...]
    function: Callable[..., Any]
    finite: bool
    error: float
    wide: bool
    draw: Callable[[Draw], Case] | None
    rounds: bool = False
    takes_infinity: bool = False
    reference: Callable[..., Any] | None = None
    purpose: Purpose = Purpose.SPEED
    enables: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def formula(self) -> str:
        """The first paragraph of the docstring."""
        return " ".join((inspect.getdoc(self.function) or self.name).split("\n\n")[0].split())

    def __call__(self, *arguments: Any, **attributes: Any) -> Any:
        return self.function(*arguments, **attributes)


def pattern(
    *ops: str,
    finite: bool = False,
    error: float = 0.0,
    wide: bool = False,
    draw: Callable[[Draw], Case] | None = None,
    rounds: bool = False,
    takes_infinity: bool = False,
    reference: Callable[..., Any] | None = None,
    purpose: Purpose = Purpose.SPEED,
    enables: bool = False,
) -> Callable[[Callable[..., Any]], Pattern]:
    """Make `function(b, *inputs, **attributes)` a pattern for `ops`: 'Relu' or 'domain::Op'.

    An expression such as 'Mul(x, Sigmoid(x))' matches several nodes; its names are the inputs.

    Absent inputs and attributes arrive as None. A node with an input or a non-default attribute
    that the function does not name is refused, never ignored.

    finite: it holds only for finite inputs. It ranks after exact patterns, and the report says so.
    error: the measured bound of an approximation, as a share of max(1, |result|).
    wide: compute float16 and bfloat16 in float32.
    draw: test cases for this pattern, where the operator's own rarely meet its conditions.
    rounds: it may miss a whole number that the operator hits, as mean(x) * n does.
        An `error` implies that.
    takes_infinity: with `finite`, it fails only on NaN.
    reference: `f(*arrays, **attributes)` in numpy: what an operator that no runtime has means.
    purpose: when a built-in expression is replaced.
    enables: an expression that gains nothing by itself, and is kept if what follows it does.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise TypeError('name the operator to replace, as in @pattern("LeakyRelu")')
    rounds = rounds or bool(error)
    return lambda function: Pattern(
        ops,
        function,
        finite,
        error,
        wide,
        draw,
        rounds,
        takes_infinity,
        reference,
        purpose,
        enables,
    )


def equation(name: str, whole: str, parts: str) -> tuple[Pattern, Pattern]:
    """The two patterns that turn one operator into an expression and back.

    For example: `equation("mish", "Mish(x)", "Mul(x, Tanh(Softplus(x)))")`.
    """
    one, many = terms.parse(whole), terms.parse(parts)
    if list(one.arguments) != one.variables or set(one.variables) != set(many.variables):
        raise TypeError(f"{whole} must be one operator on the names of {parts}")

    def split(b: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
        matches = len(inputs) == len(one.variables) and terms.has_attributes(one, b.op, attributes)
        b.require(matches, f"it must be {whole}")
        return many.build(b.emit, dict(zip(one.variables, inputs)))

    def fuse(b: Builder, *inputs: Tensor) -> Tensor:
        return one.build(b.emit, dict(zip(many.variables, inputs)))

    split.__name__, split.__doc__ = f"{name}_as_parts", parts
    fuse.__name__, fuse.__doc__ = f"{name}_from_parts", whole
    return pattern(*one.ops)(split), pattern(parts)(fuse)


def cases(
    *ops: str,
    gentle: Collection[int] = (),
    undefined: Collection[str] = (),
    reference: Callable[..., Any] | None = None,
    least_scale: float = 0.0,
) -> Callable[[Callable[[Draw], Case]], Cases]:
    """Make `function(d)` the source of test cases for every pattern of `ops`.

    The check fills floating-point inputs with hostile values of the kinds 'ties', 'wide',
    'offset', 'mask', 'huge', 'inf' and 'nan'.

    gentle: positions of inputs that keep their values, such as thresholds and scales.
    undefined: the kinds for which the operator itself has no dependable answer.
    reference: `f(*arrays, **attributes)` in numpy, for an operator that no runtime here has.
    least_scale: the runtime's own kernel errs by a share of this, however small the result.
    """
    return lambda function: Cases(ops, function, gentle, undefined, reference, least_scale)
