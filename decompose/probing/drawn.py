"""Probes drawn from the operators' test cases, over types, constants and opsets."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper

from decompose.graph import dtypes, schema
from decompose.graph.drawing import Case, Draw, Fixed
from decompose.planning.registry import builtin_cases
from decompose.probing.everyday import EVERYDAY
from decompose.probing.judging import Trial
from decompose.probing.localising import declared
from decompose.probing.probes import Probe, is_extreme, respelled
from decompose.running.runtime import ONNXRUNTIME, RunFailure, Session
from decompose.testing.case_models import model_of

TYPES = (
    *("float32", "int64", "int32", "bool", "float16", "float64", "uint8", "int8"),
    *("int16", "uint16", "uint32", "uint64"),
)
_ABOUT_EXTREMES = ("IsInf", "IsNaN")
_ATTEMPTS = 4  # for one probe: a drawn node may be one that the opset or onnxruntime lacks


class Style(enum.Enum):
    ANY = enum.auto()
    EVERYDAY = enum.auto()
    STORED = enum.auto()  # every input after the data is a constant, as weights are
    OPEN = enum.auto()  # the first size of each input is left open


def drawable_ops() -> list[str]:
    """The standard's default domain: a target that is to take more says so itself."""
    drawn = {schema.plain(op) for op in builtin_cases()}
    return sorted(op for op in drawn & schema.standard_ops() if "::" not in op)


class Source:
    """The probes of one operator. Equal arguments give equal probes."""

    def __init__(self, op: str, opsets: range, seed: int) -> None:
        self.op, self._seed = op, seed
        self._seeds: dict[Probe, tuple[str, Style]] = {}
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
        for index, dtype in enumerate(() if self._lacks(style) else types):
            for attempt in range(_ATTEMPTS):
                seed = f"{self._seed} {self.op} {series} {index} {attempt}"
                if probe := self._probe(seed, np.dtype(dtype), style):
                    self._seeds[probe] = seed, style
                    yield probe
                    break

    def in_main_type(self, probe: Probe) -> Probe | None:
        """The same node on other data, which tells whether its type is to blame."""
        if probe not in self._seeds or probe.node.data_type == self.types[0]:
            return None
        seed, style = self._seeds[probe]
        return self._probe(seed, np.dtype(self.types[0]), style)

    def _lacks(self, style: Style) -> bool:
        return style is Style.EVERYDAY and self.op not in EVERYDAY

    def _probe(self, seed: str, dtype: np.dtype, style: Style) -> Probe | None:
        chance = random.Random(seed)
        opset = chance.choice([self._opsets[-1], chance.choice(self._opsets)])
        meanings = [op for op in builtin_cases() if schema.plain(op) == self.op]
        op = chance.choice([self.op, chance.choice(meanings)])
        op, draw = (
            (self.op, EVERYDAY[self.op])
            if style is Style.EVERYDAY
            else (op, builtin_cases()[op].draw)
        )
        case = draw(Draw(op, chance.randint))
        stored = style is Style.STORED or chance.random() < 0.3
        if (typed := self._retyped(case, dtype, stored)) is None:
            return None
        document, feeds = model_of(op, typed, dynamic=style is Style.OPEN)
        if (model := respelled(document.model, opset)) is None:
            return None
        trial = with_reference(model, feeds)
        if trial is None or any(a.dtype.kind in "iu" and is_extreme(a) for a in trial.expected):
            return None
        # A float that an integer type cannot hold has no defined cast.
        if self.op == "Cast" and dtype.kind == "f" and trial.expected[0].dtype.kind in "iu":
            return None
        return Probe.of(trial)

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
                if (is_data or not fixed) and self.op not in _ABOUT_EXTREMES:
                    array = _tamed(array)
                array = _converted(array, dtype) if is_data else array
                given = Fixed(array) if fixed or (stored and index > self._data) else array
            inputs.append(given)
        return dataclasses.replace(case, inputs=inputs)


def conversions(opset: int) -> Iterator[Probe]:
    """A Cast between every two types: every lowering needs them, and draws would miss some."""
    for source, result in itertools.permutations(map(np.dtype, TYPES), 2):
        signed = source.kind == "i" or (source.kind == "f" and result.kind != "u")
        rows = [[0, 1, 2.75], [100, 7.5, -2.75 if signed else 3]]
        if source.kind in "iu":  # patterns rely on a cast that wraps round
            rows.append([200, 40000, 70000])
        values = np.array(rows).astype(np.int64 if source.kind in "iu" else float).astype(source)
        for data in (values, values[1], values[1, 0]):
            document, feeds = model_of("Cast", Case([data], {"to": dtypes.to_code(result)}))
            model = respelled(document.model, opset)
            trial = None if model is None else with_reference(model, feeds)
            if trial is not None and (probe := Probe.of(trial)):
                yield probe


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
    if not is_extreme(array):
        return array
    if dtypes.is_float(array.dtype):
        return np.where(np.abs(array.astype(float)) < 1e30, array, 1).astype(array.dtype)
    return np.asarray(np.fmod(array, 1000))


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
