"""Random numbers that the model has turned off."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Site, Tensor, pattern
from decompose.ir.op_info import Trait, has

_MOST_FACTORS = 4


def _silenced(d: Draw) -> Case:
    scaled = d.flag()

    def build(b: Builder, x: Tensor) -> Tensor:
        noise = b.RandomUniformLike(x)
        return b.Mul(noise * b.Tanh(x) if scaled else noise, 0)

    return d.graph(build, d.array(d.shape(1)))


def _is_noise(b: Site, x: Tensor, depth: int) -> bool:
    if (step := b.maybe_source(x)) is None or not depth:
        return False
    if step.op == "Mul" or has(step.op, Trait.VIEW | Trait.CASTS):
        return any(_is_noise(b, factor, depth - 1) for factor in step.inputs)
    return has(step.op, Trait.RANDOM) and not has(step.op, Trait.ELEMENTWISE)


@pattern("Mul(noise, scale)", draw=_silenced)
def noise_at_zero_goes(b: Site, noise: Tensor, scale: Tensor) -> Tensor:
    """zeros, for random numbers times 0"""
    b.only_if(scale.is_constant and scale.known_elements == 1 and not scale.value.any())
    b.only_if(b.result.is_static and _is_noise(b, noise, _MOST_FACTORS))
    return b.constant(np.zeros((), noise.dtype)).expand(*b.result.shape)
