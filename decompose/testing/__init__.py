"""Property-based tests of a pattern against onnxruntime's own operator."""

from decompose.ir.drawing import Case, Draw, Fixed
from decompose.testing.harness import check_pattern

__all__ = ["Case", "Draw", "Fixed", "check_pattern"]
