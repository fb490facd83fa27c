"""Probes drawn from the operators' test cases, over types, constants and opsets."""

from __future__ import annotations

import collections
import copy
import dataclasses
import enum
import itertools
import random
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import onnx
from onnx import helper

from decompose.device.parts import declared
from decompose.device.verdicts import Judge, Outcome, Trial, Verdict
from decompose.ir import dtypes, schema
from decompose.ir.drawing import Case, Draw, Fixed
from decompose.ir.op_info import Trait, has
from decompose.patterns.cases.typical import TYPICAL
from decompose.planning.registry import builtin_cases
from decompose.runtime.session import ONNXRUNTIME, RunFailure, Session
from decompose.testing.case_models import model_of
from decompose.tools.probe.probes import Probe, at_opset, is_extreme

TYPES = (
    *("float32", "int64", "int32", "bool", "float16", "float64", "uint8", "int8"),
    *("int16", "uint16", "uint32", "uint64"),
)
_CHANGED_SHARE = 0.2
_ATTEMPTS = 4  # for one probe: a drawn node may be one that the opset or onnxruntime lacks


class Style(enum.Enum):
    ANY = enum.auto()
    TYPICAL = enum.auto()
    STORED = enum.auto()  # every input after the data is a constant, as weights are
    OPEN = enum.auto()  # the first size of each input is left open


def drawable_ops() -> list[str]:
    """The standard's default domain: a target that is to take more says so itself."""
    drawn = {schema.plain(op) for op in builtin_cases()}
    return sorted(op for op in drawn & schema.standard_ops() if "::" not in op)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """All that decides a probe. A choice that is None, missing or out of range is made anew."""

    op: str
    opset: int
    dtype: str
    style: Style
    stored: bool = False
    choices: tuple[int | None, ...] = ()


class Source:
    """The probes of one operator. Equal arguments give equal probes."""

    def __init__(self, op: str, opsets: range, seed: int) -> None:
        self.op, self._seed = op, seed
        self._recipes: dict[Probe, _Recipe] = {}
        self._forms: collections.Counter[Hashable] = collections.Counter()
        self._opsets = _one_per_version(op, opsets)
        newest = schema.schema_at(op, opsets[-1])
        known = newest is not None and op in builtin_cases() and bool(self._opsets)
        self._data = 1 if op == "Where" else 0
        allowed = newest.inputs[self._data].types if newest and known and newest.inputs else ()
        self.types = [name for name in TYPES if dtypes.schema_name(np.dtype(name)) in allowed]

    def probes(
        self, types: Sequence[str], series: str, style: Style = Style.ANY
    ) -> Iterator[Probe]:
        """Up to one probe for each item of `types`. Each series is different."""
        if style is Style.TYPICAL and self.op not in TYPICAL:
            return
        meanings = [op for op in builtin_cases() if schema.plain(op) == self.op]
        for index, dtype in enumerate(types):
            for attempt in range(_ATTEMPTS):
                chance = random.Random(f"{self._seed} {self.op} {series} {index} {attempt}")
                opset = chance.choice([self._opsets[-1], chance.choice(self._opsets)])
                op = chance.choice([self.op, chance.choice(meanings)])
                if probe := self._probe(_Recipe(op, opset, dtype, style), chance):
                    yield probe
                    break

    def near(self, probes: Sequence[Probe], count: int, series: str) -> Iterator[Probe]:
        """The same with a few choices changed, which tells a cause from what came with it."""
        recipes = [self._recipes[probe] for probe in probes if probe in self._recipes]
        for index, recipe in zip(range(count), itertools.cycle(recipes)):
            chance = random.Random(f"{self._seed} {self.op} {series} {index}")
            share = max(_CHANGED_SHARE, 1 / len(recipe.choices))
            choices = tuple(None if chance.random() < share else made for made in recipe.choices)
            opset = chance.choice(self._opsets) if chance.random() < share else recipe.opset
            varied = dataclasses.replace(recipe, opset=opset, choices=choices)
            probe = self._probe(varied, chance)
            if probe and self._forms[probe.form] == 1:  # a repeat would prove nothing
                yield probe

    def in_main_type(self, probe: Probe) -> Probe | None:
        """The same node on other data, which tells whether its type is to blame."""
        if probe not in self._recipes or probe.node.data_type == self.types[0]:
            return None
        recipe = dataclasses.replace(self._recipes[probe], dtype=self.types[0])
        return self._probe(recipe, random.Random(0))

    def _probe(self, recipe: _Recipe, chance: random.Random) -> Probe | None:
        made: list[int] = []

        def choose(low: int, high: int) -> int:
            old = recipe.choices[len(made)] if len(made) < len(recipe.choices) else None
            made.append(
                old if old is not None and low <= old <= high else chance.randint(low, high)
            )
            return made[-1]

        op, dtype = recipe.op, np.dtype(recipe.dtype)
        if recipe.style is Style.TYPICAL:
            case = TYPICAL[self.op](Draw(op := self.op, choose))
        else:
            case = builtin_cases()[op].draw(Draw(op, choose))
        stored = recipe.style is Style.STORED or chance.random() < 0.3
        stored = recipe.stored if recipe.choices else stored
        if (typed := self._retyped(case, dtype, stored)) is None:
            return None
        document, feeds = model_of(op, typed, [0] * (recipe.style is Style.OPEN))
        # A node on constants alone is folded, by the toolchain or else by the rewrite.
        model = at_opset(document.model, recipe.opset) if feeds else None
        trial = None if model is None else with_reference(model, feeds)
        if trial is None or not self._is_defined(trial, dtype) or not (probe := Probe.of(trial)):
            return None
        self._recipes[probe] = dataclasses.replace(recipe, stored=stored, choices=tuple(made))
        self._forms[probe.form] += 1
        return probe

    def _is_defined(self, trial: Trial, dtype: np.dtype) -> bool:
        integers = [array for array in trial.expected if array.dtype.kind in "iu"]
        # A float that an integer type cannot hold has no defined cast.
        doubtful = self.op == "Cast" and dtype.kind == "f" and bool(integers)
        return not doubtful and not any(map(is_extreme, integers))

    def _retyped(self, case: Case, dtype: np.dtype, stored: bool) -> Case | None:
        """With the data in `dtype`."""
        definition = schema.schema_of(self.op)
        assert definition is not None
        variable, inputs = definition.inputs[self._data].type_str, []
        for index, given in enumerate(case.inputs):
            if given is not None:
                array = np.asarray(given.value if isinstance(given, Fixed) else given)
                if array.dtype.name not in (*TYPES, "bfloat16"):
                    return None
                fixed, formal = isinstance(given, Fixed), schema.formal(definition.inputs, index)
                is_data = formal.type_str == variable and formal.is_homogeneous
                if (is_data or not fixed) and not has(self.op, Trait.TESTS_FINITE):
                    array = _tamed(array)
                array = _converted(array, dtype) if is_data else array
                given = Fixed(array) if fixed or (stored and index > self._data) else array
            inputs.append(given)
        return dataclasses.replace(case, inputs=inputs)


def listed(op: str, opset: int) -> Iterator[Probe]:
    """What patterns rely on, and draws would miss."""
    makers = {Trait.COMPARES: _unordered, Trait.WRAPS: _overflows}
    special = [case for trait, make in makers.items() if has(op, trait) for case in make()]
    for case in _conversions() if op == "Cast" else special:
        document, feeds = model_of(op, case)
        model = at_opset(document.model, opset)
        trial = None if model is None else with_reference(model, feeds)
        if trial is not None and (probe := Probe.of(trial)):
            yield probe


def _unordered() -> Iterator[Case]:
    """No comparison with NaN holds, which vector instructions may get wrong."""
    for dtype in (np.float32, np.float16, np.float64):
        ends = np.array([np.nan, np.inf, -np.inf, 0, 1], dtype)
        yield Case(np.meshgrid(ends, ends), {})
        yield Case([ends, Fixed(np.array(0, dtype))], {})


def _overflows() -> Iterator[Case]:
    """Narrow integers wrap round, where vector instructions may saturate."""
    for dtype in (np.int8, np.uint8, np.int16, np.uint16):
        ends = np.array([np.iinfo(dtype).min, 2, np.iinfo(dtype).max], dtype)
        yield Case(np.meshgrid(ends, ends), {})


def _conversions() -> Iterator[Case]:
    """A Cast between every two types."""
    for source, result in itertools.permutations(map(np.dtype, TYPES), 2):
        signed = source.kind == "i" or (source.kind == "f" and result.kind != "u")
        rows = [[0, 1, 2.75], [100, 7.5, -2.75 if signed else 3]]
        if source.kind in "iu":  # patterns rely on a cast that wraps round
            rows.append([200, 40000, 70000])
        values = np.array(rows).astype(np.int64 if source.kind in "iu" else float).astype(source)
        for data in (values, values[1], values[1, 0]):
            yield Case([data], {"to": dtypes.to_code(result)})


def examine(trial: Trial, judge: Judge) -> Verdict:
    """The verdict, which for a wrong answer also says whether the values are to blame."""
    verdict = judge(trial)
    again = _on_mild_values(trial) if verdict.outcome is Outcome.WRONG else None
    return dataclasses.replace(verdict, by_values=again is not None and judge(again).right)


def _on_mild_values(trial: Trial) -> Trial | None:
    """With normal random floats, positive ones if need be, or integers that cannot overflow."""
    integers = all(array.dtype.kind in "iu" for array in trial.feeds.values())
    if integers and has(trial.model.graph.node[-1].op_type, Trait.WRAPS):
        ones = {name: np.ones_like(array) for name, array in trial.feeds.items()}
        return with_reference(copy.deepcopy(trial.model), ones)
    chance = np.random.default_rng(0)
    floats = {k: a for k, a in trial.feeds.items() if dtypes.is_float(a.dtype) and a.size}
    for draw in (chance.standard_normal, chance.random) if floats else ():
        mild = {name: np.asarray(draw(array.shape), array.dtype) for name, array in floats.items()}
        again = with_reference(copy.deepcopy(trial.model), trial.feeds | mild)
        if again is not None and not any(map(is_extreme, again.expected)):
            return again
    return None


def with_reference(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> Trial | None:
    """With onnxruntime's results, and the outputs declared as toolchains need them."""
    try:
        expected = Session(ONNXRUNTIME, model.SerializeToString()).run(feeds)
    except RunFailure:
        return None
    if not all(isinstance(a, np.ndarray) and a.dtype.name in TYPES for a in expected):
        return None
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for info, known, array in zip(model.graph.output, inferred, expected):
        if schema.typed_value(known.type).is_static:
            info.CopyFrom(declared(info.name, array))
        else:
            code = dtypes.to_code(array.dtype)
            info.CopyFrom(helper.make_tensor_value_info(info.name, code, [None] * array.ndim))
    return Trial(model, feeds, expected)


def _one_per_version(op: str, opsets: range) -> list[int]:
    """The last opset of each version of the operator."""
    known = {opset: schema.schema_at(op, opset) for opset in opsets}
    return list({s.since_version: opset for opset, s in known.items() if s}.values())


def _tamed(array: np.ndarray) -> np.ndarray:
    """Without huge numbers, or subnormal ones, which most toolchains take for 0."""
    if not dtypes.is_float(array.dtype):
        return np.asarray(np.fmod(array, 1000)) if is_extreme(array) else array
    size = np.abs(array.astype(float))
    normal = np.where((size > 0) & (size < np.finfo(np.float32).tiny), 0, array)
    return np.where(size < 1e30, normal, 1).astype(array.dtype)


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype == dtype:
        return array
    wide = array.astype(np.float64)
    if dtype.kind == "b":
        return np.asarray(wide > 0)
    if dtype.kind in "iu":  # far enough from zero to overflow eight bits and to leave remainders
        wide = np.trunc(wide * 40) if dtypes.is_float(array.dtype) else wide
        limits = np.iinfo(dtype)
        wide = np.clip(np.abs(wide) if dtype.kind == "u" else wide, limits.min, limits.max)
    elif not dtypes.is_float(array.dtype):
        wide = wide * 0.3
    with np.errstate(all="ignore"):
        return np.asarray(wide).astype(dtype)
