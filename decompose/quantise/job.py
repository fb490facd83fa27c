"""From a model that fits in float to one in integers."""

from __future__ import annotations

import dataclasses
import functools
import gc
from collections.abc import Callable, Iterator

import numpy as np

from decompose.errors import DecomposeError, Refusal, UnsupportedError
from decompose.formats.base import Document
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir.node import Node
from decompose.ir.quantisation import DEQUANTISE, QUANTISE, Coded
from decompose.ir.value import constant_arrays
from decompose.options import Options
from decompose.passes.keep_quantised.emission import with_codes
from decompose.passes.keep_quantised.unfusing import unfused
from decompose.passes.state import Fitting
from decompose.quantise import search
from decompose.quantise.codebook import Codebook
from decompose.quantise.harms import Harms
from decompose.quantise.network import Network, Resized
from decompose.quantise.plan import Plan
from decompose.quantise.roles import EXACT, known_plan, owner_of
from decompose.quantise.scheme import Precision, Scheme
from decompose.quantise.switchboard import Switchboard, spread
from decompose.runtime import samples
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.targets.target import Rules
from decompose.verify.agreement import has_nan
from decompose.verify.lengths import beyond, growth, repeated, rubbish

Refit = Callable[[Rules, bool], tuple[Fitting, Document] | None]
_OTHER_FORMS = 4
_WORTH = 2  # integers are taken to be this many times as fast as floats
_AIM, _WITH_ROOM = 0.75, 0.9  # of max_error: the rest is left for inputs that are not seen
_SLACK, _FLOOR = 1.2, 2e-3  # beside the plainly quantised original: a factor, and a term
_PLAIN_SAMPLES = 6
_FILLERS = repeated, rubbish


@dataclasses.dataclass
class Form:
    """One way to lower the model, and how to quantise that."""

    fitting: Fitting
    plan: Plan
    plain_errors: Callable[[], dict[str, float]]
    harms: Harms = dataclasses.field(default_factory=dict)

    def stranded(self) -> dict[str, set[str]]:
        """The replaced nodes that hold floats which another form might do without, by operator."""
        integer_only, found = self.plan.scheme.rules.facts.integer_only, dict[str, set[str]]()
        for node in self.plan.islands:
            if node.source and (integer_only or self.plan.reasons.get(node) != EXACT):
                found.setdefault(owner_of(node)[0], set()).add(node.source.label)
        return found

    @property
    def has_own_floats(self) -> bool:
        """Whether the model's own arithmetic is left to a device's float16."""
        own = (node for node in self.plan.islands if not node.source)
        return any(self.plan.reasons.get(node) != EXACT for node in own)

    def blocked(self) -> dict[tuple[str, str], Refusal]:
        """By operator and label: what an integer-only target cannot take."""
        rules, found = self.plan.scheme.rules, {}
        for node in self.plan.islands if rules.facts.integer_only else ():
            why = self.plan.reasons.get(node, "it has a body")
            reason = f"it would stay in float, as {why}, and {rules.name} has only integers"
            found[owner_of(node)] = Refusal(reason)
        return found

    def quantised(self) -> OnnxDocument:
        plan, network = self.plan, self.plan.network
        coded = {node: plan.of(node) for node in network.nodes if plan.of(node) < Precision.FLOAT}
        made = {
            v: plan.book.grid(v, p) for n, p in coded.items() for v in network.floats(n.results)
        }
        lone = (
            node
            for node in plan.precisions.keys() - coded
            if all(map(made.get, network.varying(node)))
        )

        def reads(node: Node) -> dict[int, Coded]:
            positions = network.data_positions(node) if node in coded else ()
            return {i: own for i in positions if (own := plan.book.read(node, i, coded[node]))}

        apart = {value for node in lone for value in node.results}
        try:
            nodes = with_codes(network.nodes, made, reads, network.dialect, apart)
        except Refusal as why:
            raise UnsupportedError(f"the model cannot be quantised: {why.reason}") from None
        nodes = list(unfused(nodes, plan.scheme.rules.facts))
        graph = dataclasses.replace(network.graph, nodes=nodes)
        return network.document.write(graph, network.dialect)


class Quantising:
    def __init__(self, source: Document, options: Options, asked: str) -> None:
        if not isinstance(source, OnnxDocument):
            raise DecomposeError(f"only ONNX models are quantised, which {source.label} is not")
        if any(node.op_type in (QUANTISE, DEQUANTISE) for node in source.model.graph.node):
            raise DecomposeError(f"{source.label} is quantised already: rewrite it as it is")
        if options.inputs is None:
            raise DecomposeError("quantising takes its ranges from real samples: give inputs")
        if options.partial:
            raise DecomposeError("a partial model is not quantised: split it, and quantise a part")
        self._source, self._options, self._asked = source, options, asked
        self._inputs = options.inputs

    def best_form(self, fitting: Fitting, result: Document, refit: Refit) -> Form:
        """`refit` lowers the model under other rules, with or without repairs, if it then fits.

        Repairs for float16 add nodes that integers do not need.
        """
        self._first = fitting
        if fitting.notes.repairs and (unrepaired := refit(fitting.rules, False)):
            form = self._in_integers(*unrepaired, refit)
            if not form.has_own_floats and not (form := self._tuned(form)).has_own_floats:
                return form
            del form, unrepaired
            gc.collect()  # they hold weights, in cycles
        return self._tuned(self._in_integers(fitting, result, refit))

    def _in_integers(self, fitting: Fitting, result: Document, refit: Refit) -> Form:
        """Where replacements stay in float, other patterns are tried."""
        form, tries, rules = self._form(fitting, result), _OTHER_FORMS, fitting.rules
        for op, labels in form.stranded().items():
            other_rules, latest = rules, form.fitting
            while tries and (avoid := [*_outermost_uses(latest, labels)]):
                tries, other_rules = tries - 1, other_rules.extended(avoid=avoid)
                if (other := refit(other_rules, fitting.options.repair)) is None:
                    break
                latest = other[0]
                dearer = _work(latest, labels) > _WORTH * _work(form.fitting, labels)
                if dearer and not rules.facts.integer_only:
                    break
                if op not in (trial := self._form(*other)).stranded():
                    form, rules = trial, other_rules
                    break
        return form

    def _form(self, fitting: Fitting, result: Document) -> Form:
        assert isinstance(result, OnnxDocument)
        if (interface := fitting.interface.record) and interface.sizes:
            given = self._samples(self._source)
            original = self._source.runnable()
            made = [x for x in beyond(interface, given, original.inputs) if _runs(original, x)]
            plain, other = (functools.partial(interface.padded, filler=f) for f in _FILLERS)
            resized = Resized(map(plain, made), map(other, made), growth(interface, given))
            feeds, twins = [*map(plain, given)], [*map(other, given)]
            network = Network(result, fitting.rules, feeds, fitting.graph, twins)
        else:
            resized = Resized()
            network = Network(result, fitting.rules, self._samples(result), fitting.graph)
        ours = self._options.quantize is not None
        try:
            network.observe(self._options.progress, ours and "8" in self._asked, ours, resized)
        except RunFailure as failure:
            raise DecomposeError(f"the model fails on a sample: {failure}") from failure
        if not network.computing:
            raise DecomposeError(f"{result.label} computes nothing in float32, so is not quantised")
        return Form(fitting, known_plan(network, self._scheme(fitting)), lambda: self._plain_errors)

    def _tuned(self, form: Form) -> Form:
        plan, options = form.plan, self._options
        if form.blocked():
            return form
        if options.quantize and plan.islands == plan.network.computing:
            why = plan.reasons.get(plan.islands[0], "it has a body")
            raise UnsupportedError(f"no node of {self._source.label} can be quantised, as {why}")
        try:
            board = Switchboard(plan)
            plan.book.clips = bool(options.quantize)
            limits = np.full(len(board.watched), np.inf)
            most = options.max_error * options.strictness
            if form.fitting.replacements:  # they may cost no accuracy
                plain = np.array([self._plain_errors.get(name, np.inf) for name in board.watched])
                limits = plain * _SLACK + _FLOOR
            aims = np.minimum(limits, most * _AIM)
            refuses = plan.scheme.rules.facts.integer_only
            for_floats = np.full_like(aims, most) if refuses else aims
            plan, harms = search.widened(board, plan, aims, for_floats, options.progress)
            search.leave_room(board, plan, harms, np.minimum(limits, most * _WITH_ROOM))
        except RunFailure as failure:
            raise DecomposeError(f"the model fails on a sample: {failure}") from failure
        return dataclasses.replace(form, plan=plan, harms=harms)

    def _scheme(self, fitting: Fitting) -> Scheme:
        scheme = Scheme.of(fitting.rules, self._asked)
        if self._options.quantize:
            return scheme.as_written(fitting.dialect)
        return dataclasses.replace(scheme, per_channel=False)  # another quantiser will write it

    def _samples(self, document: OnnxDocument) -> list[Feeds]:
        constants = constant_arrays(self._first.interface.pinned)
        inputs = [value for value in document.runnable().inputs if value.name not in constants]
        feeds = samples.given(self._inputs, inputs, constants)
        for name in (v.name for v in inputs if v.is_constant and any(v.name in f for f in feeds)):
            raise DecomposeError(
                f"the input {name!r} has a stored value, which a quantiser takes for a weight:"
                " leave it out of the samples, or take the value out of the model"
            )
        for number, name in ((i, n) for i, f in enumerate(feeds, 1) for n in f if has_nan(f[n])):
            raise DecomposeError(f"sample {number} has NaN in {name!r}, which gives it no range")
        return [sample | constants for sample in feeds]

    @functools.cached_property
    def _plain_errors(self) -> dict[str, float]:
        """Of the original with every node in the asked type, and nothing known of it."""
        feeds, rules = spread(self._samples(self._source), _PLAIN_SAMPLES), self._first.rules
        scheme = dataclasses.replace(
            self._scheme(self._first), codes={Precision.ASKED: self._asked}
        )
        try:
            network = Network(self._source, rules, feeds, None).observe(lambda items, _: items)
            board = Switchboard(plan := Plan.plain(Codebook(network, scheme)))
            return dict(zip(board.watched, map(float, board.errors(plan, 0)[:, 0])))
        except (RunFailure, Refusal):
            return {}


def _runs(model: Runnable, sample: Feeds) -> bool:
    try:
        return not any(map(has_nan, model.run(sample)))
    except RunFailure:
        return False


def _work(fitting: Fitting, labels: set[str]) -> float:
    return sum(
        item.lowering.cost.work * sum(node.label in labels for node in item.nodes)
        for item in fitting.replacements
    )


def _outermost_uses(fitting: Fitting, labels: set[str]) -> Iterator[str]:
    for item in fitting.replacements:
        if any(node.label in labels for node in item.nodes):
            yield (use := item.lowering.uses[0]).entry([use.data_type])
