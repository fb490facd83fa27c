"""What the passes share: the graph, what was asked for, and what has happened to it so far."""

from __future__ import annotations

import dataclasses
import functools

from decompose.authoring import Pattern
from decompose.diagnostics import DecomposeWarning
from decompose.errors import Refusal, Remedy
from decompose.formats.base import Dialect, Document, Straightened
from decompose.ir.node import Node, Source
from decompose.ir.quantisation import QuantisationRecord
from decompose.ir.value import Value
from decompose.options import Options
from decompose.planning.planner import Chooser, Planner
from decompose.planning.replacement import Replacement
from decompose.planning.sightings import Sightings
from decompose.planning.target_model import Acceptance, TargetModel
from decompose.planning.tracing import Tracer
from decompose.targets.target import Rules


@dataclasses.dataclass(eq=False)
class Fitting:
    """One attempt to fit a model. Given `dialects`, it writes the first of them."""

    document: Document
    rules: Rules
    options: Options
    tracer: Tracer
    dialects: list[Dialect] = dataclasses.field(default_factory=list)
    bounds_unasked: bool = False  # sizes that depend on the data are bounded, with no argument
    sightings: Sightings | None = None

    def __post_init__(self) -> None:
        self.graph = self.document.read(self.rules, self.options.keep)
        self.nodes_before = sum(1 for _ in self.graph.walk())
        self.pinned: list[Value] = []  # the inputs that `shapes` and `constants` changed
        self.retyped: list[tuple[str, Value]] = []  # inputs and outputs that the target changed
        self.straightened = Straightened()
        self.count: Value | None = None  # the output that max_detections added
        self.proof: Value | None = None  # and the one that max_candidates added
        self.sized_by_data = False  # the model has a size that depends on the data
        self.bounded = False  # and such sizes are fixed now
        self.unpadded: Node | None = None  # what kept them from being fixed
        self.faults: dict[Node, str] = {}  # why each invalid node is so
        self.kept: list[Node] = []
        self.acceptances: list[Acceptance] = []  # what a finished plan must pass
        self.concessions: list[Acceptance] = []  # what may stand in where no plan does
        self.quantisation = QuantisationRecord()
        self.replacements: list[Replacement] = []
        self.repairs: list[str] = []  # changes to nodes that the target takes, for the report
        self.unpolished = False  # the clean-up left out its slow part
        self.narrowed = False  # float64 is computed in float32
        self.diagnostics: list[DecomposeWarning] = []
        self.wanted: dict[str, Node] = {}  # by operator: what rules wrote, and the dialect lacks
        self.gains: dict[Pattern, list[int]] = {}  # of each use of a built-in rule
        self.instances: dict[Pattern, tuple[int, Replacement]] = {}  # the smallest, with its size
        self.folded: list[Node] = []
        self.steered: set[Node] = set()  # with an input that `shapes` would make a constant
        self.judged: set[Node] = set()  # whose legality is settled
        self.causes: dict[Node, Refusal] = {}  # what to say of a node, should it be blocked
        self.blocked: dict[Node, Refusal] = {}
        self.limits: dict[Remedy, int] = {}  # those that would lift the refusals

    @property
    def dialect(self) -> Dialect:
        return self.dialects[0]

    @functools.cached_property
    def planner(self) -> Planner:
        target = TargetModel(
            self.dialect, self.acceptances, self.concessions, sightings=self.sightings
        )
        return Planner(self.tracer, target, self._chooser())

    @property
    def unpinned(self) -> list[Value]:
        """The inputs whose shapes the target needs and does not have."""
        if not self.rules.facts.static_shapes:
            return []
        return [value for value in self.graph.inputs if not value.is_static]

    @functools.cached_property
    def price(self) -> int:
        """Of the finished graph."""
        return sum(self.planner.price(node, lowers=False) for node in self.graph.walk())

    @property
    def spelled(self) -> set[Node]:
        """The parts of what the toolchain fuses, which it knows only as they stand."""
        favours = self.rules.facts.favours
        fused = (
            r for r in self.replacements if any(p.name in favours for p in r.lowering.patterns)
        )
        labels = {Source.of(node).label for item in fused for node in item.nodes}
        return {n for n in self.graph.walk() if n.source and n.source.label in labels}

    @property
    def fed(self) -> list[Value]:
        """The inputs for which the model stores no default."""
        stored = {value.name for value in self.document.runnable().inputs if value.is_constant}
        return [value for value in self.graph.inputs if value.name not in stored]

    def replace_input(self, old: Value, new: Value) -> Value:
        """`new` takes its place and its name. A node must then compute `old`, if it is read."""
        new.name, new.hint, old.name = old.name, old.hint, None
        self.graph.inputs[self.graph.inputs.index(old)] = new
        self.retyped.append(("input", new))
        self.pinned = [new if value is old else value for value in self.pinned]
        return new

    @property
    def fits(self) -> bool:
        return not self.blocked and not self.unpinned

    def _chooser(self) -> Chooser | None:
        if not self.options.measure:
            return None
        from decompose.planning.autotuning import Autotuner

        return Autotuner(self.options.measure, self.dialect)
