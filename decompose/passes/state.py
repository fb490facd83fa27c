"""What the passes share: the graph, what was asked for, and what has happened to it so far."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import field

from decompose.authoring import Pattern
from decompose.diagnostics import DecomposeWarning
from decompose.errors import Refusal, Remedy
from decompose.formats.base import Dialect, Document, Straightened
from decompose.ir.interface import Interface
from decompose.ir.node import Node
from decompose.ir.quantisation import QuantisationRecord
from decompose.ir.value import Value
from decompose.options import Options
from decompose.passes.true_sizes import TrueSizes
from decompose.planning.planner import Chooser, Planner
from decompose.planning.replacement import Replacement
from decompose.planning.sightings import Sightings
from decompose.planning.target_model import Acceptance, TargetModel
from decompose.planning.tracing import Tracer
from decompose.targets.target import Rules


@dataclasses.dataclass
class Changes:
    """How the model's inputs and outputs were changed."""

    pinned: list[Value] = field(default_factory=list)  # by `shapes` and `constants`
    retyped: list[tuple[str, Value]] = field(default_factory=list)  # by the target
    count: Value | None = None  # the output that max_detections added
    proof: Value | None = None  # and the one that tells whether a capacity was enough
    counted: dict[str, list[int]] = field(default_factory=dict)  # the axes that `count` covers
    sizes: TrueSizes | None = None  # with max_sizes
    record: Interface | None = None  # all of this, for programs


@dataclasses.dataclass
class Padding:
    sized_by_data: bool = False  # the model has a size that depends on the data
    bounded: bool = False  # and such sizes are fixed now
    unpadded: Node | None = None  # what kept them from being fixed


@dataclasses.dataclass
class Legality:
    """What a refusal is worded from."""

    faults: dict[Node, str] = field(default_factory=dict)  # why each invalid node is so
    steered: set[Node] = field(
        default_factory=set
    )  # with an input that `shapes` would make a constant
    judged: set[Node] = field(default_factory=set)  # whose legality is settled
    causes: dict[Node, Refusal] = field(
        default_factory=dict
    )  # what to say of a node, should it be blocked
    limits: dict[Remedy, int] = field(default_factory=dict)  # those that would lift the refusals


@dataclasses.dataclass
class Tally:
    """Of the built-in rules."""

    given: int = 0  # the model's work before them
    rebate: int = 0  # what the costs charge too much for forms that the target favours
    gains: dict[Pattern, list[int]] = field(default_factory=dict)  # of each use
    instances: dict[Pattern, tuple[int, Replacement]] = field(
        default_factory=dict
    )  # the smallest, with its size
    wanted: dict[str, Node] = field(
        default_factory=dict
    )  # by operator: what they wrote, and the dialect lacks
    unpolished: bool = False  # the clean-up left out its slow part


@dataclasses.dataclass
class Notes:
    """For the report and the check."""

    nodes_before: int
    straightened: Straightened = field(default_factory=Straightened)
    repairs: list[str] = field(default_factory=list)  # changes to nodes that the target takes
    folded: list[Node] = field(default_factory=list)
    narrowed: bool = False  # float64 is computed in float32
    diagnostics: list[DecomposeWarning] = field(default_factory=list)


@dataclasses.dataclass(eq=False)
class Fitting:
    """One attempt to fit a model. Given `dialects`, it writes the first of them."""

    document: Document
    rules: Rules
    options: Options
    tracer: Tracer
    dialects: list[Dialect] = field(default_factory=list)
    bounds_unasked: bool = False  # sizes that depend on the data are bounded, with no argument
    sightings: Sightings | None = None

    def __post_init__(self) -> None:
        self.graph = self.document.read(self.rules, self.options.keep)
        self.kept: list[Node] = []
        self.acceptances: list[Acceptance] = []  # what a finished plan must pass
        self.concessions: list[Acceptance] = []  # what may stand in where no plan does
        self.replacements: list[Replacement] = []
        self.blocked: dict[Node, Refusal] = {}
        self.interface, self.padding, self.legality = Changes(), Padding(), Legality()
        self.quantisation, self.tally = QuantisationRecord(), Tally()
        self.notes = Notes(sum(1 for _ in self.graph.walk()))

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
    def misses_sizes(self) -> bool:
        """Whether a node kept `max_sizes` from holding, which is for the whole graph or none."""
        return bool(self.padding.unpadded and self.interface.sizes)

    @property
    def unpinned(self) -> list[Value]:
        """The inputs whose shapes the target needs and does not have."""
        if not self.rules.facts.static_shapes or self.misses_sizes:
            return []
        return [value for value in self.graph.inputs if not value.is_static]

    def work(self) -> int:
        varying = (n for n in self.graph.walk() if not all(v.is_constant for v in n.results))
        return round(sum(map(self.planner.target.cost, varying)))

    @functools.cached_property
    def price(self) -> int:
        """Of the finished graph. Favoured forms are forgiven, but claim no gain."""
        price = self.work()
        return max(price - self.tally.rebate, min(price, self.tally.given))

    @property
    def fused(self) -> list[Replacement]:
        """Those whose parts the toolchain knows, though only as they stand."""
        favours = set(self.rules.facts.favours)
        return [r for r in self.replacements if favours & {p.name for p in r.lowering.patterns}]

    @property
    def fed(self) -> list[Value]:
        """The inputs for which the model stores no default."""
        stored = {value.name for value in self.document.runnable().inputs if value.is_constant}
        return [value for value in self.graph.inputs if value.name not in stored]

    def replace_input(self, old: Value, new: Value) -> Value:
        """`new` takes its place and its name. A node must then compute `old`, if it is read."""
        new.name, new.hint, old.name = old.name, old.hint, None
        self.graph.inputs[self.graph.inputs.index(old)] = new
        self.interface.retyped.append(("input", new))
        self.interface.pinned = [new if value is old else value for value in self.interface.pinned]
        return new

    @property
    def fits(self) -> bool:
        return not self.blocked and not self.unpinned

    def _chooser(self) -> Chooser | None:
        if not self.options.measure:
            return None
        from decompose.planning.autotuning import Autotuner

        return Autotuner(self.options.measure, self.dialect)
