"""Rules that express `pack`, `unpack` and splits by concatenations, slices and reshapes."""

from __future__ import annotations

from itertools import accumulate

from tac.bindings import ir
from tac.ir.builder import VIEW_RANK, replace_dimension
from tac.ir.ops import get_attribute
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, require_constant_ints, require_static, rule
from tac.rewrites.operands import require_inferable_shape


@rule("pack")
def pack_to_concat(op: ir.Operation, build: Rewriter) -> Replacement:
    """`pack` becomes `concatenation` and `reshape`. At most one dimension may be dynamic."""
    inputs, result = list(op.operands), type_of(op.result)
    shape = require_inferable_shape(inputs[0], "operand 0")
    require(all(type_of(value).shape == shape for value in inputs), f"an operand's shape differs from {list(shape)}")
    axis = get_attribute(op, "axis") % (len(shape) + 1)
    if axis == len(shape):  # There is no such axis yet.
        return build.concat([build.reshape(value, (*shape, 1)) for value in inputs], axis, result)
    return build.reshape(build.concat(inputs, axis, result), (*shape[:axis], len(inputs), *shape[axis:]))


@rule("unpack")
def unpack_to_slices(op: ir.Operation, build: Rewriter) -> Replacement:
    """`unpack` becomes a `slice` and a `reshape` for each result. Static shapes only."""
    value = op.operands[0]
    require_static(value)
    shape = shape_of(value)
    axis = get_attribute(op, "axis") % len(shape)
    return [
        build.reshape(build.slice_axis(value, axis, index, 1), replace_dimension(shape, axis))
        for index in range(shape[axis])
    ]


@rule("split")
def split_to_slices(op: ir.Operation, build: Rewriter) -> Replacement:
    """`split` becomes a `slice` for each result. The axis must be known and its dimension static."""
    value, count = op.operands[1], len(op.results)
    shape, part = shape_of(value), shape_of(op.results[0])
    split_axes = [axis for axis, sizes in enumerate(zip(shape, part, strict=False)) if sizes[0] > sizes[1] > 0]
    axis, size = (split_axes[0], shape[split_axes[0]]) if split_axes else _require_split_axis(value, op.operands[0])
    require(size != DYNAMIC, f"dimension {axis} of operand 1 is dynamic")
    require(size % count == 0, f"dimension {axis} of operand 1 is {size}, not a multiple of {count}")
    return _build_slices(op, build, value, axis, [size // count] * count)


@rule("split_v")
def split_v_to_slices(op: ir.Operation, build: Rewriter) -> Replacement:
    """`split_v` becomes a `slice` for each result. Sizes and axis must be constant."""
    value = op.operands[0]
    axis, size = _require_split_axis(value, op.operands[2])
    sizes = require_constant_ints(op.operands[1], "operand 1 (the sizes)")
    if DYNAMIC in sizes and size != DYNAMIC:
        sizes[sizes.index(DYNAMIC)] = size - sum(sizes) - 1
    require(DYNAMIC not in sizes[:-1], f"sizes {sizes} give a result a dynamic offset")
    require(
        size == DYNAMIC or (sum(sizes) == size and min(sizes) >= 0), f"sizes {sizes} do not add up to dimension {size}"
    )
    return _build_slices(op, build, value, axis, sizes)


def _require_split_axis(value: ir.Value, axis_operand: ir.Value) -> tuple[int, int]:
    shape = shape_of(value)
    require(shape, "the input is unranked or a scalar")
    axis = require_constant_ints(axis_operand, "the axis")[0] % len(shape)
    return axis, shape[axis]


def _build_slices(op: ir.Operation, build: Rewriter, value: ir.Value, axis: int, sizes: list[int]) -> list[ir.Value]:
    require(all(map(shape_of, op.results)), "a result is unranked")
    rank = len(shape_of(value))
    return [
        build.slice(value, replace_dimension([0] * rank, axis, start), replace_dimension([-1] * rank, axis, size))
        for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]


@rule("slice")
def slice_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A static `slice` below rank 4 runs at rank 4, between reshapes."""
    value = op.operands[0]
    require_static(value, op.result)
    added_rank = VIEW_RANK - len(shape_of(value))
    require(added_rank > 0, f"operand 0 has rank {VIEW_RANK - added_rank}; expected less than {VIEW_RANK}")
    begin = require_constant_ints(op.operands[1], "operand 1 (the start)")
    size = require_constant_ints(op.operands[2], "operand 2 (the size)")
    sliced = build.slice(build.with_rank(value, VIEW_RANK), [0] * added_rank + begin, [1] * added_rank + size)
    return build.reshape(sliced, shape_of(op.result))


@rule("concatenation")
def concat_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A static `concatenation` below rank 4 runs at rank 4, between reshapes."""
    require_static(*op.operands, op.result)
    result, axis = type_of(op.result), get_attribute(op, "axis")
    require(result.rank < VIEW_RANK, f"the result has rank {result.rank}; expected less than {VIEW_RANK}")
    inputs = [build.with_rank(value, VIEW_RANK) for value in op.operands]
    concatenated = build.concat(
        inputs,
        axis if axis < 0 else axis + VIEW_RANK - result.rank,
        result,
        get_attribute(op, "fused_activation_function"),
    )
    return build.reshape(concatenated, shape_of(op.result))


@rule("concatenation")
def simplify_concat(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `concatenation` drops empty operands, becomes a copy if one remains, and merges axes at a high rank."""
    result, activation = type_of(op.result), get_attribute(op, "fused_activation_function")
    parts = [value for value in op.operands if type_of(value).elements != 0]
    require(
        len(parts) == 1 or 0 < len(parts) < len(op.operands) or (parts and result.rank > build.limits.max_rank),
        f"the result has the supported rank {result.rank}, and no operand can be dropped",
    )
    require_static(*parts)
    axis = get_attribute(op, "axis") % len(shape_of(parts[0]))
    shape = replace_dimension(shape_of(parts[0]), axis, sum(shape_of(part)[axis] for part in parts))
    if len(parts) == 1 and activation == "NONE":
        return build.op("reshape", [build.quantize(parts[0], result), build.ints(shape)], result.with_shape(shape))
    if len(shape) > build.limits.max_rank:
        views = [build.view(part, axis) for part in parts]
        parts, axis = [view for view, _ in views], views[0][1]
    return build.reshape(build.concat(parts, axis, result, activation), shape)
