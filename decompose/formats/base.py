"""What the engine asks of a format."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import onnx

from decompose.diagnostics import DecomposeWarning
from decompose.errors import Refusal
from decompose.files import Outputs, PathLike
from decompose.ir.decomposer import Decomposer, Definition
from decompose.ir.interface import Interface
from decompose.ir.node import Graph, Node
from decompose.targets.target import Rules

if TYPE_CHECKING:
    from decompose.runtime.runnable import Runnable


class Dialect(Protocol):
    """A target together with one version of its format, such as one opset."""

    @property
    def rules(self) -> Rules: ...

    @property
    def version(self) -> str: ...

    @property
    def is_redundant(self) -> bool:
        """It would give the answers that the dialect before it has given."""

    def newer(self) -> Sequence[Dialect]:
        """The later versions that the target has, the nearest first."""

    def why_illegal(self, node: Node) -> Refusal | None:
        """Why `node` cannot be written for the target as it is."""

    def constant_positions(self, node: Node) -> Sequence[int]:
        """The inputs that must be stored constants, and not results of other nodes."""

    def attribute_positions(self, node: Node) -> Sequence[int]:
        """The constant inputs that are written into the node itself."""

    def export(self, piece: Graph, define: Definition) -> onnx.ModelProto:
        """A replacement as an ONNX model, for the check. `define` gives what ONNX lacks."""


@dataclasses.dataclass
class Straightened:
    """What became of a model's calls, loops and branches."""

    removed: dict[str, int] = dataclasses.field(default_factory=dict)  # by operator
    # Why nodes are left. Those that share one refusal are one fault, and the first stands for it.
    causes: dict[Node, Refusal] = dataclasses.field(default_factory=dict)
    halves: tuple[np.dtype, ...] = ()  # types that the target lacks, and that are now float32


class Document(Protocol):
    """One model in its own format. It never changes."""

    @property
    def label(self) -> str:
        """What messages call it."""

    @property
    def version(self) -> str:
        """Such as 'opset 17'."""

    @property
    def files(self) -> Collection[Path]:
        """Those that it was read from."""

    @property
    def diagnostics(self) -> Sequence[DecomposeWarning]:
        """Of its writing."""

    def read(self, rules: Rules, keep: Collection[str] = ()) -> Graph:
        """A fresh neutral graph. The nodes that `keep` names are not inlined or dropped."""

    def straighten(self, graph: Graph, rules: Rules, decomposer: Decomposer) -> Straightened:
        """Open the control flow that the format has in another form than nodes with bodies."""

    def dialects(self, rules: Rules, graph: Graph) -> Sequence[Dialect]:
        """The preferred one first."""

    def export(self, piece: Graph, define: Definition) -> onnx.ModelProto:
        """Some of this model's nodes as an ONNX model, for the check."""

    def write(self, graph: Graph, dialect: Any) -> Document:
        """This model with `graph` in it, or this very document when nothing differs."""

    @property
    def interface(self) -> Interface | None:
        """What an earlier rewrite stored in it."""

    def with_interface(self, interface: Interface) -> Document:
        """This very document, if its format has no place for one."""

    def runnable(self) -> Runnable:
        """The whole model, for the check."""

    def outline(self) -> bytes:
        """Differs for two rewrites of one model whose nodes differ."""

    def save(self, path: PathLike, outputs: Outputs, what: str) -> None: ...

    def unwrap(self) -> Any:
        """A new object of the kind that the caller gave."""
