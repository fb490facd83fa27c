"""What dynamic quantisation leaves in a model, for devices that compute in float16."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern
from decompose.patterns.quantised.quantisation import (
    along_axis,
    codes_by_range,
    draw_codes,
)


def _dynamic_layer(d: Draw) -> Case:
    shapes = ([1, 2, 3, 3], [3, 2, 2, 2]) if "Conv" in d.op else ([2, 4], [4, 3])
    w, zero, gain = (
        draw_codes(d, shapes[1], "uint8"),
        np.uint8(d.choice(0, 128)),
        d.choice(None, 0.01),
    )

    def build(b: Builder, x: Tensor) -> Tensor:
        codes, step, own_zero = b.emit_many("DynamicQuantizeLinear", 3, x)
        sums = b.emit(
            "ConvInteger" if "Conv" in d.op else "MatMulInteger", codes, w, own_zero, zero
        )
        return sums.cast(np.float32) * (step if gain is None else step * gain)

    return d.graph(build, d.array(shapes[0]))


@pattern(
    "Mul(Cast(sums := MatMulInteger(*_), **_), scale)",
    "Mul(Cast(sums := ConvInteger(*_, **_), **_), scale)",
    purpose=Purpose.FLOAT16,
    rounds=True,
    draw=_dynamic_layer,
)
def steps_before_the_sum(b: Site, sums: Tensor, scale: Tensor) -> Tensor:
    """its steps are applied before its sum, which in codes would overflow."""
    layer, gain = b.source(sums), b.constant(1, np.float32)
    (codes, w), (zero, w_zero) = layer.inputs[:2], [*layer.inputs, None, None][2:4]
    made = b.source(codes, "DynamicQuantizeLinear")
    if product := b.maybe_source(scale, "Mul"):
        scale, gain = sorted(product.inputs, key=lambda factor: factor.is_constant)
    b.only_if(made.outputs[1:] == [scale, zero] and b.result.dtype == np.float32)
    b.only_if(w.is_constant and gain.is_constant and (w_zero is None or w_zero.is_constant))
    is_conv = layer.op == "ConvInteger"
    b.only_if(gain.known_elements == 1 or (not is_conv and gain.rank == 1 and w.rank == 2))
    b.only_if(gain.rank <= sums.rank and (is_conv or w.rank == 2))
    steps, step, own_zero = codes_by_range(b, made.inputs[0], b.Div)
    offset = 0 if w_zero is None else along_axis(w_zero.cast(np.float32), w.rank, int(not is_conv))
    x, weights = (steps - own_zero) * step, (w.cast(np.float32) - offset) * gain.reshape(-1)
    return b.Conv(x, weights, **layer.attributes) if is_conv else x @ weights


def _coded_rows(d: Draw) -> Case:
    table = draw_codes(d, [5, 3], d.choice("uint8", "int8"))
    return d.graph(
        lambda b, rows: b.DequantizeLinear(b.Gather(table, rows), np.float32(0.5), table[0, 0]),
        d.integers([4], 0, 4, "int64"),
    )


@pattern(
    "DequantizeLinear(rows := Gather(table, *_, **_), step, zero=None, **_)",
    purpose=Purpose.FLOAT16,
    draw=_coded_rows,
)
def table_read_in_steps(
    b: Site, rows: Tensor, table: Tensor, step: Tensor, zero: Tensor | None
) -> Tensor:
    """its table is looked up in steps, as an NPU takes no bare codes."""
    b.only_if(table.is_constant and step.is_constant and step.known_elements == 1)
    b.only_if(step.value.item() > 0)
    zero = b.constant(0, table.dtype) if zero is None else zero
    real = b.again(b.source(rows), b.DequantizeLinear(table, step, zero))
    return b.DequantizeLinear(b.QuantizeLinear(real, step, zero), step, zero)
