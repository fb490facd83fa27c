"""The gated linear units, and onnxruntime's own forms of Gelu."""

from __future__ import annotations

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern

_GELU_IS_ZERO = -40.0  # below this, a gate only magnifies the rounding of 1 + erf
_NOT_FINITE = ("huge", "inf", "nan")


@pattern("GeGLU", wide=True)
def geglu_by_gelu(b: Builder, gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    """Gelu(gate) * value"""
    return b.Gelu(b.Max(gate, _GELU_IS_ZERO), approximate=approximate) * value


@pattern("SwiGLU", wide=True)
def swiglu_by_sigmoid(b: Builder, gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    """gate * Sigmoid(alpha * gate) * value"""
    return gate * b.Sigmoid(gate * alpha) * value


@pattern("com.microsoft::Gelu", "com.microsoft::BiasGelu", "com.microsoft::FastGelu", wide=True)
def microsoft_gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    """Gelu(x + bias), in its tanh form for FastGelu"""
    form = "tanh" if b.op.endswith("FastGelu") else "none"
    return b.Gelu(x if bias is None else x + bias, approximate=form)


@pattern("com.microsoft::QuickGelu", wide=True)
def quick_gelu_by_sigmoid(b: Builder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """x * Sigmoid(alpha * x)"""
    return x * b.Sigmoid(x * alpha)


@cases("GeGLU", "SwiGLU", gentle=(1,), undefined=_NOT_FINITE)
def gated_unit_cases(d: Draw) -> Case:
    shape, dtype = d.shape(1), d.float_type()
    gate, value = d.array(shape, dtype), d.array(shape, dtype)
    if d.op == "GeGLU":
        # In float64, onnx.reference and the standard's function body disagree on tanh's constants.
        form = None if dtype == "float64" else d.choice(None, "tanh")
        return d.case(gate, value, approximate=form)
    return d.case(gate, value, alpha=d.choice(None, 0.5))


@cases(
    "com.microsoft::Gelu",
    "com.microsoft::BiasGelu",
    "com.microsoft::FastGelu",
    "com.microsoft::QuickGelu",
    undefined=_NOT_FINITE,
)
def microsoft_gelu_cases(d: Draw) -> Case:
    x = d.array(d.shape(1))
    if d.op.endswith("QuickGelu"):
        return d.case(x, alpha=d.choice(None, 1.0))
    biased = d.op.endswith("BiasGelu") or (d.op.endswith("FastGelu") and d.flag())
    return d.case(x, d.maybe_fixed(d.array(x.shape[-1:]))) if biased else d.case(x)
