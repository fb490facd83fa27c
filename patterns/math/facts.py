"""What the engine may assume about this family's operators."""

from __future__ import annotations

import math
import operator

from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, op_info
from decompose.ir.value import elements_in
from decompose.patterns.math import bounded
from decompose.patterns.support import axis_rules, bound_rules, interval_rules, shape_rules
from decompose.patterns.support.facts import (
    ALL,
    FIRST,
    elementwise,
    has_short_weights,
)
from decompose.patterns.support.index_math import extremes

_EXACT, _FOLDS, _JUMPS, _SELECTS = Trait.EXACT, Trait.FOLDS, Trait.JUMPS, Trait.SELECTS
_RING = _EXACT | _FOLDS | Trait.WRAPS
_CAST = _EXACT | _SELECTS | Trait.CASTS | Trait.KEEPS_EMPTY
_COMPARISON = _JUMPS | _SELECTS | _FOLDS | Trait.COMPARES
_EXTREME = _EXACT | _SELECTS | _FOLDS


def _products(node: Node) -> int:
    return elements_in(node.results[0].dims) * elements_in((node.operands[0].dims or ())[-1:])


def _matrices(node: Node) -> int:
    batched = len(node.operands[1].dims or ()) > 2
    return elements_in((node.results[0].dims or ())[:-2]) if batched else 0


ARITHMETIC = (
    elementwise(
        "Add",
        _RING | Trait.COMMUTES,
        interval=interval_rules.added,
        bounds=bound_rules.corners(operator.add),
        bounded=bounded.count_with(bounded.add),
    ),
    elementwise(
        "Sub",
        _RING,
        interval=interval_rules.subtracted,
        bounds=bound_rules.corners(operator.sub),
        bounded=bounded.count_with(bounded.subtract),
    ),
    elementwise(
        "Mul",
        _RING | Trait.COMMUTES,
        interval=interval_rules.multiplied,
        bounds=bound_rules.corners(operator.mul),
        bounded=bounded.count_with(bounded.multiply),
    ),
    elementwise(
        "Div",
        _EXACT | _FOLDS,
        interval=interval_rules.divided,
        axes=axis_rules.divided,
        bounded=bounded.divide,
    ),
    elementwise(
        "Mod",
        _EXACT | _FOLDS | _JUMPS,
        interval=interval_rules.remainder,
        axes=axis_rules.divided,
        bounded=bounded.divide,
    ),
    elementwise("Sum", _EXACT, interval=interval_rules.added),
    elementwise("Mean", _EXACT, interval=interval_rules.any_input),
    elementwise("Reciprocal", _EXACT | _FOLDS, interval=interval_rules.inverted),
    elementwise("Neg", _EXACT | _FOLDS, interval=interval_rules.negated),
    elementwise("Abs", _EXACT | _FOLDS, interval=interval_rules.magnitude),
    elementwise("Sqrt", _EXACT | _FOLDS, interval=interval_rules.root),
    elementwise("Pow", _EXACT | _FOLDS, interval=interval_rules.power),
    elementwise(
        "Floor Ceil Round", _EXACT | _FOLDS | _JUMPS | Trait.ROUNDS, interval=interval_rules.rounded
    ),
    elementwise("Sign", _EXACT | _FOLDS | _JUMPS | _SELECTS, interval=interval_rules.within(-1, 1)),
)
SELECTIONS = (
    elementwise(
        "Max",
        _EXTREME | Trait.COMMUTES,
        copies=ALL,
        interval=interval_rules.greatest,
        bounds=bound_rules.corners(max),
        bounded=bounded.count_with(bounded.greater),
    ),
    elementwise(
        "Min",
        _EXTREME | Trait.COMMUTES,
        copies=ALL,
        interval=interval_rules.least,
        bounds=bound_rules.corners(min),
        bounded=bounded.count_with(bounded.lesser),
    ),
    elementwise(
        "Clip",
        _EXTREME | Trait.CLAMPS,
        interval=interval_rules.clipped,
        axes=axis_rules.same,
        bounded=bounded.clip_count,
    ),
    elementwise("Where", _EXTREME | Trait.MOVES, copies=slice(1, 3), bounded=bounded.choose_count),
)
CASTS = (
    elementwise(
        "Cast",
        _CAST | _FOLDS,
        interval=interval_rules.converted,
        bounds=bound_rules.converted,
        refine=shape_rules.cast,
    ),
    elementwise(
        "CastLike", _CAST | _FOLDS, interval=interval_rules.converted, axes=axis_rules.same
    ),
    elementwise(schema.WHOLE, Trait.CASTS),
    elementwise("Dropout", _EXACT | Trait.RANDOM, random_if=2, axes=axis_rules.same),
)
LOGIC = (
    elementwise("Equal", _COMPARISON | Trait.COMMUTES, refine=shape_rules.compared),
    elementwise("Greater GreaterOrEqual Less LessOrEqual", _COMPARISON),
    elementwise("IsInf IsNaN", Trait.TESTS_FINITE),
    elementwise("And Or Xor", _FOLDS | Trait.COMMUTES),
    elementwise("Not", _FOLDS),
    elementwise("BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor"),
)
FUNCTIONS = (
    elementwise(
        "Exp",
        _FOLDS | Trait.TAKES_MASK,
        interval=interval_rules.exponential,
        flat_outside=(-88, 89),
    ),
    elementwise("Expm1 Sinh Cosh", interval=interval_rules.hyperbolic),
    elementwise("Log", _FOLDS, interval=interval_rules.logarithm),
    elementwise("Log1p", interval=interval_rules.defined_between(-1 + 1e-16, 1e308)),
    elementwise("Asin Acos", interval=interval_rules.defined_between(-1, 1)),
    elementwise("Atanh", interval=interval_rules.defined_between(-1 + 1e-3, 1 - 1e-3)),
    elementwise("Acosh", interval=interval_rules.defined_between(1, 1e308)),
    elementwise("Erf", interval=interval_rules.within(-1, 1)),
    elementwise("Atan", interval=interval_rules.within(-math.pi / 2, math.pi / 2)),
    elementwise("Sin Cos", _FOLDS, interval=interval_rules.periodic),
    elementwise("Asinh Tan"),
)
REDUCTIONS = (
    op_info(
        "ReduceSum",
        _EXACT | _FOLDS | Trait.LINEAR,
        axes=axis_rules.reduced,
        neutral=lambda _: 0,
        interval=interval_rules.summed,
    ),
    op_info(
        "ReduceL1 ReduceL2 ReduceSumSquare",
        _EXACT,
        axes=axis_rules.reduced,
        neutral=lambda _: 0,
        interval=interval_rules.norm,
    ),
    op_info(
        "ReduceProd",
        _EXACT | _FOLDS,
        axes=axis_rules.reduced,
        neutral=lambda _: 1,
        bounded=bounded.reduce_counts,
    ),
    op_info(
        "ReduceMax ReduceMin",
        _EXTREME,
        copies=FIRST,
        axes=axis_rules.reduced,
        neutral=lambda node: extremes(node.operands[0].dtype)[node.op == "ReduceMin"],
        bounds=bound_rules.extreme,
        bounded=bounded.reduce_counts,
    ),
    op_info(
        "ReduceMean",
        _EXACT | Trait.LINEAR,
        axes=axis_rules.reduced,
        interval=interval_rules.averaged,
        bounded=bounded.average,
    ),
    op_info(
        "ReduceLogSum",
        axes=axis_rules.reduced,
        neutral=lambda _: 0,
        interval=interval_rules.logarithm,
    ),
    op_info(
        "ReduceLogSumExp", Trait.TAKES_MASK, axes=axis_rules.reduced, neutral=lambda _: -math.inf
    ),
    op_info(
        "CumSum",
        _EXACT | Trait.LINEAR,
        axes=axis_rules.scanned,
        neutral=lambda _: 0,
        interval=interval_rules.summed,
    ),
    op_info("CumProd", _EXACT, axes=axis_rules.scanned, neutral=lambda _: 1),
)
PRODUCTS = (
    op_info(
        "MatMul",
        _EXACT | _FOLDS | Trait.LINEAR | Trait.WEIGHTED,
        exact_if=has_short_weights,
        axes=axis_rules.multiplied,
        products=_products,
        matrices=_matrices,
        neutral=lambda _: 0,
        bounded=bounded.contract,
    ),
    op_info(
        "Gemm",
        _EXACT | Trait.LINEAR | Trait.WEIGHTED,
        exact_if=has_short_weights,
        axes=axis_rules.gemm,
        products=_products,
        neutral=lambda _: 0,
        bounded=bounded.contract,
    ),
    op_info("Einsum", _EXACT, exact_if=has_short_weights),
)
RANDOM = op_info(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    Trait.RANDOM,
    bounded=bounded.draw,
)
