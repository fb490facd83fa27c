"""From a model that fits in float to one in integers, and what that costs in accuracy."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
import onnx

from decompose.errors import DecomposeError, Refusal, UnsupportedError
from decompose.formats.base import Document
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir.quantisation import DEQUANTISE, QUANTISE
from decompose.ir.value import constant_arrays
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.quantise import search
from decompose.quantise.errors import errors_of
from decompose.quantise.network import Network
from decompose.quantise.plan import Plan
from decompose.quantise.quantiser import quantised
from decompose.quantise.rescue import with_rescued_outputs
from decompose.quantise.roles import EXACT, Roles, known_plan
from decompose.quantise.scheme import Precision, Scheme
from decompose.runtime import samples
from decompose.runtime.session import RunFailure
from decompose.targets.target import Rules
from decompose.verify.agreement import is_float_array
from decompose.weights.stubs import copied

Refit = Callable[[Rules, bool], tuple[Fitting, Document] | None]
_OTHER_FORMS = 4
_WORTH = 2  # integers are taken to be this many times as fast as floats


@dataclasses.dataclass
class Form:
    """One way to lower the model, and how to quantise that."""

    fitting: Fitting
    document: OnnxDocument
    roles: Roles
    plan: Plan
    plain_errors: Callable[[], dict[str, float]]

    def stranded(self) -> dict[str, set[str]]:
        """The replaced nodes that hold floats which another form might do without, by operator."""
        integer_only, found = self.plan.scheme.rules.facts.integer_only, dict[str, set[str]]()
        for node in self.plan.islands:
            if (owner := self.roles.owner(node)) and (
                integer_only or self.plan.reasons.get(node.name) != EXACT
            ):
                found.setdefault(owner.op, set()).add(owner.label)
        return found

    def work(self, labels: set[str]) -> float:
        return sum(
            item.lowering.cost.work * sum(node.label in labels for node in item.nodes)
            for item in self.fitting.replacements
        )

    def blocked(self) -> dict[tuple[str, str], Refusal]:
        """By operator and label: what an integer-only target cannot take."""
        rules, found = self.plan.scheme.rules, {}
        for node in self.plan.islands if rules.facts.integer_only else ():
            why = self.plan.reasons.get(node.name, "it has a body")
            reason = f"it would stay in float, as {why}, and {rules.name} has only integers"
            found[self.roles.owner(node) or (node.op_type, node.name)] = Refusal(reason)
        return found


class Quantising:
    def __init__(self, source: Document, options: Options, asked: str) -> None:
        if not isinstance(source, OnnxDocument):
            raise DecomposeError(f"only ONNX models are quantised, which {source.label} is not")
        if any(node.op_type in (QUANTISE, DEQUANTISE) for node in source.model.graph.node):
            raise DecomposeError(f"{source.label} is quantised already: rewrite it as it is")
        if options.inputs is None or not samples.listed(options.inputs):
            raise DecomposeError("quantising takes its ranges from real samples: give inputs")
        if options.partial:
            raise DecomposeError("a partial model is not quantised: split it, and quantise a part")
        self._source, self._options, self._asked = source, options, asked
        self._inputs = options.inputs

    def best_form(self, fitting: Fitting, result: Document, refit: Refit) -> Form:
        """`refit` lowers the model under other rules, with or without repairs, if it then fits.

        Repairs for float16 add nodes that integers do not need, unless they are short of range too.
        """
        self._first = fitting
        if fitting.notes.repairs and (unrepaired := refit(fitting.rules, False)):
            form = self._in_integers(*unrepaired, refit)
            own = (node for node in form.plan.islands if not form.roles.owner(node))
            if all(form.plan.reasons.get(node.name) == EXACT for node in own):
                errors = search.tried(form.plan, form.plan.network.outputs)
                if max(errors.values(), default=0) <= search.WRECKED:
                    return form
        return self._in_integers(fitting, result, refit)

    def _in_integers(self, fitting: Fitting, result: Document, refit: Refit) -> Form:
        """Where replacements stay in float, other patterns are tried."""
        form, tries, rules = self._form(fitting, result), _OTHER_FORMS, fitting.rules
        for op, labels in form.stranded().items():
            other_rules, latest = rules, form.fitting
            while tries and (avoid := [*_outermost_uses(latest, labels)]):
                tries, other_rules = tries - 1, other_rules.extended(avoid=avoid)
                if (other := refit(other_rules, fitting.options.repair)) is None:
                    break
                latest, trial = other[0], dataclasses.replace(form, fitting=other[0])
                if not rules.facts.integer_only and trial.work(labels) > _WORTH * form.work(labels):
                    break
                if op not in (trial := self._form(*other)).stranded():
                    form, rules = trial, other_rules
                    break
        if form.blocked():
            return form
        form.plan = plan = with_rescued_outputs(form.plan, self._options.progress)
        if self._options.quantize and plan.islands == plan.network.computing:
            why = plan.reasons.get(plan.islands[0].name, "it has a body")
            raise UnsupportedError(f"no node of {result.label} can be quantised, as {why}")
        return form

    def _form(self, fitting: Fitting, result: Document) -> Form:
        assert isinstance(result, OnnxDocument)
        try:
            network = self._network(result, skipped=True)
        except RunFailure as failure:
            raise DecomposeError(f"the model fails on a sample: {failure}") from failure
        if not network.computing:
            raise DecomposeError(f"{result.label} computes nothing in float32, so is not quantised")
        roles = Roles.of(fitting, result.model)
        plan = known_plan(network, self._scheme(fitting), roles)
        fused = self.plain if roles.owners else None
        plan = search.with_accurate_replacements(plan, roles, fused, self._options.progress)
        return Form(fitting, result, roles, plan, self.plain_errors)

    def _scheme(self, fitting: Fitting) -> Scheme:
        scheme = Scheme.of(fitting.rules, self._asked)
        if self._options.quantize:
            return scheme.as_written(fitting.dialect)
        return dataclasses.replace(scheme, per_channel=False)  # another quantiser will write it

    def _network(self, document: OnnxDocument, skipped: bool) -> Network:
        """`skipped` tells whether the inputs that became constants are gone from the model."""
        constants = constant_arrays(self._first.interface.pinned)
        inputs = [value for value in document.runnable().inputs if value.name not in constants]
        feeds = samples.given(self._inputs, inputs, constants)
        for name in (v.name for v in inputs if v.is_constant and any(v.name in f for f in feeds)):
            raise DecomposeError(
                f"the input {name!r} has a stored value, which a quantiser takes for a weight:"
                " leave it out of the samples, or take the value out of the model"
            )
        for number, name in ((i, n) for i, f in enumerate(feeds, 1) for n in f if _has_nan(f[n])):
            raise DecomposeError(f"sample {number} has NaN in {name!r}, which gives it no range")
        model = copied(document.model)
        if not skipped:
            _store(model.graph, constants)
        return Network(model, feeds, self._options.progress)

    @functools.cached_property
    def plain(self) -> Plan | None:
        """For the original, with nothing known of it. None if that does not run."""
        try:
            network = self._network(self._source, skipped=False)
        except RunFailure:
            return None
        scheme = self._scheme(self._first)
        per_channel = scheme.per_channel and self._source.opsets.get("", 0) >= 13
        asked = {Precision.ASKED: self._asked}
        return Plan.plain(network, Scheme(scheme.rules, asked, per_channel))

    def plain_errors(self) -> dict[str, float]:
        try:
            return output_errors(quantised(self.plain), self.plain.network) if self.plain else {}
        except RunFailure:
            return {}


def output_errors(model: onnx.ModelProto, network: Network) -> dict[str, float]:
    return errors_of(model, network, list(dict.fromkeys(network.outputs)), network.samples)


def _has_nan(sample: np.ndarray) -> bool:
    return is_float_array(sample) and bool(np.isnan(sample).any())


def _store(graph: onnx.GraphProto, constants: dict) -> None:
    kept = [tensor for tensor in graph.initializer if tensor.name not in constants]
    if constants:
        del graph.initializer[:]
        graph.initializer.extend(kept)
        graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.items())


def _outermost_uses(fitting: Fitting, labels: set[str]) -> Iterator[str]:
    for item in fitting.replacements:
        if any(node.label in labels for node in item.nodes):
            yield (use := item.lowering.uses[0]).entry([use.data_type])
