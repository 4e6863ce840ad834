"""Rules for slices, reversals and `dynamic_update_slice`."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from tac.analysis.manager import IncrementalAnalysis, get_analysis
from tac.bindings import ir
from tac.ir.builder import VIEW_RANK, replace_dimension
from tac.ir.constants import get_constant_ints
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static,
    require_static_shape,
    rule,
)
from tac.rewrites.indices import build_offset_range, clamp_indices, narrow_indices
from tac.rewrites.operands import require_inferable_shape, require_result_element_type, view_off_channel_axis


def get_strided_slice_ranges(op: ir.Operation) -> list[range] | None:
    """The indices that a `strided_slice` selects along each axis, or None if they are not known.

    A dynamic axis that is selected entirely gives `range(DYNAMIC)`.
    """
    shape = shape_of(op.operands[0])
    begins, ends, strides = (get_constant_ints(value) for value in list(op.operands)[1:4])
    if begins is None or ends is None or strides is None:
        return None
    if 0 in strides or not len(begins) == len(ends) == len(strides):
        return None

    def has_mask_bit(mask: str, entry: int) -> bool:
        return bool(get_attribute(op, f"{mask}_mask", 0) >> entry & 1)

    entries: list[int | None] = [
        entry for entry in range(len(begins)) if has_mask_bit("ellipsis", entry) or not has_mask_bit("new_axis", entry)
    ]
    ellipsis_index = next(
        (index for index, entry in enumerate(entries) if entry is not None and has_mask_bit("ellipsis", entry)),
        len(entries),
    )
    explicit_count = len(entries) - (ellipsis_index < len(entries))
    entries[ellipsis_index : ellipsis_index + 1] = [None] * (len(shape) - explicit_count)
    if len(entries) != len(shape):
        return None
    ranges = []
    for dimension, entry in zip(shape, entries, strict=True):
        bounds = slice(None)
        if entry is not None:
            begin = None if has_mask_bit("begin", entry) else begins[entry]
            end_offset = begins[entry] if get_attribute(op, "offset") else 0
            bounds = slice(begin, None if has_mask_bit("end", entry) else ends[entry] + end_offset, strides[entry])
            if has_mask_bit("shrink_axis", entry):
                bounds = slice(begin or 0, (begin or 0) + 1 or None, 1)
        if dimension == DYNAMIC and (bounds.start or bounds.stop is not None or bounds.step not in (None, 1)):
            return None
        ranges.append(range(DYNAMIC) if dimension == DYNAMIC else range(dimension)[bounds])
    return ranges


def build_slice_of_ranges(build: Rewriter, value: ir.Value, ranges: Sequence[range]) -> ir.Value:
    """The elements at `ranges` along each axis, by ops within the rank limit that have positive strides."""
    shape = shape_of(value)
    ascending = [indices if indices.step > 0 else indices[::-1] for indices in ranges]
    sizes = [DYNAMIC if size == DYNAMIC else len(indices) for size, indices in zip(shape, ranges, strict=True)]
    if len(shape) <= build.limits.max_rank:
        value = build.strided_slice(
            value, [indices.start for indices in ascending], sizes, [indices.step for indices in ascending]
        )
    else:
        require_static(value)
        sliced_axes = [axis for axis in range(len(shape)) if sizes[axis] != shape[axis]]
        # The most selective axis goes first, so that later slices copy less.
        for axis in sorted(sliced_axes, key=lambda axis: sizes[axis] / shape[axis]):
            view, view_axis = build.view(value, axis)
            sliced = build.slice_axis(view, view_axis, ascending[axis].start, sizes[axis], ascending[axis].step)
            value = build.reshape(sliced, replace_dimension(shape_of(value), axis, sizes[axis]))
    for axis, indices in enumerate(ranges):
        if indices.step < 0 and len(indices) > 1:
            value = build.reverse(value, axis)
    return value


@rule("strided_slice")
def resolve_strided_slice(op: ir.Operation, build: Rewriter) -> Replacement:
    """`strided_slice` with masks, negative strides or a high rank becomes plain slices, `reverse_v2` and `reshape`."""
    shape, ranges = require_inferable_shape(op.result, "the result"), get_strided_slice_ranges(op)
    if ranges is None:
        raise MatchFailure("operands 1 to 3 (the bounds) are not constant, or depend on a dynamic dimension")
    if DYNAMIC in shape:
        require(all(abs(indices.step) == 1 for indices in ranges), "a stride is not 1 or -1, and the shape is dynamic")
    elif (count := math.prod(map(len, ranges))) != math.prod(shape):
        raise MatchFailure(f"the bounds select {count} elements, but the result has shape {list(shape)}")
    return build.reshape(build_slice_of_ranges(build, op.operands[0], ranges), shape)


@rule("strided_slice")
def strided_slice_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A static `strided_slice` below rank 4 runs at rank 4 with plain bounds, between reshapes."""
    value, ranges = op.operands[0], get_strided_slice_ranges(op)
    require_static(value, op.result)
    added_rank = VIEW_RANK - type_of(value).rank
    require(added_rank > 0, f"operand 0 has rank {type_of(value).rank}; expected less than {VIEW_RANK}")
    if ranges is None or math.prod(map(len, ranges)) != type_of(op.result).elements:
        raise MatchFailure("operands 1 to 3 (the bounds) are not constant, or do not give the result's shape")
    sliced = build_slice_of_ranges(build, build.with_rank(value, VIEW_RANK), [range(1)] * added_rank + ranges)
    return build.reshape(sliced, shape_of(op.result))


def _require_slice_ranges(op: ir.Operation) -> list[range]:
    shape = require_static_shape(op.operands[0])
    begins = require_constant_ints(op.operands[1], "operand 1 (the start)")
    sizes = require_constant_ints(op.operands[2], "operand 2 (the size)")
    require(len(begins) == len(sizes) == len(shape), f"operands 1 and 2 do not have {len(shape)} elements each")
    ranges = [
        range(begin, dimension if size == DYNAMIC else begin + size)
        for begin, size, dimension in zip(begins, sizes, shape, strict=True)
    ]
    if not all(0 <= item.start <= item.stop <= dimension for item, dimension in zip(ranges, shape, strict=True)):
        raise MatchFailure(f"start {begins} and size {sizes} are out of range for shape {list(shape)}")
    return ranges


@rule("slice")
def resolve_slice(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `slice` above the device's maximum rank runs one axis at a time; int64 bounds become int32."""
    rank = type_of(op.operands[0]).rank
    require(
        rank > build.limits.max_rank or type_of(op.operands[1]).dtype != "i32",
        f"operand 0 has the supported rank {rank}, and operand 1 has type i32",
    )
    shape = require_static_shape(op.result)
    return build.reshape(build_slice_of_ranges(build, op.operands[0], _require_slice_ranges(op)), shape)


def _get_constant_element(vector: ir.Value, index: int) -> int | None:
    """One element of an integer vector, if the vector is a `pack` or `concatenation` and that operand is constant."""
    producer = get_producer(vector)
    if producer is None or get_op_name(producer) not in ("tfl.pack", "tfl.concatenation"):
        return None
    for operand in producer.operands:
        count = type_of(operand).elements
        if count is None or index < count:
            elements = get_constant_ints(operand)
            return None if elements is None else elements[index]
        index -= count
    return None


@rule("slice")
def slice_at_computed_start(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `slice` of constant size at a non-constant start becomes a `gather` along each sliced axis."""
    value, starts = op.operands[0], op.operands[1]
    require(get_constant_ints(starts) is None, "operand 1 (the start) is constant")
    sizes, shape = require_constant_ints(op.operands[2], "operand 2 (the size)"), require_static_shape(value)
    require(len(sizes) == len(shape), f"operand 2 has {len(sizes)} elements, but operand 0 has rank {len(shape)}")
    starts = narrow_indices(build, starts, max(shape, default=0))
    for axis, (size, dimension) in enumerate(zip(sizes, shape, strict=True)):
        if size == DYNAMIC and _get_constant_element(op.operands[1], axis) == 0:
            continue
        require(0 < size <= dimension, f"operand 2 is {size} on axis {axis}; expected 1 to {dimension}")
        if size != dimension:
            value = build.gather(value, build_offset_range(build, build.slice_axis(starts, 0, axis, 1), size), axis)
    return value


class _ConcatOffsets(IncrementalAnalysis):
    """For each `concatenation`, the offsets of its operands along its axis, followed by the result's dimension."""

    def __init__(self, function: ir.Operation) -> None:
        self._offsets: dict[ir.Value, list[int] | None] = {}

    def discard_value(self, value: ir.Value) -> None:
        self._offsets.pop(value, None)

    def get_offsets(self, concat: ir.Operation, axis: int) -> list[int] | None:
        """None if an operand has a dynamic shape or is requantized."""
        if concat.result not in self._offsets:
            result, operands = type_of(concat.result), [type_of(operand) for operand in concat.operands]
            is_copy = all(operand.is_static and operand[1:] == result[1:] for operand in operands)
            dimensions = ((operand.shape or ())[axis] for operand in operands)
            self._offsets[concat.result] = list(accumulate(dimensions, initial=0)) if is_copy else None
        return self._offsets[concat.result]


@rule("slice", operand_producers={0: ("concatenation",)})
def slice_of_concat(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `slice` along the axis of a `concatenation` concatenates only the operands that it overlaps."""
    concat = op.operands[0].owner.operation
    activation = get_attribute(concat, "fused_activation_function")
    require(activation == "NONE", f"the concatenation has the activation {activation}")
    ranges, shape = _require_slice_ranges(op), shape_of(concat.result)
    axis = get_attribute(concat, "axis") % len(shape)
    start, stop = ranges[axis].start, ranges[axis].stop
    require(
        require_static_shape(op.result) == replace_dimension(shape, axis, stop - start),
        f"an axis other than the concatenation's axis {axis} is sliced",
    )
    offsets = get_analysis(_ConcatOffsets, concat).get_offsets(concat, axis)
    if offsets is None:
        raise MatchFailure("an operand of the concatenation has a dynamic shape or is requantized")
    parts = []
    for index in range(bisect_right(offsets, start) - 1, bisect_left(offsets, stop)):
        begin, end = max(start, offsets[index]), min(stop, offsets[index + 1])
        if begin < end:
            parts.append(build.slice_axis(concat.operands[index], axis, begin - offsets[index], end - begin))
    return build.concat(parts, axis)


@rule("reverse_v2")
def reverse_by_axis(op: ir.Operation, build: Rewriter) -> Replacement:
    """`reverse_v2` runs at rank 4, one axis at a time and never on the last."""
    value = op.operands[0]
    shape = require_static_shape(value)
    require(shape, "operand 0 is a scalar")
    for axis in require_constant_ints(op.operands[1], "operand 1 (the axes)"):
        view, is_transposed = view_off_channel_axis(build, value, axis % len(shape))
        value = build.reverse(view, 2)
        value = build.reshape(build.transpose(value, (0, 1, 3, 2)) if is_transposed else value, shape)
    return value


def _require_update_shapes(op: ir.Operation) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of the destination and of the update."""
    destination, update, _ = op.operands
    shape, sizes = require_static_shape(destination), require_static_shape(update)
    if len(shape) != len(sizes) or any(size > dimension for size, dimension in zip(sizes, shape, strict=True)):
        raise MatchFailure(f"operand 1 has shape {list(sizes)}, which exceeds operand 0's {list(shape)}")
    require_result_element_type(op, (destination, update))
    return shape, sizes


@rule("dynamic_update_slice")
def update_slice_to_concat(op: ir.Operation, build: Rewriter) -> Replacement:
    """`dynamic_update_slice` at a constant start becomes slices of the destination, concatenated around the update."""
    destination, update, _ = op.operands
    shape, sizes = _require_update_shapes(op)
    starts = [
        min(max(start, 0), dimension - size)
        for start, dimension, size in zip(
            require_constant_ints(op.operands[2], "operand 2 (the start)"), shape, sizes, strict=True
        )
    ]
    for axis in reversed([axis for axis in range(len(shape)) if sizes[axis] != shape[axis]]):
        rows = build.slice(destination, [*starts[:axis], *[0] * (len(shape) - axis)], [*sizes[:axis], *shape[axis:]])
        stop = starts[axis] + sizes[axis]
        before = [build.slice_axis(rows, axis, 0, starts[axis])] if starts[axis] else []
        after = [build.slice_axis(rows, axis, stop, shape[axis] - stop)] if stop < shape[axis] else []
        update = build.concat([*before, update, *after], axis)
    return update


@rule("dynamic_update_slice")
def update_slice_to_select(op: ir.Operation, build: Rewriter) -> Replacement:
    """`dynamic_update_slice` at a non-constant start becomes a `gather` that expands the update, and a `select_v2`."""
    destination, update, starts = op.operands
    (shape, sizes), mask = _require_update_shapes(op), None
    starts = narrow_indices(build, starts, max(shape, default=0))
    for axis, (size, dimension) in enumerate(zip(sizes, shape, strict=True)):
        if size != dimension:
            start = clamp_indices(build, build.slice_axis(starts, 0, axis, 1), 0, dimension - size)
            offsets = build_offset_range(build, build.binary("mul", start, -1), dimension)
            update_indices = clamp_indices(build, offsets, 0, size - 1)
            update = build.gather(update, update_indices, axis)
            is_updated = build.reshape(
                build.binary("equal", offsets, update_indices), replace_dimension([1] * len(shape), axis, dimension)
            )
            mask = is_updated if mask is None else build.binary("logical_and", mask, is_updated)
    return update if mask is None else build.select(mask, update, destination)
