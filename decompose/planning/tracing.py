"""Running a pattern on symbolic tensors, to learn what it emits."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from decompose.analysis.exactness import demand, mark_exact
from decompose.analysis.finiteness import mark_not_finite
from decompose.analysis.inference import Inference
from decompose.authoring import Pattern
from decompose.errors import DecomposeError, Refusal, Remedy, gist
from decompose.ir import dtypes, schema, terms
from decompose.ir.budget import Budget, Sampled
from decompose.ir.builder import Builder
from decompose.ir.conditions import Conditions
from decompose.ir.constant import EAGER_ELEMENTS
from decompose.ir.node import Graph, Mapping, Node, copy_node
from decompose.ir.op_info import Trait, has
from decompose.ir.site import Site
from decompose.ir.tensor import Tensor
from decompose.ir.terms import Match
from decompose.ir.value import Exactness, NotFinite, Value
from decompose.planning.registry import Registry, Use

ROUNDING_ULPS = 8  # an approximation this close counts as the type's own rounding
_Parameter = inspect.Parameter


@dataclasses.dataclass(frozen=True)
class Trace:
    """What a pattern emitted, and the limits that it needed."""

    graph: Graph
    needs: dict[Remedy, int]
    scale: float = 1  # the whole is this many times `graph`, which is then only its beginning


def exceeds_rounding(pattern: Pattern, node: Node) -> bool:
    floats = [value.dtype for value in node.results if dtypes.is_float(value.element)]
    return pattern.error > ROUNDING_ULPS * min(map(dtypes.epsilon, floats), default=0)


def risk_of(pattern: Pattern, node: Node) -> Refusal | None:
    """Why a pattern that is right alone may be wrong at this place in the graph."""
    if pattern.rounds and (need := max(value.exactness for value in node.results)):
        reason = (
            f"a Floor, Cast or comparison needs its exact result, and {pattern.name} may miss that"
            " by a rounding step"
        )
        return Refusal(reason, Remedy.APPROXIMATE if need is Exactness.WANTED else None)
    if pattern.finite and has(node.op, Trait.SELECTS):
        worst = max(value.not_finite for value in node.operands)
        if worst is NotFinite.NAN or (worst and not pattern.takes_infinity):
            what = "NaN" if worst is NotFinite.NAN else "infinity"
            reason = f"finite inputs can bring {what} to it, which its replacement cannot discard"
            return Refusal(reason, Remedy.APPROXIMATE)
    return None


class Tracer:
    """Traces patterns. The inputs of a trace match `node.operands`, its outputs `node.results`.

    A fault in a caller's pattern is an error. One in ours only rules that pattern out, unless
    `strict`, as in tests.
    """

    def __init__(self, registry: Registry, conditions: Conditions, strict: bool = False) -> None:
        self._strict = strict
        self.registry = registry
        self.conditions = conditions
        self.inference = Inference(self.define)
        self._definitions: dict[Hashable, Graph | None] = {}
        self.refusals: dict[Pattern, str] = {}  # the last of each
        self._defining: set[str] = set()
        # Shared by the searches for each dialect. A body may be edited, so its node is not here.
        self.searched: dict[Hashable, dict[Pattern, Trace | Refusal]] = collections.defaultdict(
            dict
        )

    def builder(self, node: Node) -> Builder:
        return Builder(self.inference, self.conditions, node)

    def define(self, node: Node) -> Graph | None:
        """The node as simpler ones, by the first pattern that holds."""
        if node.op in self._defining:
            return None
        if (key := node.signature) not in self._definitions:
            self._defining.add(node.op)
            try:
                self._definitions[key] = self._first_trace(node)
            finally:
                self._defining.remove(node.op)
        return self._definitions[key]

    def definitions(self, node: Node) -> Iterator[Graph | Refusal]:
        """By each pattern in turn."""
        for pattern in (pattern for tier in self.registry.tiers(node.op) for pattern in tier):
            try:
                yield self.trace(pattern, node).graph
            except Refusal as refusal:
                yield refusal.with_traceback(None)

    def _first_trace(self, node: Node) -> Graph | None:
        for graph in self.definitions(node):
            outputs = graph.outputs if isinstance(graph, Graph) else []
            if outputs and all(v.element is not None or v.container is not None for v in outputs):
                return cast(Graph, graph)
        return None

    def trace(self, pattern: Pattern, node: Node) -> Trace:
        """Raises Refusal where the pattern does not hold."""
        with self._trying(pattern, node.op, node):
            return self._trace(pattern, node)

    def trace_match(self, pattern: Pattern, site: Site, root: Node, match: Match) -> Graph:
        """The inputs of the graph are those of the site's that it reads. Raises Refusal."""
        with self._trying(pattern, site.op, root):
            given = (match.tensors[name] for name in terms.parse(site.op).variables)
            inputs = [site.read(v) if type(v) is tuple else site.read([v])[0] for v in given]
            keywords = dict(match.attributes)
            for parameter in _parameters(pattern.function):
                if parameter.kind is _Parameter.VAR_KEYWORD:
                    keywords |= keywords.pop(parameter.name, {})
            returned = _called(pattern, root, site, inputs, keywords)
            outputs = _outputs(pattern, root, returned, None, exactly=True)
            self._admit(pattern, root)
            graph = site.finish([], outputs)
            if pattern.finite and any(value.not_finite for value in site.values.values()):
                raise Refusal("finite inputs can bring it what its replacement cannot discard")
            if any(self.registry.avoids(Use(pattern, n.op, n.data_type)) for n in graph.nodes):
                raise Refusal(f"the target avoids what {pattern.name} would write")
            graph.inputs = [value for value in graph.captures() if value in site.values]
            return self._marked(graph, root)

    @contextlib.contextmanager
    def _trying(self, pattern: Pattern, op: str, node: Node) -> Iterator[None]:
        try:
            if self.registry.avoids(Use(pattern, op, node.data_type)):
                raise Refusal(f"the toolchain fails on {pattern.name} for {node.data_type}")
            yield
        except DecomposeError as fault:
            if self._strict or self.registry.own:
                raise
            raise Refusal(str(fault)) from fault
        except Refusal as refusal:
            self.refusals[pattern] = refusal.reason
            raise

    def _trace(self, pattern: Pattern, node: Node) -> Trace:
        budget = Budget(self.conditions, node)
        budget.hold_results(node)
        b = Builder(self.inference, self.conditions, node, budget)
        operands = [b.adopt(value) for value in node.operands]
        given = iter(operands)
        inputs = [None if value is None else next(given) for value in node.inputs]
        _name_inputs(node, inputs)
        captured: Mapping = dict(zip(node.operands, operands))
        attributes = copy_node(node, captured).attributes if node.bodies else node.attributes
        half = next((x.dtype for x in operands if x.element in dtypes.HALVES), None)
        if pattern.wide:
            inputs = [_widen(x) for x in inputs]
        arguments, keywords = _bind(pattern, node.op, inputs, attributes)
        try:
            returned = _called(pattern, node, b, arguments, keywords)
        except Sampled as sample:
            beginning = Graph([*operands], sample.nodes, [])
            return Trace(self._marked(beginning, node), budget.needs, sample.scale)
        outputs = _outputs(pattern, node, returned, half if pattern.wide else None)
        self._admit(pattern, node)
        return Trace(self._marked(b.finish(operands, outputs), node), budget.needs)

    def _admit(self, pattern: Pattern, node: Node) -> None:
        if exceeds_rounding(pattern, node) and not self.conditions.approximate:
            reason = (
                f"the closest form errs by up to {pattern.error:.0e}, more than the type rounds"
            )
            raise Refusal(reason, Remedy.APPROXIMATE)
        if (risk := risk_of(pattern, node)) and not (risk.remedy and self.conditions.approximate):
            raise risk

    def _marked(self, graph: Graph, node: Node) -> Graph:
        for output, result in zip(graph.outputs, node.results):
            demand([output], result.exactness)
        mark_exact(graph, self.define)
        if self.conditions.tracks_nan:
            mark_not_finite(graph, self.define, EAGER_ELEMENTS)
        return graph


def builtin_definition(node: Node) -> Graph | None:
    """The node as simpler ones, whatever the target."""
    return Tracer(Registry(), Conditions()).define(node)


def _called(
    pattern: Pattern, node: Node, b: Builder, inputs: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    try:
        return _by_position(pattern.function)(b, *inputs, **keywords)
    except (Refusal, Sampled, DecomposeError, MemoryError):  # no plan may depend on free memory
        raise
    except Exception as error:
        raise _fault(pattern, node, f"raised {type(error).__name__}: {gist(error)}") from error


@functools.cache
def _by_position(function: Callable[..., Any]) -> Callable[..., Any]:
    """So that an input may be called `pads` although an attribute in `**conv` is."""
    if not inspect.isfunction(function) or not function.__code__.co_flags & inspect.CO_VARKEYWORDS:
        return function
    code = function.__code__.replace(co_posonlyargcount=function.__code__.co_argcount)
    copy = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _name_inputs(node: Node, inputs: Sequence[Tensor | None]) -> None:
    names = schema.input_names(node.op)
    for index, x in enumerate(inputs):
        if x is not None:
            x.hint = f"its input {names[index]!r}" if index < len(names) else f"its input {index}"


def _widen(x: Tensor | None) -> Tensor | None:
    if x is None or x.element not in dtypes.HALVES:
        return x
    wide = x.cast(np.float32)
    wide.hint = x.hint
    return wide


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[1:]


def _bind(
    pattern: Pattern, op: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any]
) -> tuple[list[Tensor | None], dict[str, Any]]:
    parameters = _parameters(pattern.function)
    kinds = [parameter.kind for parameter in parameters]
    positions = kinds.count(_Parameter.POSITIONAL_ONLY) + kinds.count(
        _Parameter.POSITIONAL_OR_KEYWORD
    )
    arguments = [*inputs, *[None] * (positions - len(inputs))]
    if _Parameter.VAR_POSITIONAL not in kinds:
        for extra in arguments[positions:]:
            if extra is not None:
                raise Refusal(f"{extra.hint} must be absent")
        del arguments[positions:]
    keywords = {
        parameter.name: None if parameter.default is parameter.empty else parameter.default
        for parameter in parameters
        if parameter.kind is _Parameter.KEYWORD_ONLY
    }
    for name, value in attributes.items():
        if name in keywords or _Parameter.VAR_KEYWORD in kinds:
            keywords[name] = value
        elif isinstance(value, np.ndarray) or value != schema.defaults(op).get(name):
            raise Refusal(f"its attribute {name} must be left at its default")
    return arguments, keywords


def _outputs(
    pattern: Pattern, node: Node, returned: Any, half: np.dtype | None, exactly: bool = False
) -> list[Tensor]:
    values = list(returned) if isinstance(returned, list | tuple) else [returned]
    if returned is None or not all(v is None or isinstance(v, Tensor) for v in values):
        raise _fault(
            pattern, node, f"returned {type(returned).__name__}, not the builder's tensors"
        )
    outputs = []
    for index, wanted in enumerate(node.outputs):
        if wanted is None:
            continue
        if index >= len(values) or (output := values[index]) is None:
            raise Refusal(f"its output {index} must be unused")
        if half is not None and output.element == np.float32:
            output = output.cast(half if wanted.element is None else wanted.element)
        if exactly and (_conflict(output, wanted) or (wanted.is_static and not output.is_static)):
            raise Refusal(f"it gives {output!r} for {wanted!r}, as a number broadcasts")
        # A custom operator's declared types may be stale, and its pattern is what defines it.
        if schema.schema_of(node.op) is not None and _conflict(output, wanted):
            raise _fault(pattern, node, f"returned {output!r} for an output of {wanted!r}")
        outputs.append(output)
    return outputs


def _conflict(a: Value, b: Value) -> bool:
    if a.element is not None and b.element is not None and a.element != b.element:
        return True
    if a.dims is None or b.dims is None:
        return False
    sizes = [(x, y) for x, y in zip(a.dims, b.dims) if isinstance(x, int) and isinstance(y, int)]
    return len(a.dims) != len(b.dims) or any(x != y for x, y in sizes)


def _fault(pattern: Pattern, node: Node, what: str) -> DecomposeError:
    return DecomposeError(f"pattern {pattern.name}, on {node.op} {node.label!r}, {what}")
