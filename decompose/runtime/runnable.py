"""What the check asks of a whole model, in any format."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, Protocol

from decompose.ir.value import Value
from decompose.runtime.session import Feeds, RunFailure


@dataclasses.dataclass(frozen=True)
class Step:
    """One tensor of a model, and the node that computes it."""

    tensor: str
    op: str
    node: str
    reads: tuple[str, ...]
    is_random: bool = False


class Runnable(Protocol):
    """Methods that run the model raise RunFailure."""

    @property
    def inputs(self) -> Sequence[Value]:
        """One that has a default in the model holds it as its constant."""

    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def engine(self) -> str:
        """What ran the model last."""

    @property
    def rejection(self) -> RunFailure | None:
        """Why the preferred engine found the model invalid, if a stand-in ran it."""

    def load(self) -> object: ...

    def run(self, feeds: Feeds) -> list[Any]: ...

    def steps(self) -> Sequence[Step]:
        """In running order."""

    def types(self, feeds: Feeds) -> dict[str, Value]:
        """The type and the real shape of each step's tensor. It takes no more memory than a run."""

    def capture(
        self, tensors: Collection[str], feeds: Feeds, known: Feeds | None = None
    ) -> dict[str, Any]:
        """These tensors as their nodes compute them, when every node reads the `known` values."""
