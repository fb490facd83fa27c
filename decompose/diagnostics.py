"""The warnings. docs/check.md says what to do about each.

What is known to be wrong is an error. A warning means "not checked", or "you asked for this".
"""

from __future__ import annotations


class DecomposeWarning(UserWarning):
    """The base of every warning. Two are equal if their class and their text are."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class NotChecked(DecomposeWarning):
    """Something about the result is unknown."""


class ModelNotRun(NotChecked):
    """The whole model was not compared with the original."""


class ReplacementNotRun(NotChecked):
    """A replacement was not checked alone, or not on NaN."""


class OutputNotCompared(NotChecked):
    """An output was empty, tiny or random, or rounding decides it."""


class EngineInDoubt(NotChecked):
    """The engines that run the models disagree, or only one runs them."""


class DeviceNotRun(NotChecked):
    """Neither a toolchain nor the simulation gave the device's results."""


class NoRealSamples(NotChecked):
    """The result is off on generated inputs, which may be unlike real ones."""


class DeviceCaveat(NotChecked):
    """The target knows of a fault that may touch this model, and that cannot be tested here."""


class RangeUnknown(NotChecked):
    """A quantised tensor may be clipped on inputs unlike the samples."""


class NotQuantised(NotChecked):
    """A converter will choose some codes itself, and its result was not seen."""


class OutputChanged(NotChecked):
    """A TensorFlow graph states no outputs, and a tensor that may be one is renamed or gone."""


class AsAsked(DecomposeWarning):
    """An argument had a consequence that is easy to overlook."""


class LeftUnlowered(AsAsked):
    """With `partial`, or in a split, nodes are left that the target does not take."""


class RowsDropped(AsAsked):
    """A sample gave more rows than `max_detections`."""


class Approximated(AsAsked):
    """A replacement may round otherwise, or `approximate` let a risk pass."""


class Unused(AsAsked):
    """A pattern or a name that was given had no effect."""
