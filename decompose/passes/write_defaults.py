"""Writing out the default attributes that the target's converter would guess differently."""

from __future__ import annotations

from decompose.ir import schema
from decompose.passes.state import Fitting


def write_defaults(fitting: Fitting) -> None:
    """New nodes state all their attributes anyway."""
    for node in fitting.graph.walk() if fitting.rules.facts.explicit else ():
        complete = getattr(node.origin, "with_defaults", None)
        if complete and schema.plain(node.op) in fitting.rules.facts.explicit:
            node.origin, names = complete()
            if names:
                fitting.notes.repairs.append(
                    f"{schema.plain(node.op)} {node.label!r} now states its {', '.join(names)}."
                )
