"""The steps from a model as it was read to one that fits. Each edits a Fitting in place."""

from __future__ import annotations

from decompose.passes.apply_rules import (
    avoid_faults,
    clean_up,
    price_as_given,
    recognise_before_rescaling,
    repair,
    simplify,
)
from decompose.passes.bound_sizes import bound_sizes
from decompose.passes.check_legality import check_legality
from decompose.passes.choose_opset import choose_opset
from decompose.passes.dissolve_sequences import dissolve_sequences
from decompose.passes.fit_inputs import fit_inputs
from decompose.passes.fold_constants import fold_constants
from decompose.passes.infer_types import infer_types
from decompose.passes.keep_apart import keep_apart
from decompose.passes.keep_nodes import keep_nodes
from decompose.passes.keep_quantised import keep_quantised, mend_layers
from decompose.passes.keep_quantised.islands import refuse_float_islands
from decompose.passes.leave_float64 import leave_float64
from decompose.passes.legalise import legalise
from decompose.passes.mark_precision import mark_precision
from decompose.passes.pin_inputs import pin_inputs
from decompose.passes.record_interface import record_interface
from decompose.passes.rescale import rescale
from decompose.passes.restore_domains import restore_domains
from decompose.passes.state import Fitting
from decompose.passes.straighten import straighten
from decompose.passes.wrap_indices import wrap_indices
from decompose.passes.write_defaults import write_defaults

PASSES = (
    pin_inputs,
    fit_inputs,
    restore_domains,
    straighten,
    infer_types,
    keep_nodes,
    dissolve_sequences,
    bound_sizes,
    choose_opset,  # from here on, `fitting.dialect` tells what the target takes
    keep_quantised,
    price_as_given,
    fold_constants,
    leave_float64,
    wrap_indices,
    recognise_before_rescaling,
    rescale,
    mark_precision,
    simplify,
    repair,
    legalise,  # a pass before this one may write any operator
    clean_up,
    avoid_faults,
    keep_apart,
    mend_layers,
    write_defaults,
    refuse_float_islands,
    check_legality,
    record_interface,
)


def run_passes(fitting: Fitting) -> Fitting:
    for apply in PASSES:
        apply(fitting)
        fitting.graph.relink()
    return fitting
