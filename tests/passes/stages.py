"""Running the passes up to one of them."""

from decompose.fitting import tracer_for
from decompose.formats.opening import open_model
from decompose.options import Options
from decompose.passes import PASSES
from decompose.passes.state import Fitting
from decompose.targets.target import Rules


def after(last, model, target="core", **arguments):
    rules, options = Rules(target), Options(**arguments)
    fitting = Fitting(open_model(model), rules, options, tracer_for(rules, options))
    for apply in PASSES[: PASSES.index(last) + 1]:
        apply(fitting)
        fitting.graph.relink()
    return fitting


def ops_in(fitting):
    return [node.op for node in fitting.graph.walk()]
