"""What the engine may assume about this family's operators."""

from __future__ import annotations

from decompose.ir.op_info import Trait, op_info
from decompose.patterns.detection import bounded
from decompose.patterns.detection.nms import PADDED
from decompose.patterns.detection.nms_best import BEST
from decompose.patterns.support import bound_rules

FACTS = (
    op_info(
        "NonMaxSuppression",
        Trait.RANKS | Trait.DETECTS | Trait.KEEPS_EMPTY,
        bounds=bound_rules.size,
        bounded=bounded.suppress,
    ),
    op_info(f"{PADDED} {BEST}", Trait.DETECTS, bounded=bounded.shorten),
    op_info("RoiAlign", Trait.SAMPLES, bounded=bounded.pool_regions),
    op_info("MaxRoiPool", Trait.SAMPLES),
)
