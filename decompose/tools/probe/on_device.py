"""Checking one whole model on a toolchain against onnxruntime."""

from __future__ import annotations

import numpy as np
import onnx

from decompose.errors import DecomposeError, VerificationError
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir.node import Graph
from decompose.ir.value import Value, constant_arrays
from decompose.options import Options
from decompose.passes.pin_inputs import pin
from decompose.runtime import samples
from decompose.runtime.session import RunFailure
from decompose.runtime.toolchain import Toolchain
from decompose.tools.probe.judging import Judge, Outcome, Trial, Verdict
from decompose.tools.probe.localising import first_failure
from decompose.verify.comparison import Comparison

_VERBS = {Outcome.REFUSED: "refuses", Outcome.CRASHED: "crashes on", Outcome.WRONG: "is wrong on"}


def check_on(toolchain: Toolchain, model: onnx.ModelProto, options: Options) -> Comparison:
    """Raises VerificationError, which names the first node that goes wrong."""
    judge, errors = Judge(toolchain.run, toolchain.traits, whole=True), []
    trials = _trials(model, options)
    for trial in trials:
        verdict = judge(trial)
        if not verdict.right:
            raise _explained(toolchain.version, trial, verdict, judge)
        errors.append(verdict.error)
    if None in errors:
        warning = "the command accepts the model but writes no {outputs}: no result was compared."
        return Comparison(toolchain.version, 0, 0.0, (warning,))
    warnings = [
        f"the output {info.name!r} was always empty or NaN, so comparing it proved nothing."
        for index, info in enumerate(model.graph.output)
        if all(np.isnan(trial.expected[index].astype(float)).all() for trial in trials)
    ]
    worst = max(error or 0.0 for error in errors)
    return Comparison(toolchain.version, len(trials), worst, tuple(warnings))


def _trials(model: onnx.ModelProto, options: Options) -> list[Trial]:
    runnable = OnnxRunnable(model)
    graph = Graph([Value(name=v.name).learn(v) for v in runnable.inputs], [], [])
    own = {value.name for value in graph.inputs}
    shapes = {name: shape for name, shape in (options.shapes or {}).items() if name in own}
    given = options.constants or {}
    pinned = pin(graph, shapes, {name: given[name] for name in given if name in own})
    constants = constant_arrays(pinned)
    try:
        if options.inputs is None:
            references = samples.generated(graph.inputs, lambda f: runnable.run(f | constants))
        else:
            # A sample may still hold an input that the rewrite has made a constant.
            listed = samples.given(options.inputs, graph.inputs, dict.fromkeys(given, np.empty(0)))
            references = [(feeds, runnable.run(feeds | constants)) for feeds in listed]
    except RunFailure as failure:
        raise DecomposeError(f"onnxruntime gives no result to compare with: {failure}") from failure
    for result in references[0][1]:
        if not isinstance(result, np.ndarray) or result.dtype.kind in "OU":
            raise DecomposeError("only a model whose outputs are tensors of numbers can be checked")
    return [Trial(model, feeds | constants, results) for feeds, results in references]


def _explained(version: str, trial: Trial, verdict: Verdict, judge: Judge) -> VerificationError:
    try:
        culprit = first_failure(trial, verdict, judge)
    except RunFailure:
        culprit = None
    if culprit is None:
        return VerificationError(f"{version} {_VERBS[verdict.outcome]} the model: {_why(verdict)}")
    label = culprit.node.name or next(filter(None, culprit.node.output))
    message = (
        f"{version} {_VERBS[culprit.verdict.outcome]} the model, first at"
        f" {culprit.node.op_type} {label!r}: {_why(culprit.verdict)}"
    )
    if judge(culprit.alone).right:
        message += "\n  By itself that node is right: the cause is rounding or a fusion before it."
    return VerificationError(message, label)


def _why(verdict: Verdict) -> str:
    return f"a result {verdict.detail}" if verdict.outcome is Outcome.WRONG else verdict.detail
