"""Sizes for a model's open inputs, on which its graph infers no fault and it runs."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator

from decompose.errors import DecomposeError
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import constant_arrays
from decompose.passes import PASSES
from decompose.passes.choose_opset import why_unrunnable
from decompose.passes.infer_types import infer_types
from decompose.passes.pin_inputs import with_defaults
from decompose.passes.state import Fitting
from decompose.runtime import samples
from decompose.runtime.session import RunFailure

Sizes = dict[str, int]  # by the name of a dimension
_FIRST_SIZE, _USUAL_SIZES = 224, (256, 128, 64, 32, 512, 1024, 16000)
_MAX_TRIALS, _MAX_RUNS = 80, 6
_MAX_RUN_BYTES = 1 << 31  # of weights. Advice is not worth loading more


@dataclasses.dataclass
class _Fault:
    progress: float  # how far the model got
    sizes: list[tuple[int, int]]  # (what it met, what it may have wanted), the likeliest first
    inputs: set[str | None] | None = None  # those behind it, if that is known


class ShapeSearch:
    """It changes the sizes behind the first fault to those that the fault suggests."""

    def __init__(self, fitting: Fitting) -> None:
        self._fitting, self._model, self._runs = fitting, fitting.document.runnable(), 0
        stored = constant_arrays(self._model.inputs)
        given = with_defaults(fitting.options.constants or {}, self._model.inputs)
        self._constants = {**stored, **given}
        self._open = [v for v in fitting.graph.inputs if not v.is_static and v.name not in stored]
        self._dims = {
            v.name or "": [f"{v.name}[{i}]" if d is None else d for i, d in enumerate(v.dims or ())]
            for v in self._open
        }

    def shapes(self) -> dict[str, list[int]] | None:
        if not self._open or any(value.dims is None or value.container for value in self._open):
            return None
        sizes: Sizes = {}
        for axis, name in (pair for dims in self._dims.values() for pair in enumerate(dims)):
            if isinstance(name, str):
                sizes[name] = min(sizes.get(name, _FIRST_SIZE), _FIRST_SIZE if axis else 1)
        for name in sizes:  # such as 'past + new'
            terms = [
                int(t) if t.isdecimal() else sizes.get(t, 0) for t in re.split(r" *\+ *", name)
            ]
            sizes[name] = sum(terms) if all(terms) else sizes[name]
        fault, trials = self._fault(sizes), 0
        while fault:
            for moved in self._moves(sizes, fault):
                if (trials := trials + 1) > _MAX_TRIALS or self._runs >= _MAX_RUNS:
                    return None
                if not (after := self._fault(moved)) or after.progress > fault.progress:
                    sizes, fault = moved, after
                    break
            else:
                return None
        return self._shapes(sizes)

    def _shapes(self, sizes: Sizes) -> dict[str, list[int]]:
        return {
            name: [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            for name, dims in self._dims.items()
        }

    def _moves(self, sizes: Sizes, fault: _Fault) -> Iterator[Sizes]:
        behind = (d for name, d in self._dims.items() if name in (fault.inputs or self._dims))
        names = [name for name in dict.fromkeys(itertools.chain(*behind)) if isinstance(name, str)]
        # Height and width, or two inputs' lengths, may have to move together.
        groups = [[name] for name in names]
        groups += ([n for n in names[start:] if sizes[n] > 1] for start in range(len(names)))
        changes = list(itertools.product(fault.sizes, filter(None, groups)))
        # First a size that the fault met as it is, and last one of 1, which is likely a batch.
        changes.sort(key=lambda c: (sizes[c[1][0]] != c[0][0], sizes[c[1][0]] == 1))
        seen = [sizes]
        for (met, wanted), group in changes:
            now, ratio = sizes[group[0]], wanted / (met or 1)
            sums = (now * ratio, now * ratio ** (1 / len(group)), now + wanted - met)
            for size in sums if met else [wanted]:
                moved = sizes | dict.fromkeys(group, round(size))
                if size >= 1 and math.isclose(size, round(size)) and moved not in seen:
                    seen.append(moved)
                    yield moved

    def _fault(self, sizes: Sizes) -> _Fault | None:
        fitting, usual = self._fitting, [(0, size) for size in _USUAL_SIZES]
        shapes = {**(fitting.options.shapes or {}), **self._shapes(sizes)}
        options = dataclasses.replace(fitting.options, shapes=shapes, constants=self._constants)
        trial = dataclasses.replace(fitting, options=options)
        try:
            for apply in PASSES[: PASSES.index(infer_types) + 1]:
                apply(trial)
            for index, node in enumerate(nodes := trial.graph.live_nodes()):
                if why := trial.legality.faults.get(node) or why_unrunnable(node):
                    before = Graph([], nodes, list(node.results)).live_nodes()
                    read = {value.name for earlier in before for value in earlier.operands}
                    return _Fault(index, _suggested(node, why) + usual, read)
        except DecomposeError:
            return _Fault(-1, usual)
        if why := self._why_it_fails(trial):
            return _Fault(math.inf, [(0, size) for size in _numbers(why)[::-1][:2]] + usual)
        return None

    def _why_it_fails(self, trial: Fitting) -> str | None:
        """Where the model cannot or is not to be run, its graph has the last word."""
        stored = {value for node in trial.graph.nodes for value in node.operands if value.constant}
        try:
            if not trial.options.verify or sum(v.known_bytes for v in stored) > _MAX_RUN_BYTES:
                return None
            self._model.load()
        except RunFailure:
            return None
        self._runs += 1
        constants = constant_arrays(trial.interface.pinned)
        try:
            samples.generated(trial.graph.inputs, lambda feeds: self._model.run(feeds | constants))
        except RunFailure as failure:
            return str(failure)
        return None


def _suggested(node: Node, why: str) -> list[tuple[int, int]]:
    """From its operands' sizes, and those that its message names."""
    if has(node.op, Trait.VIEW) and len(node.operands) == 2 and node.operands[1].is_constant:
        count, result = node.operands[0].known_elements, node.results[0]
        if result.is_static:
            return [(count, result.known_elements)]
        unit = math.prod(int(size) for size in node.operands[1].value.flat if size > 0)
        return [(0, _FIRST_SIZE + -_FIRST_SIZE % unit), (math.gcd(unit, count), unit)]  # multiples
    shapes = [value.shape[::-1] for value in node.operands if value.is_static]
    if at := info_of(node.op).shape_input:
        shapes += [tuple(v.value.ravel().tolist()[::-1]) for v in node.operands[at:] if v.constant]
    pairs = list(itertools.permutations(_numbers(why)[-2:], 2))
    for paired in (zip, itertools.product):
        pairs += [pair for a, b in itertools.permutations(shapes, 2) for pair in paired(a, b)]
    # Where nothing names it, a size of 1 would only broadcast.
    return [p for p in pairs if p[0] != p[1] and (1 not in p or why_unrunnable(node))]


def _numbers(message: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?<![\w.:/])[1-9]\d{0,4}\b", message)]
