"""How LiteRT's GPU delegates map a tensor to batch, height, width and channels.

The first axis is always the batch, whereas broadcasting aligns the last axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

GPU_RANK = 4


def get_gpu_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The rank-4 shape with the same layout. The delegates drop a `reshape` between the two."""
    return (*(shape[:1] or (1,)), *(1,) * (GPU_RANK - max(len(shape), 1)), *shape[1:])


def is_aligned_operand(shape: Sequence[int], result_rank: int) -> bool:
    """Whether the layout of a non-constant operand broadcasts as NumPy's rule does."""
    return get_gpu_shape(shape) == get_gpu_shape((*(1,) * (result_rank - len(shape)), *shape))


def is_aligned_constant(shape: Sequence[int], result_rank: int) -> bool:
    """The same for a constant that is read by its last axes, and so never varies along the batch."""
    return result_rank == GPU_RANK or len(shape) < result_rank or math.prod(shape[:1]) == 1
