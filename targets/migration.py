"""Reading the names of patterns in a stored target's `avoid` as they were meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

# (a pattern, the part that was split off from it) as format 1 has them, and that part's name today.
_PARTS = {
    ("bit_shift_by_powers", "left"): "left_shift_by_powers",
    ("comparison_in_floats", "with_constant"): "comparison_with_constant_in_floats",
    ("div_by_mul", "power_of_two"): "div_by_exact_mul",
    ("mul_by_div", "power_of_two"): "mul_by_exact_div",
    ("pool_3d_as_2d", "average"): "average_pool_3d_as_2d",
    ("reshape_without_allowzero", "by_expand"): "empty_reshape_by_expand",
}
_RENAMED = {  # these are one rule now, and are told apart by what it writes
    "gelu_from_parts": "activation_from_parts for Gelu",
    "swish_from_parts": "activation_from_parts for Swish",
    "tanh_gelu_from_parts": "activation_from_parts for Gelu",
}
_PROBED_APART = "left"  # entries with an operator and a type told this part from its origin


def migrated(avoid: Iterable[str]) -> Iterator[str]:
    for entry in avoid:
        name, separator, scope = entry.partition(" for ")
        whole, _, part = name.partition("__")
        if "(" in scope and name.endswith("_from_parts"):
            separator = scope = ""  # it names an expression that the rule may no longer have
        yield _RENAMED.get(name) or _PARTS.get((whole, part), name) + separator + scope
        for (origin, own), today in _PARTS.items():
            if name == origin and not (scope and own == _PROBED_APART):
                yield today + separator + scope
