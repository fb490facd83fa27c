"""Putting short vectors in order, on devices whose TopK reorders ties or takes only float16."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Tensor
from decompose.patterns.support.index_math import iota, sorting_order

_MOST_COUNTED = 2048  # float16 counts this far, and the work is its square


def rising_order(b: Builder, keys: Tensor) -> Tensor:
    """The int32 positions that sort distinct int32 keys."""
    if keys.size(0) > _MOST_COUNTED:
        return sorting_order(b, keys).cast(np.int32)
    ranks = (keys < keys[:, None]).cast(np.float32).sum(1)
    return holders(b, ranks, keys.size(0))


def holders(b: Builder, ranks: Tensor, count: int) -> Tensor:
    """int32 [..., count]: the positions along the last axis of the ranks 0, 1, 2, ..."""
    chosen = b.Equal(ranks.unsqueeze(ranks.rank - 1), iota(b, count, ranks.dtype, trailing=1))
    return b.ArgMax(chosen.cast(np.float32), axis=ranks.rank, keepdims=0).cast(np.int32)
