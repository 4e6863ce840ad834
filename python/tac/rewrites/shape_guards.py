"""Shape guards: ops that make LiteRT fail if a static dimension of a tensor differs from its declared size."""

from __future__ import annotations

import re

import numpy as np

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.constants import INLINE_LIMIT_BYTES
from tac.ir.functions import get_entry_block
from tac.ir.locations import get_location_name
from tac.ir.ops import get_block_ops, is_compute_op, is_used
from tac.ir.types import DYNAMIC, TensorType, shape_of, type_of

_NAME_PREFIX = "shape_guard/"
_NAME_PATTERN = re.compile(_NAME_PREFIX + r"[0-9]+(?:[/_][0-9]+)*")
_MAX_SLICE_RANK = 5
_SPLIT_DTYPES = ("f32", "i8", "ui8", "i16", "i32", "i64")
"""Those that the CPU kernel of every release has."""


def create_guard_location(input_index: int, context: ir.Context) -> ir.Location:
    """The guard's tensors are named after it, which identifies them when the file is read again."""
    return ir.Location.name(f"{_NAME_PREFIX}{input_index}", context=context)


def is_guard_location(location: ir.Location) -> bool:
    return _NAME_PATTERN.fullmatch(get_location_name(location) or "") is not None


def find_guard_ops(function: ir.Operation) -> list[ir.Operation]:
    """Constants included."""
    ops = get_block_ops(get_entry_block(function))
    return [op for op in ops if is_guard_location(op.location) and len(op.results) == 1]


def remove_guards(function: ir.Operation) -> None:
    if ops := find_guard_ops(function):
        get_analysis_manager().invalidate(function)
    for op in reversed(ops):
        if is_compute_op(op) and op.operands and op.result.type == op.operands[0].type:
            op.result.replace_all_uses_with(op.operands[0])
        if not is_used(op.result):
            op.erase()


def build_split_guard(builder: Builder, value: ir.Value) -> ir.Value | None:
    """An identity of `split_v` ops with one part, each of which checks the size of an axis.

    One axis is also counted from the end, which checks the rank. The element count covers the axes of size 1.
    """
    tensor, shape = type_of(value), shape_of(value)
    if tensor.dtype not in _SPLIT_DTYPES:
        return None
    axes = [axis for axis, size in enumerate(shape) if size > (1 if tensor.is_static else 0)]
    for axis in [*axes, *(axis - len(shape) for axis in axes[-1:])]:
        value = builder.op("split_v", [value, builder.ints([shape[axis]]), builder.ints(axis)], tensor, num_splits=1)
    return builder.copy(value) if tensor.is_static else value


def build_slice_guard(builder: Builder, value: ir.Value) -> ir.Value | None:
    """An identity for static shapes. `value[-n:n]` has `n` elements on an axis of size `n`, and fewer on any other.

    `slice` then checks the rank, except on XNNPACK, and `reshape` the element count.
    """
    tensor, shape = type_of(value), shape_of(value)
    if not tensor.is_static or tensor.rank > _MAX_SLICE_RANK or tensor.dtype not in (*_SPLIT_DTYPES, "i1"):
        return None
    starts, sizes, strides = map(builder.ints, ([-size for size in shape], shape, [1] * len(shape)))
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    value = builder.op("strided_slice", [value, starts, sizes, strides], tensor, **masks, offset=False)
    value = builder.op("slice", [value, builder.ints([0] * len(shape)), sizes], tensor)
    return builder.op("reshape", [value, sizes], tensor)


def build_sum_guard(builder: Builder, value: ir.Value) -> ir.Value | None:
    """For a small input, an unused `add_n` with zeros, whose kernel requires equal shapes.

    The zeros must compare equal to those of an earlier translation, which therefore stays unchanged.
    """
    tensor = type_of(value)
    if not tensor.is_static or tensor.element not in ("f32", "i32") or tensor.size_bytes > INLINE_LIMIT_BYTES:
        return None
    builder.op("add_n", [value, builder.full(shape_of(value), 0, tensor)], tensor)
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
