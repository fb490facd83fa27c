"""TensorFlow's complex operators, on real tensors whose last axis holds the two parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Cases, Draw, Tensor, cases, pattern
from decompose.ir.op_info import op_info
from decompose.patterns.cases import tensorflow_indexing, tensorflow_movement
from decompose.patterns.support.tensorflow import name_of, tf, whole
from decompose.patterns.tensorflow import reductions
from decompose.patterns.tensorflow.special import angle

_TRANSFORMS = ("FFT", "FFT2D", "IFFT", "IFFT2D", "RFFT", "RFFT2D", "IRFFT", "IRFFT2D")
# Each treats the two parts alike, or reads only the shape.
_PARTWISE = """ConcatV2 ExpandDims GatherV2 Mean Pack Pad ReverseV2 Roll Shape Slice Squeeze
    StridedSlice Sum Tile ZerosLike""".split()  # noqa: SIM905


def _paired(*names: str) -> list[str]:
    return [f"tensorflow.complex::{name}" for name in names]


def _join(b: Builder, real: Tensor, imaginary: Tensor) -> Tensor:
    if real.dims != imaginary.dims:
        real, imaginary = b.Expand(real, b.Shape(imaginary)), b.Expand(imaginary, b.Shape(real))
    return b.stack([real, imaginary], -1)


def _product(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    (p, q), (r, s) = ((z[..., 0], z[..., 1]) for z in (x, y))
    return b.stack([p * r - q * s, p * s + q * r], -1)


def _scaled(b: Builder, z: Tensor) -> tuple[Tensor, Tensor]:
    """z over its larger part, so that squares neither overflow nor vanish, and that part."""
    peak = b.Max(abs(z[..., :1]), abs(z[..., 1:]))
    peak = b.Clip(peak, np.finfo(z.dtype).smallest_normal, np.finfo(z.dtype).max)
    return z / peak, peak


def _magnitude(b: Builder, z: Tensor) -> Tensor:
    unit, peak = _scaled(b, z)
    return b.Sqrt((unit * unit).sum(-1)) * peak[..., 0]


def _quotient(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    unit, peak = _scaled(b, y)
    return _product(b, x, unit * [1, -1]) / (unit * unit).sum(-1, keepdims=True) / peak


def _exponential(b: Builder, z: Tensor) -> Tensor:
    """In two factors, since a part may be finite although the magnitude is not."""
    root = b.Exp(b.Min(z[..., :1] * 0.5, np.floor(np.log(np.finfo(z.dtype).max))))
    return b.stack([b.Cos(z[..., 1]), b.Sin(z[..., 1])], -1) * root * root


# The formula, its meaning in numpy, and whether each input is complex or real.
_FORMULAS: dict[str, tuple[Callable[..., Tensor], Callable[..., Any], str]] = {
    "Add": (lambda b, x, y: x + y, np.add, "cc"),
    "AddV2": (lambda b, x, y: x + y, np.add, "cc"),
    "Angle": (lambda b, z: angle(b, z[..., 1], z[..., 0]), np.angle, "c"),
    "Complex": (_join, lambda x, y: x + 1j * y, "rr"),
    "ComplexAbs": (_magnitude, np.abs, "c"),
    "Conj": (lambda b, z: z * [1, -1], np.conj, "c"),
    "Exp": (_exponential, np.exp, "c"),
    "Imag": (lambda b, z: z[..., 1], np.imag, "c"),
    "Mul": (_product, np.multiply, "cc"),
    "Neg": (lambda b, z: -z, np.negative, "c"),
    "Real": (lambda b, z: z[..., 0], np.real, "c"),
    "RealDiv": (_quotient, np.divide, "cc"),
    "Square": (lambda b, z: _product(b, z, z), np.square, "c"),
    "Sub": (lambda b, x, y: x - y, np.subtract, "cc"),
}


PAIRED = op_info(
    " ".join(_paired(*_FORMULAS, *_TRANSFORMS, *_PARTWISE, "Cast", "Reshape", "Transpose"))
)


@pattern(*_paired(*_FORMULAS))
def complex_by_parts(b: Builder, *inputs: Tensor) -> Tensor:
    """Real arithmetic on the real and the imaginary part"""
    return _FORMULAS[name_of(b.op)][0](b, *inputs)


@pattern(*_paired("Cast"))
def complex_cast(b: Builder, x: Tensor, *, DstT: str, paired: int, Truncate: int = 0) -> Tensor:
    """A real number gains an imaginary part of zero, and a complex one loses it"""
    b.require(not Truncate and DstT != "bool", "it must round to a number")
    if "complex" not in DstT:
        return x[..., 0].cast(DstT)
    x = x.cast(np.finfo(DstT).dtype)
    return x if paired else _join(b, x, b.constant(0, x.dtype))


@pattern(*_paired("Reshape", "Transpose"))
def complex_moved(b: Builder, z: Tensor, how: Tensor) -> Tensor:
    """The same move, with the parts kept last"""
    listed = how.value.ravel().tolist()
    return z.reshape(*listed, 2) if name_of(b.op) == "Reshape" else z.transpose(*listed, -1)


@pattern(*_paired(*_PARTWISE))
def complex_part_by_part(b: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
    """The real operator on each of the two parts"""

    def on(part: int) -> Tensor:
        operands = (x[..., part] if x.dtype.kind == "f" else x for x in inputs)
        return b.emit(tf(name_of(b.op))[0], *operands, **attributes)

    return on(0) if name_of(b.op) == "Shape" else b.stack([on(0), on(1)], -1)


def _resized(b: Builder, z: Tensor, axis: int, length: int) -> Tensor:
    """TensorFlow cuts a signal that is longer than the transform."""
    b.require(z.size(axis) >= length, "the signal must be as long as the transform")
    return z.along(axis, slice(length))


@pattern(*_paired(*_TRANSFORMS))
def complex_transform(b: Builder, x: Tensor, lengths: Tensor | None) -> Tensor:
    """DFT along the last axis, and along the one before it in two dimensions"""
    name = name_of(b.op)
    inverse, real, planar = name.startswith("I"), "RFFT" in name, name.endswith("2D")
    z = x.unsqueeze(-1) if real and not inverse else x
    z = z.unsqueeze(0)  # DFT wants a batch axis
    last, sizes = z.rank - 2, [] if lengths is None else lengths.value.tolist()
    if real:
        z = _resized(b, z, last, sizes[-1] // 2 + 1 if inverse else sizes[-1])
        z = _resized(b, z, last - 1, sizes[0]) if planar else z
    if planar and inverse:
        z = b.DFT(z, None, last - 1, inverse=1)
    z = b.DFT(z, sizes[-1] if real else None, last, inverse=inverse, onesided=real)
    if planar and not inverse:
        z = b.DFT(z, None, last - 1)
    return z.squeeze([0, z.rank - 1] if real and inverse else 0)


def _on_pairs(
    name: str, draw: Callable[[Draw], Case], meaning: Callable[..., Any], kinds: str
) -> Cases:
    def reference(*inputs: np.ndarray, **attributes: Any) -> np.ndarray:
        given = [x[..., 0] + 1j * x[..., 1] if k == "c" else x for x, k in zip(inputs, kinds)]
        y = np.asarray(meaning(*given, **attributes))
        return np.stack([y.real, y.imag], -1) if y.dtype.kind == "c" else y

    return cases(*_paired(name), reference=reference)(draw)


def _operands(d: Draw) -> Case:
    shape, kinds = d.shape(0, 3), _FORMULAS[name_of(d.op)][2]
    shapes = shape, d.broadcastable(shape)
    return d.case(*(d.array([*dims, *[2] * (k == "c")]) for dims, k in zip(shapes, kinds)))


def _signal(d: Draw) -> Case:
    name = name_of(d.op)
    lengths = [d.integer(2, 9) for _ in range(1 + name.endswith("2D"))]
    shape = [*d.shape(0, 1), *(length + d.flag() for length in lengths)]
    x = d.array(shape if name.startswith("R") else [*shape, 2])
    return d.case(x, *[whole(lengths)] * ("RFFT" in name))


def _transform(name: str) -> Callable[..., np.ndarray]:
    function = getattr(np.fft, name.lower().removesuffix("2d") + "n")
    axes = (-2, -1) if name.endswith("2D") else (-1,)
    return lambda x, lengths=None: function(x, None if lengths is None else [*lengths], axes)


def _cast(x: np.ndarray, DstT: str, paired: int, Truncate: int = 0) -> np.ndarray:
    if "complex" not in DstT:
        return x[..., 0].astype(DstT)
    return (x[..., 0] + 1j * x[..., 1] if paired else x).astype(DstT)


def _cast_case(d: Draw) -> Case:
    paired = d.flag()
    to = d.choice("complex64", "float32" if paired else "complex64")
    return d.case(d.array([*d.shape(1, 2), 2]), DstT=to, paired=paired)


def _partwise(name: str) -> Cases:
    """From the cases of the real operator."""
    families = (*tensorflow_movement.CASES, *tensorflow_indexing.CASES, *reductions.CASES)
    real = next(known for known in families if tf(name)[0] in known.ops)

    def draw(d: Draw) -> Case:
        case = real.draw(d)
        count = {"ConcatV2": len(case.inputs) - 1, "Pack": len(case.inputs)}.get(name, 1)
        pairs = (d.array([*np.asarray(x).shape, 2]) for x in case.inputs[:count])
        return d.case(*pairs, *case.inputs[count:], **case.attributes)

    def reference(*inputs: np.ndarray, **attributes: Any) -> np.ndarray:
        assert real.reference
        given = (x[..., 0] + 1j * x[..., 1] if x.dtype.kind == "f" else x for x in inputs)
        y = np.asarray(real.reference(*given, **attributes))
        return np.stack([y.real, y.imag], -1) if y.dtype.kind == "c" else y

    return cases(*_paired(name), reference=reference)(draw)


CASES = (
    *map(_partwise, _PARTWISE),
    *(_on_pairs(name, _operands, *entry[1:]) for name, entry in _FORMULAS.items()),
    *(_on_pairs(n, _signal, _transform(n), "rr" if n[0] == "R" else "cr") for n in _TRANSFORMS),
    _on_pairs("Cast", _cast_case, _cast, "r"),
    _on_pairs("Reshape", lambda d: d.case(d.array([2, 3, 2]), whole([3, -1])), np.reshape, "cr"),
    _on_pairs("Transpose", lambda d: d.case(d.array([2, 3, 2]), whole([1, 0])), np.transpose, "cr"),
)
