"""A target: the operators that a toolchain takes, and their limits."""

from __future__ import annotations

import copy
import dataclasses
import os
import types
from collections.abc import Iterable, Mapping
from typing import Any

from decompose.errors import DecomposeError, Refusal, Remedy
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.targets import files
from decompose.targets.devices import DEVICES, FALLBACK, Costs
from decompose.targets.faults import exclusion
from decompose.targets.limits import Limits, has_empty_tensor, highest_rank
from decompose.targets.names import canonical, removed

_UNLIMITED = (Limits(),)
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_ON_BOOLEANS = {*_COMPARISONS, "IsInf", "IsNaN", "Where"}


class Target:
    """`ops` are ONNX names in any letter case, or 'domain::Op' outside the standard."""

    def __init__(
        self,
        name: str,
        ops: Iterable[str],
        *,
        max_opset: int | None = None,
        max_rank: int | None = None,
        static_shapes: bool = False,
    ) -> None:
        if isinstance(ops, str):
            raise DecomposeError(f"ops is a list of operator names, not the one string {ops!r}")
        self.name = name
        self._facts = files.Facts(
            max_opset=max_opset, max_rank=max_rank, static_shapes=static_shapes
        )
        self._limits: Mapping[str, tuple[Limits, ...]] = {canonical(op): _UNLIMITED for op in ops}
        stated = {"max_opset": max_opset, "max_rank": max_rank, "static_shapes": static_shapes}
        self._table: dict[str, Any] = {"operators": list(self._limits)}  # it, as a file would say
        self._table |= {key: value for key, value in stated.items() if value}

    @classmethod
    def load(cls, name_or_path: str | os.PathLike[str]) -> Target:
        """A shipped target by name, a TOML file, or a text file of operator names."""
        name, facts, limits = files.read(name_or_path)
        target = cls(name, ())
        target._facts, target._limits = facts, types.MappingProxyType(limits)
        target._table = {"extends": files.reference(os.fspath(name_or_path))}
        return target

    def without(self, *ops: str) -> Target:
        """A copy that lacks `ops`."""
        dropped = [removed(op, self._facts.framework, self._limits) for op in ops]
        target = copy.copy(self)
        target.name = f"{self.name} without {', '.join(dropped)}" if dropped else self.name
        target._limits = {op: limits for op, limits in self._limits.items() if op not in dropped}
        gone = [*self._table.get("without", ()), *(op for op in dropped if op in self._limits)]
        target._table = self._table | {"without": gone} if gone else self._table
        return target

    @property
    def ops(self) -> frozenset[str]:
        return frozenset(self._limits)

    @property
    def max_opset(self) -> int | None:
        return self._facts.max_opset

    @property
    def max_rank(self) -> int | None:
        return self._facts.max_rank

    @property
    def static_shapes(self) -> bool:
        return self._facts.static_shapes

    def __repr__(self) -> str:
        return f"<Target {self.name}: {len(self._limits)} operators>"


class Rules:
    """The engine's view of a target, kept out of Target's public surface."""

    def __init__(self, target: Target | str | os.PathLike[str] | Iterable[str]) -> None:
        if isinstance(target, str | os.PathLike):
            target = Target.load(target)
        elif not isinstance(target, Target):
            if not isinstance(target, Iterable):
                raise DecomposeError(f"a target is a name, a path or a Target, not {target!r}")
            target = Target("the target", target)
        self.name, self.facts, self.limits = target.name, target._facts, target._limits
        self.table = target._table
        self._unlimited = {op for op, limits in self.limits.items() if limits == _UNLIMITED}
        self._cancelling = {op for op, own in self.limits.items() if any(x.cancels for x in own)}
        self.floats_only = _has_floats_only(self.limits)
        accelerated = self.facts.static_shapes or self.facts.computes_in_float16
        self.device = self.facts.device or ("npu" if accelerated else "cpu")
        self._costs = _costs_by_op(self.facts, DEVICES[self.device])

    def on_finite_values(self) -> Rules:
        """For a caller who accepts the operators that are wrong on infinities or NaN."""
        rules = copy.copy(self)
        rules.limits = {
            op: tuple(dataclasses.replace(limits, finite=False) for limits in alternatives)
            for op, alternatives in self.limits.items()
        }
        return rules

    def costs_of(self, node: Node) -> Costs:
        if self.facts.chip and any(v.element in ("int32", "int64") for v in node.results):
            return FALLBACK  # such a chip has no integer arithmetic but the quantised kind
        return self._costs.get(schema.plain(node.op), self._costs[""])

    def extended(
        self, exclude: Iterable[str] = (), avoid: Iterable[str] = (), float_only: Iterable[str] = ()
    ) -> Rules:
        return self.with_facts(
            exclude=(*self.facts.exclude, *exclude),
            avoid=(*self.facts.avoid, *avoid),
            float_only=(*self.facts.float_only, *float_only),
        )

    def with_facts(self, **changes: Any) -> Rules:
        rules = copy.copy(self)
        rules.facts = dataclasses.replace(self.facts, **changes)
        return rules

    def takes_quantised(self, op: str, codes: str) -> bool:
        op = schema.plain(op)
        return {op, f"{op} on {codes}"}.isdisjoint(self.facts.float_only)

    def wider_than(self, codes: str) -> str | None:
        """The target's 16-bit type for a model of these 8-bit codes, signed alike if it can be."""
        wide = [name for name in self.facts.quantised_types if "16" in name and "8" in codes]
        return min(wide, key=lambda name: name[0] != codes[0], default=None)

    def why_illegal(self, node: Node, opset: int | None) -> Refusal | None:
        """Why the target does not take `node`."""
        op = schema.plain(node.op)
        if self._is_bridge(node):
            return None
        if op not in self.limits:
            return Refusal(f"{self.name} has no {op}")
        if node.op == "Reshape" and self.why_rank_illegal(node):
            return self._why_shape_illegal(node)  # it cancels once its neighbours are lowered
        limited = () if op in self._unlimited else self.limits[op]
        if limited and all(refusals := [limits.why_illegal(node, opset) for limits in limited]):
            nearest = _nearest(node, limited, refusals)
            return Refusal(f"{self.name} takes {op} only {nearest.reason}", nearest.remedy)
        if not self.facts.empty_tensors and has_empty_tensor(node):
            return Refusal(f"{self.name} takes no empty tensor")
        for entry in map(exclusion, self.facts.exclude):
            if len(entry.steps) == 1 and entry.steps[0].describes(node):
                return Refusal(f"{self.name} fails on {entry.text}")
        return self.why_rank_illegal(node) or self._why_shape_illegal(node)

    def why_left_illegal(self, node: Node) -> Refusal | None:
        """For a node that `why_illegal` let pass because it might cancel, and that has not."""
        casts = self.limits.get("Cast", ())
        if self._is_bridge(node) and all(limits.why_illegal(node, None) for limits in casts):
            other = node.data_type if node.op == "Cast" else node.results[0].element
            return Refusal(f"{self.name} has only floats, and no input or output of {other}")
        return self.why_rank_illegal(node) if node.op == "Reshape" else self.why_uncancelled(node)

    def why_uncancelled(self, node: Node) -> Refusal | None:
        if node.op not in self._cancelling:
            return None
        met = [limits for limits in self.limits[node.op] if not limits.why_illegal(node, None)]
        if not met or not all(limits.cancels for limits in met):
            return None
        types = f"from {node.data_type} to {node.results[0].element}"
        return Refusal(f"{self.name} has no {node.op} {types}")

    def why_irreplaceable(self, node: Node) -> Refusal | None:
        """Plans hold for any two tensors, and x == x is written only to find NaN."""
        if self.floats_only and node.op in _COMPARISONS and len(set(node.operands)) == 1:
            return Refusal(f"{self.name} has only floats, and cannot tell NaN from a number")
        return None

    def _is_bridge(self, node: Node) -> bool:
        """A Cast between an integer or a boolean and the float32 that holds it."""
        if not self.floats_only or node.op not in ("Cast", schema.WHOLE):
            return False
        source, result = node.operands[0].element, node.results[0].element
        opens = source is not None and source.kind in "biu" and result == "float32"
        return opens or node.op == schema.WHOLE

    def why_rank_illegal(self, node: Node) -> Refusal | None:
        limit = self.facts.max_rank
        if limit is not None and (rank := highest_rank(node)) > limit:
            return Refusal(f"{self.name} takes tensors up to rank {limit}, not {rank}")
        return None

    def constant_positions(self, node: Node, opset: int | None) -> list[int]:
        """The inputs that must be stored constants for the target to take `node`."""
        alternatives = self.limits.get(schema.plain(node.op), ())
        met = (limits for limits in alternatives if not limits.why_illegal(node, opset))
        return min((limits.constant_positions(node.op) for limits in met), key=len, default=[])

    def _why_shape_illegal(self, node: Node) -> Refusal | None:
        """Only the node where a shape stops being fixed is blamed, not all that follow it."""
        if not self.facts.static_shapes or all(value.is_static for value in node.results):
            return None
        if schema.schema_of(node.op) is None or not all(v.is_static for v in node.operands):
            return None
        reason = f"the shape of its result depends on the data, and {self.name} needs fixed shapes"
        return Refusal(reason, Remedy.CONSTANTS)


def _costs_by_op(facts: files.Facts, usual: Costs) -> dict[str, Costs]:
    stated: dict[str, dict[str, float]] = {"": {}}
    for op, name, cost in facts.costs:
        stated.setdefault(op, {})[name] = cost
    by_op = {op: dataclasses.replace(usual, **stated[""] | own) for op, own in stated.items()}
    return dict.fromkeys(dict(facts.on_cpu).get(facts.chip, ()), FALLBACK) | by_op


def _nearest(node: Node, limited: Iterable[Limits], refusals: Iterable[Refusal | None]) -> Refusal:
    """The refusal that an argument lifts, or else that of an alternative for this type."""
    ranked = [
        ((refusal.remedy is not None, not limits.types or node.data_type in limits.types), refusal)
        for limits, refusal in zip(limited, refusals)
        if refusal
    ]
    return max(ranked, key=lambda item: item[0])[1]


def _has_floats_only(limits: Mapping[str, tuple[Limits, ...]]) -> bool:
    """A Cast from a float to an integer is of no use where nothing takes one."""
    if not limits or limits.keys() & _ON_BOOLEANS:
        return False
    types = [entry.types for entries in limits.values() for entry in entries]
    return all(names and all("float" in name for name in names) for names in types)
