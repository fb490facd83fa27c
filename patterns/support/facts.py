"""Shorthand for declaring the facts that whole kinds of operators share."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import OpInfo, Trait, op_info
from decompose.patterns.support import axis_rules

FIRST, ALL = slice(1), slice(None)


def elementwise(ops: str, traits: Trait = Trait.NONE, **facts: Any) -> OpInfo:
    return op_info(ops, traits | Trait.ELEMENTWISE, **{"axes": axis_rules.broadcast} | facts)


def moving(ops: str, traits: Trait = Trait.NONE, **facts: Any) -> OpInfo:
    """It copies elements of its first input, whatever their values."""
    return op_info(ops, traits | Trait.MOVES | Trait.EXACT, **{"copies": FIRST} | facts)


def view(ops: str, **facts: Any) -> OpInfo:
    return moving(ops, Trait.VIEW | Trait.FOLDS | Trait.KEEPS_EMPTY, **facts)


def has_short_weights(node: Node) -> bool:
    """A sum with longer ones is rounded, in an order that no standard fixes."""
    stored = (value.value.ravel()[:4096] for value in node.operands if value.is_constant)
    return not any(np.fmod(some[np.isfinite(some)], 2.0**-8).any() for some in stored)
