"""Shape guards: ops that make LiteRT fail if a static dimension of a tensor differs from its declared size."""

from __future__ import annotations

import numpy as np

from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.types import DYNAMIC, TensorType, shape_of, type_of

_MAX_SLICE_RANK = 5
_SPLIT_DTYPES = ("f32", "i8", "ui8", "i16", "i32", "i64")
"""Those that the CPU kernel of every release has."""


def build_slice_guard(builder: Builder, value: ir.Value) -> ir.Value | None:
    """An identity for static shapes: `value[-n:n]` on each axis, then a reshape, which checks the element count.

    The slice has `n` elements on an axis of size `n`, and fewer on any other.
    """
    tensor, shape = type_of(value), shape_of(value)
    if not tensor.is_static or tensor.rank > _MAX_SLICE_RANK or tensor.dtype not in (*_SPLIT_DTYPES, "i1"):
        return None
    bounds = [builder.ints(item) for item in ([-size for size in shape], shape, [1] * len(shape))]
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    sliced = builder.op("strided_slice", [value, *bounds], tensor, **masks, offset=False)
    return builder.op("reshape", [sliced, bounds[1]], tensor)


def build_split_guard(builder: Builder, value: ir.Value) -> ir.Value | None:
    """An identity: on each static axis, a `split_v` into one part, whose size must be that of the axis."""
    tensor = type_of(value)
    if tensor.dtype not in _SPLIT_DTYPES:
        return None
    for axis, size in enumerate(shape_of(value)):
        if size != DYNAMIC:
            value = builder.op("split_v", [value, builder.ints([size]), builder.ints(axis)], tensor, num_splits=1)
    return value


def build_cpu_guard(builder: Builder, value: ir.Value) -> ir.Value:
    """Unused int64 ops that read only the shape: a `gather` whose indices are in range only if they are all 0."""
    shape = np.array(shape_of(value), np.int64)
    indices = builder.op("shape", [value], TensorType(shape.shape, "i64"))
    indices = builder.binary("sub", indices, builder.constant(shape))
    if DYNAMIC in shape:
        indices = builder.binary("mul", indices, builder.constant((shape != DYNAMIC).astype(np.int64)))
    builder.gather(builder.constant(np.zeros(1, np.int64)), indices, 0)
    return value
