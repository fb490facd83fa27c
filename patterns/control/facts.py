"""What the engine may assume about this family's operators."""

from __future__ import annotations

from decompose.ir.op_info import Trait, op_info
from decompose.patterns.control import bounded, sequences

FACTS = (
    op_info("SequenceEmpty SequenceConstruct", Trait.SEQUENCE, dissolve=sequences.construct),
    op_info("SplitToSequence", Trait.SEQUENCE, dissolve=sequences.split),
    op_info("SequenceInsert", Trait.SEQUENCE, dissolve=sequences.insert),
    op_info("SequenceErase", Trait.SEQUENCE, dissolve=sequences.erase),
    op_info("SequenceAt", Trait.SEQUENCE, dissolve=sequences.item),
    op_info("SequenceLength", Trait.SEQUENCE, dissolve=sequences.length),
    op_info("ConcatFromSequence", Trait.SEQUENCE, dissolve=sequences.join),
    op_info("SequenceMap", Trait.SEQUENCE, dissolve=sequences.map_items),
    op_info("Loop", dissolve=sequences.unroll, bounded=bounded.loop_over_rows),
)
