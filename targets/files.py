"""Reading target files. docs/targets.md describes the format."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli

from decompose.errors import DecomposeError, unknown
from decompose.files import expanded
from decompose.ir import dtypes, schema
from decompose.targets.devices import DEVICES, Costs
from decompose.targets.faults import WrongValues, exclusion
from decompose.targets.limits import BROADCASTS, Limits
from decompose.targets.lists import listed_operators
from decompose.targets.migration import migrated
from decompose.targets.names import canonical, removed

FORMAT = 1
OLDEST_OPSET = 7
QUANTISED_TYPES = ("uint8", "int8", "uint16", "int16")
_FOLDER = Path(__file__).parent
_FACT_KEYS: dict[str, type] = {
    **dict.fromkeys(("description", "source", "evidence", "framework", "device", "chip"), str),
    **dict.fromkeys(("min_opset", "max_opset", "max_rank", "largest_wide_weight"), int),
    **dict.fromkeys(("static_shapes", "computes_in_float16", "finite_forms"), bool),
    **dict.fromkeys(("empty_outputs", "stored_outputs", "stored_empty_outputs"), bool),
    **dict.fromkeys(("empty_inputs", "scalar_inputs", "empty_tensors"), bool),
    **dict.fromkeys(("integer_only", "symmetric", "casts_in_float32", "float64_in_float32"), bool),
    **dict.fromkeys(("int64_inputs", "int64_constants", "integer_results"), str),
    **dict.fromkeys(("saturates_at", "infinite_constants", "reciprocal_shortfall"), float),
    "least_score_span": float,
}
_FILE_KEYS = _FACT_KEYS | {"format": int, "name": str, "extends": str, "ops": dict, "costs": dict}
_FILE_KEYS |= dict.fromkeys(
    ("operators", "without", "avoid", "favours", "needs", "caveats", "types"), list
)
_OPERATOR_LISTS = (
    "explicit",
    "unsigned_indices",
    "regroups_rows",
    "regroups_through",
    "saturates_early",
    "integers_in_float32",
    "narrow_constants",
    "unfused",
)
_FILE_KEYS |= dict.fromkeys(("exclude", "apart", "fused", "wrong_values", *_OPERATOR_LISTS), list)
_FILE_KEYS |= dict.fromkeys(("quantised_types", "float_only", "unfused_sizes"), list)
_FILE_KEYS |= dict.fromkeys(("also", "on_cpu"), dict)
_INPUT_LISTS = (
    *("constant", "stored", "variable", "nonnegative", "positive"),
    *("single", "within_data", "absent", "present"),
)
_LIMIT_KEYS: dict[str, type] = {
    **dict.fromkeys(("min_rank", "max_rank", "min_input_rank", "min_opset", "max_opset"), int),
    **dict.fromkeys(
        (
            "min_inputs",
            "max_inputs",
            "max_outputs",
            "max_batch",
            "kept_axes",
            "max_size",
            "min_last_size",
            "min_outputs",
        ),
        int,
    ),
    **dict.fromkeys(("types", "result_types", *_INPUT_LISTS), list),
    **dict.fromkeys(("input_types", "input_values", "max_values", "input_ranks"), dict),
    **dict.fromkeys(("empty", "dynamic", "finite", "single_constants", "uneven_pads"), bool),
    **dict.fromkeys(("wide_pads", "uneven_scales"), bool),
    **dict.fromkeys(("lossless", "cancels", "powers_of_two", "equal_batches"), bool),
    "broadcast": str,
}

OpLimits = dict[str, tuple[Limits, ...]]


@dataclasses.dataclass(frozen=True)
class Facts:
    """What holds for a whole target."""

    description: str = ""
    source: str = ""
    evidence: str = "stated"
    framework: str = "onnx"
    device: str | None = None  # if not stated, see `Rules.device`
    costs: tuple[tuple[str, str, float], ...] = ()  # (operator or '', name, cost), if not the usual
    chip: str = ""  # whose entry of `on_cpu` steers the plans
    finite_forms: bool = False  # a form for finite values only may win by being cheaper
    min_opset: int | None = None
    max_opset: int | None = None
    max_rank: int | None = None
    static_shapes: bool = False
    computes_in_float16: bool = False  # whatever types the model declares
    saturates_at: float = math.inf  # where its float16 stops, if it has no infinity and no NaN
    saturates_early: tuple[str, ...] = ()  # operators whose results then stop at 65,536
    infinite_constants: float = 0  # the size that the converter gives them, if it has one
    reciprocal_shortfall: float = 0  # if Div multiplies by a reciprocal, that is this much too low
    fused: tuple[str, ...] = ()  # 'Conv -> Mul': a scale that applies before the result is rounded
    casts_in_float32: bool = False  # a Cast of an input, or of another Cast, sees no rounding
    float64_in_float32: bool = False
    int64_inputs: str = ""  # if it has 32 bits for them: "wrap" or "clamp"
    int64_constants: str = ""
    integer_results: str = ""  # of int64 and int32 alike
    integers_in_float32: tuple[str, ...] = ()  # operators that compute their integers so
    unsigned_indices: tuple[str, ...] = ()  # operators that misread a computed negative index
    empty_tensors: bool = True  # whether a node may read or give a tensor with no elements
    empty_inputs: bool = True
    scalar_inputs: bool = True
    empty_outputs: bool = True  # whether an output may have no elements
    stored_outputs: bool = True  # whether it may be a constant that no node computes
    stored_empty_outputs: bool = True  # whether it may be both
    avoid: tuple[str, ...] = ()  # patterns whose nodes the toolchain gets wrong together
    favours: tuple[str, ...] = ()  # rules that its compiler rewards, though `costs` cannot tell
    needs: tuple[str, ...] = ()  # rules that mend its faults
    exclude: tuple[str, ...] = ()  # nodes, and combinations of nodes, that it gets wrong
    regroups_rows: tuple[str, ...] = ()  # operators whose rows its compiler reshapes
    regroups_through: tuple[str, ...] = ()  # and those that it moves that Reshape up through
    apart: tuple[str, ...] = ()  # chains of nodes that are right with another after the first
    explicit: tuple[str, ...] = ()  # operators whose default attributes it guesses differently
    wrong_values: tuple[WrongValues, ...] = ()
    on_cpu: tuple[tuple[str, tuple[str, ...]], ...] = ()  # by chip: what falls to its CPU
    quantised_types: tuple[str, ...] = ()  # of the codes that it computes on, if it says
    integer_only: bool = False  # it has no floats between its inputs and outputs
    symmetric: bool = False  # zero points must be 0
    float_only: tuple[str, ...] = ()  # 'Op' or 'Op on uint16': it is right in float alone
    largest_wide_weight: int = (
        0x7F70  # NPUs split a weight into two signed bytes, which hold 0x7F7F
    )
    least_score_span: float = 0  # with finer steps, its Softmax in 16 bits is wrong
    narrow_constants: tuple[str, ...] = ()  # operators whose constants must have 8 bits
    unfused: tuple[str, ...] = ()  # activations that are wrong in 16 bits right after a layer
    unfused_sizes: tuple[tuple[float, ...], ...] = ()  # least and greatest height, then width
    files: tuple[Path, ...] = ()  # those that it was read from
    caveats: tuple[str, ...] = ()  # what is known and no limit can say

    def __post_init__(self) -> None:
        _check_choice("evidence", self.evidence, ["stated", "defined", "documented", "measured"])
        _check_choice("framework", self.framework, ["onnx", "tensorflow"])
        _check_choice("device", self.device or "cpu", list(DEVICES))
        for name in ("int64_inputs", "int64_constants", "integer_results"):
            _check_choice(f"value of {name}", getattr(self, name) or "wrap", ["wrap", "clamp"])
        if not self.saturates_at >= 65504:
            raise DecomposeError(f"saturates_at is a number from 65504, not {self.saturates_at}")
        for _, name, cost in self.costs:
            _check_choice("cost", name, [field.name for field in dataclasses.fields(Costs)])
            if type(cost) not in (int, float) or not cost >= 0:
                raise DecomposeError(f"costs.{name} is a number from 0, not {cost!r}")
        named = [entry.partition(" on ")[2] for entry in self.float_only]
        for name in (*self.quantised_types, *filter(None, named)):
            _check_choice("quantised type", name, list(QUANTISED_TYPES))
        if self.chip:
            _check_choice("chip", self.chip, list(dict(self.on_cpu)))
        for name, least in (("min_opset", 1), ("max_opset", OLDEST_OPSET), ("max_rank", 1)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise DecomposeError(f"{name} is a whole number from {least}, not {value!r}")


def shipped() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def read(
    name_or_path: str | os.PathLike[str], within: tuple[Path, ...] = ()
) -> tuple[str, Facts, OpLimits]:
    """`within` are the files that extend this one."""
    path = _locate(os.fspath(name_or_path), within[-1].parent if within else Path())
    if path.resolve() in within:
        raise DecomposeError(f"{path.name} extends itself")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".toml":
            return _parse(tomli.loads(text), path, (*within, path.resolve()))
        return path.stem, Facts(files=(path,)), dict.fromkeys(listed_operators(text), (Limits(),))
    except UnicodeDecodeError as error:
        raise DecomposeError(f"{path}: save it as UTF-8 text ({error.reason})") from error
    except (OSError, tomli.TOMLDecodeError, DecomposeError) as error:
        raise DecomposeError(f"{path}: {error}") from error


def reference(name: str) -> str | Path:
    """What finds this target again from any folder."""
    return name.lower() if name.lower() in shipped() else _locate(name, Path()).resolve()


def _locate(name: str, folder: Path) -> Path:
    if name.lower() in shipped():
        return _FOLDER / f"{name.lower()}.toml"
    path = folder / expanded(name)
    if path.is_file():
        return path
    if path.suffix.lower() in (".toml", ".txt", ".csv", ".md") or os.sep in name:
        raise unknown("target file", name, map(str, path.parent.glob(f"*{path.suffix}")))
    raise unknown("target", name, shipped())


def _parse(
    table: dict[str, Any], path: Path, within: tuple[Path, ...]
) -> tuple[str, Facts, OpLimits]:
    if table.get("format", FORMAT) != FORMAT:
        advice = "upgrade decompose" if isinstance(table["format"], int) else "write a plain number"
        raise DecomposeError(f"format {table['format']!r} is not {FORMAT}; {advice}")
    if isinstance(table.get("ops"), list) and "operators" not in table:
        table["operators"] = table.pop("ops")
    _check_keys(table, _FILE_KEYS)
    _, base, limits = read(table["extends"], within) if "extends" in table else ("", Facts(), {})
    own: dict[str, Any] = {key: table[key] for key in _FACT_KEYS if key in table}
    for key in (
        "avoid",
        "favours",
        "needs",
        "caveats",
        "exclude",
        "apart",
        "fused",
        "float_only",
        *_OPERATOR_LISTS,
    ):
        if not all(isinstance(item, str) for item in table.get(key, ())):
            raise DecomposeError(f"{key} is a list of strings, not {table[key]!r}")
        own[key] = (*getattr(base, key), *table.get(key, ()))
    own["avoid"] = tuple(dict.fromkeys(migrated(own["avoid"])))
    own["exclude"] = tuple(exclusion(text).text for text in own["exclude"])
    for text in (t for t in own["apart"] + own["fused"] if not exclusion(t).steps[1:]):
        raise DecomposeError(f"apart and fused take chains such as 'Conv -> Mul', not {text!r}")
    own |= {key: tuple(map(canonical, own[key])) for key in _OPERATOR_LISTS}
    scoped = (entry.partition(" on ") for entry in own["float_only"])
    own["float_only"] = tuple(canonical(op) + on + kind for op, on, kind in scoped)
    own["quantised_types"] = tuple(table.get("quantised_types", base.quantised_types))
    sizes = table.get("unfused_sizes", ())
    if not all(
        isinstance(r, list) and [*map(isinstance, r, [int | float] * len(r))] == [True] * 4
        for r in sizes
    ):
        raise DecomposeError("unfused_sizes has rows of four numbers: two heights and two widths")
    own["unfused_sizes"] = tuple(map(tuple, sizes)) or base.unfused_sizes
    own["wrong_values"] = base.wrong_values
    if "wrong_values" in table:
        own["wrong_values"] = tuple(f for row in table["wrong_values"] for f in WrongValues.of(row))
    chips = table.get("on_cpu", {})
    _check_keys(chips, dict.fromkeys(chips, list))
    own["on_cpu"] = tuple((k, tuple(map(canonical, v))) for k, v in chips.items()) or base.on_cpu
    own["files"] = (*base.files, path)
    own["costs"] = (*base.costs, *_costs(table.get("costs", {})))
    uninherited: dict[str, Any] = {"description": "", "source": "", "evidence": "stated"}
    facts = dataclasses.replace(base, **uninherited | own)
    for name in table.get("operators", ()):
        limits.setdefault(canonical(name, facts.framework, limits), (Limits(),))
    for name, given in table.get("ops", {}).items():
        op = canonical(name, facts.framework, limits)
        alternatives = given if isinstance(given, list) and given else [given]
        limits[op] = tuple(_limits(op, entry, facts.framework) for entry in alternatives)
    for name, given in table.get("also", {}).items():
        if (op := canonical(name, facts.framework, limits)) not in limits:
            raise DecomposeError(f"also.{name} limits an operator that the target lacks")
        further = _limits(op, given, facts.framework)
        limits[op] = tuple(entry.with_also(further) for entry in limits[op])
    for name in table.get("without", ()):
        limits.pop(removed(name, facts.framework, limits), None)
    if "types" in table:
        limits = _with_types(limits, _types(table["types"]))
    if not limits:
        raise DecomposeError("it names no operator: give `operators` or `extends`")
    return table.get("name", path.stem), facts, limits


def _costs(table: dict[str, Any]) -> Iterator[tuple[str, str, float]]:
    for key, given in table.items():
        if isinstance(given, dict):
            yield from ((canonical(key), name, cost) for name, cost in given.items())
        else:
            yield "", key, given


def _with_types(limits: OpLimits, types: tuple[str, ...]) -> OpLimits:
    """Cast stays open: it is how other types get in and out."""
    return {
        op: tuple(
            entry if entry.types or op == "Cast" else dataclasses.replace(entry, types=types)
            for entry in alternatives
        )
        for op, alternatives in limits.items()
    }


def _limits(op: str, table: Any, framework: str) -> Limits:
    if not isinstance(table, dict):
        raise DecomposeError(f"ops.{op} is a table of limits, not {table!r}")
    own = {key: value for key, value in table.items() if key in _LIMIT_KEYS}
    attributes = {key: value for key, value in table.items() if key not in own}
    _check_keys(own, _LIMIT_KEYS)
    _check_choice("broadcast", own.get("broadcast", "any"), ["any", *BROADCASTS])
    if framework == "onnx" and (definition := schema.schema_of(op)):
        for key in attributes:
            _check_choice(f"key of ops.{op}", key, [*definition.attributes, *_LIMIT_KEYS])
        for key in (*_INPUT_LISTS, "input_types", "input_values", "max_values", "input_ranks"):
            choices = [
                *schema.input_names(op),
                *(definition.attributes if key in ("absent", "present", "max_values") else ()),
            ]
            for name in own.get(key, ()):
                if not isinstance(name, int):
                    _check_choice(f"input of {op}", name, choices)
    own |= {key: tuple(own.get(key, ())) for key in _INPUT_LISTS}
    own["input_values"] = {k: _numbers(v) for k, v in own.get("input_values", {}).items()}
    own["input_ranks"] = {k: _numbers(v) for k, v in own.get("input_ranks", {}).items()}
    own["max_values"] = {k: _numbers([v])[0] for k, v in own.get("max_values", {}).items()}
    own["input_types"] = {k: _types(v) for k, v in own.get("input_types", {}).items()}
    own["result_types"] = _types(own.get("result_types", []))
    own["types"] = _types(own["types"]) if "types" in own else None
    allowed = {k: _frozen(v if isinstance(v, list) else [v]) for k, v in attributes.items()}
    return Limits(**own, attributes=allowed)


def _types(names: Any) -> tuple[str, ...]:
    if not isinstance(names, list):
        raise DecomposeError(f"types are given as a list, not as {names!r}")
    for name in names:
        _check_choice("type", name, list(dtypes.NAMES))
    return tuple(names)


def _numbers(given: Any) -> tuple[float, ...]:
    if not isinstance(given, list) or not all(isinstance(item, int | float) for item in given):
        raise DecomposeError(f"a limit on values or ranks takes numbers, not {given!r}")
    return tuple(given)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _check_keys(table: dict[str, Any], kinds: dict[str, Any]) -> None:
    for key, value in table.items():
        _check_choice("key", key, list(kinds))
        if type(value) is not kinds[key] and (type(value), kinds[key]) != (int, float):
            raise DecomposeError(
                f"{key} takes a value of type {kinds[key].__name__}, not {value!r}"
            )


def _check_choice(kind: str, value: Any, choices: list[str]) -> None:
    if value not in choices:
        raise unknown(kind, str(value), choices)
