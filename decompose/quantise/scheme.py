"""The types that one quantised model has to choose from."""

from __future__ import annotations

import dataclasses
import enum

from decompose.errors import DecomposeError
from decompose.formats.base import Dialect
from decompose.ir.quantisation import WIDE_OPSET, sample_pair
from decompose.targets.target import Rules


class Precision(enum.IntEnum):
    ASKED = 0
    WIDE = 1  # 16 bits
    FULL = 2  # for weights too
    FLOAT = 3


@dataclasses.dataclass(frozen=True)
class Scheme:
    rules: Rules
    codes: dict[Precision, str]
    per_channel: bool = True
    coded_bias: bool = True  # in int32

    @classmethod
    def of(cls, rules: Rules, asked: str) -> Scheme:
        wide = asked if "16" in asked else rules.wider_than(asked)
        wider = dict.fromkeys((Precision.WIDE, Precision.FULL), wide) if wide else {}
        return cls(rules, {Precision.ASKED: asked} | wider)

    def at_least(self, wanted: Precision, op: str) -> Precision:
        """The first in which the target computes `op`. That is FLOAT even if it has none."""
        able = (p for p, codes in self.codes.items() if self.rules.takes_quantised(op, codes))
        return next((precision for precision in able if precision >= wanted), Precision.FLOAT)

    def name(self, precision: Precision) -> str:
        return self.codes.get(precision, "float")

    def as_written(self, dialect: Dialect) -> Scheme:
        """Less what the dialect cannot write. Raises DecomposeError if that is the asked type."""
        asked = self.codes[Precision.ASKED]
        if reason := _why_unwritable(dialect, asked):
            raise DecomposeError(f"{self.rules.name} cannot be quantised to {asked}: {reason}")
        codes = {p: name for p, name in self.codes.items() if not _why_unwritable(dialect, name)}
        per_channel = not _why_unwritable(dialect, "int8", per_channel=True)
        bias = not dialect.why_illegal(sample_pair("int32")[1])
        return Scheme(self.rules, codes, per_channel, bias)


def usual_type(rules: Rules) -> str:
    return [*rules.facts.quantised_types, "uint8"][0]


def rules_for(rules: Rules, asked: str) -> Rules:
    """With an opset that has the scheme's types, as far as the target allows."""
    facts = rules.facts
    if facts.quantised_types and asked not in facts.quantised_types:
        has = " and ".join(facts.quantised_types)
        raise DecomposeError(f"{rules.name} computes on {has}, not on {asked}")
    wanted = WIDE_OPSET if Precision.WIDE in Scheme.of(rules, asked).codes else 13
    lowest = max(facts.min_opset or 0, min(wanted, facts.max_opset or wanted))
    return rules.with_facts(min_opset=lowest)


def _why_unwritable(dialect: Dialect, codes: str, per_channel: bool = False) -> str | None:
    refusals = map(dialect.why_illegal, sample_pair(codes, per_channel))
    return next((refusal.reason for refusal in refusals if refusal), None)
