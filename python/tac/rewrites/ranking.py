"""Rules for `arg_max`, `arg_min` and `topk_v2`. Ties go to the lowest index."""

from __future__ import annotations

import numpy as np

from tac.analysis.top_k_keys import FLOOR_OFFSET, FLOOR_SCALE, KEY_SCALE, may_select_lowest_value
from tac.bindings import ir
from tac.ir.builder import replace_dimension
from tac.ir.types import DYNAMIC, TensorType, result_types, shape_of, type_of
from tac.rewriter.budget import BYTES_PER_OP
from tac.rewriter.rule import (
    Replacement,
    Rewriter,
    load_builtin_pdl_rule,
    require,
    require_constant_ints,
    require_static_shape,
    rule,
)
from tac.rewrites.indices import build_range
from tac.rewrites.operands import require_element_type, require_rank_above_limit, view_off_channel_axis

_MAX_COMPARISON_COUNT = 1 << 22
_MAX_ITERATION_COUNT = 64


@rule("arg_max")
def arg_max_on_inner_axis(op: ir.Operation, build: Rewriter) -> Replacement:
    """`arg_max` runs at rank 4, on an axis other than the last."""
    shape = require_static_shape(op.operands[0])
    require(shape, "operand 0 is a scalar")
    axis = require_constant_ints(op.operands[1], "operand 1 (the axis)")[0] % len(shape)
    view, _ = view_off_channel_axis(build, op.operands[0], axis)
    indices = build.op("arg_max", [view, build.ints(2)], TensorType(replace_dimension(shape_of(view), 2), "i32"))
    return build.cast(build.reshape(indices, replace_dimension(shape, axis)), type_of(op.result).dtype)


arg_min_to_arg_max = load_builtin_pdl_rule("ranking/arg_min_to_arg_max")


def _require_top_k_sizes(op: ir.Operation) -> tuple[int, int]:
    """The last dimension of the input, and k."""
    shape, k = require_static_shape(op.operands[0]), require_constant_ints(op.operands[1], "operand 1 (k)")[0]
    require(shape, "operand 0 is a scalar")
    require(0 < k <= shape[-1], f"operand 1 (k) is {k}; expected 1 to {shape[-1]}")
    return shape[-1], k


def _build_top_k(op: ir.Operation, build: Rewriter, keys: ir.Value, k: int) -> list[ir.Value]:
    shape = replace_dimension(shape_of(keys), -1, k)
    return build.ops("topk_v2", [keys, op.operands[1]], [tensor.with_shape(shape) for tensor in result_types(op)])


def _build_top_k_results(op: ir.Operation, build: Rewriter, indices: ir.Value, k: int) -> list[ir.Value]:
    """The input's elements at `indices`, and `indices`, in the shape of the op's results."""
    shape = shape_of(op.operands[0])
    indices = build.reshape(indices, (1, 1, DYNAMIC, k))
    row_count, flat_indices = shape_of(indices)[2], indices
    if row_count > 1:
        flat_indices = build.binary("add", indices, build_range(build, (1, 1, row_count, 1), shape[-1]))
    values = build.gather(build.reshape(op.operands[0], (1, 1, DYNAMIC, 1)), build.reshape(flat_indices, [DYNAMIC]), 2)
    return [build.reshape(value, replace_dimension(shape, -1, k)) for value in (values, indices)]


def _require_int32_indices(op: ir.Operation) -> None:
    dtype = type_of(op.results[1]).dtype
    require(dtype == "i32", f"result 1 has type {dtype}; expected i32")


@rule("topk_v2")
def raise_top_k_keys(op: ir.Operation, build: Rewriter) -> Replacement:
    """An f32 `topk_v2` whose input may hold -inf ranks finite keys in the same order, and gathers its values.

    Halving the negative keys frees the range below them, in any precision. -inf becomes a key in that range.
    """
    require_element_type(op, 0, "f32")
    _require_int32_indices(op)
    length, k = _require_top_k_sizes(op)
    require(may_select_lowest_value(op), "operand 0 is above the lowest finite value")
    rows = build.reshape(op.operands[0], (1, 1, DYNAMIC, length))
    halved = build.binary("mul", rows, KEY_SCALE)
    finite_negatives = build.select(build.binary("less", rows, halved), rows, build.full((), 0, type_of(rows)))
    minimum = build.reduce("reduce_min", finite_negatives, [3])
    floor = build.binary("add", build.binary("mul", minimum, FLOOR_SCALE), FLOOR_OFFSET)
    keys = build.binary("maximum", build.binary("maximum", rows, halved), floor)
    return _build_top_k_results(op, build, _build_top_k(op, build, keys, k)[1], k)


@rule("topk_v2")
def pad_top_k(op: ir.Operation, build: Rewriter) -> Replacement:
    """The last dimension of an f32 `topk_v2` is padded to the device's channel alignment with each row's minimum."""
    tensor, (length, _) = require_element_type(op, 0, "f32"), _require_top_k_sizes(op)
    value, alignment = op.operands[0], build.limits.channel_alignment
    padding_length = -length % alignment
    require(padding_length, f"the last dimension of operand 0 is {length}, a multiple of {alignment}")
    padding = build.broadcast(
        build.reduce("reduce_min", value, [tensor.rank - 1]), replace_dimension(shape_of(value), -1, padding_length)
    )
    return build.ops("topk_v2", [build.concat([value, padding], tensor.rank - 1), op.operands[1]], result_types(op))


@rule("topk_v2")
def top_k_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """`topk_v2` above the device's maximum rank merges its leading axes."""
    require_rank_above_limit(op, build)
    length, k = _require_top_k_sizes(op)
    results = _build_top_k(op, build, build.reshape(op.operands[0], (1, 1, DYNAMIC, length)), k)
    return [build.reshape(value, replace_dimension(shape_of(op.operands[0]), -1, k)) for value in results]


def _view_as_columns(op: ir.Operation, build: Rewriter) -> tuple[ir.Value, int, int]:
    """The input as [1, rows, length, 1], with its length and k."""
    require_element_type(op, 0, "f32", "i32")
    _require_int32_indices(op)
    length, k = _require_top_k_sizes(op)
    return build.reshape(op.operands[0], (1, DYNAMIC, length, 1)), length, k


@rule("topk_v2", alternatives="top_k")
def top_k_by_counting(op: ir.Operation, build: Rewriter) -> Replacement:
    """A short `topk_v2` compares all pairs: an element's rank is the number of elements that precede it."""
    column, length, k = _view_as_columns(op, build)
    row_count = shape_of(column)[1]
    comparison_count = row_count * length * length
    require(
        comparison_count <= _MAX_COMPARISON_COUNT,
        f"operand 0 needs {comparison_count} comparisons; the limit is {_MAX_COMPARISON_COUNT}",
    )
    row = build.reshape(column, (1, row_count, 1, length))
    if length == 1:
        return _build_top_k_results(op, build, build.cast(build.binary("less", column, row), "i32"), k)
    column_indices = build_range(build, (1, 1, length, 1))
    # Multiplying by `is_tied` first avoids a triangular constant of length * length elements.
    is_tied = build.cast(build.binary("equal", row, column), "i32")
    is_earlier_tie = build.binary(
        "less", build_range(build, (1, 1, 1, length)), build.binary("mul", is_tied, column_indices)
    )
    precedes = build.binary("logical_or", build.binary("greater", row, column), is_earlier_tie)
    ranks = build.reduce("sum", build.cast(precedes, "i32"), [3])
    has_rank = build.cast(build.binary("equal", ranks, build_range(build, (1, 1, 1, k))), "i32")
    indices = build.reduce("sum", build.binary("mul", has_rank, column_indices), [2])
    if type_of(column).element == "f32":  # The order of NaN is unspecified, but its index must be valid.
        indices = build.binary("minimum", indices, length - 1)
    return _build_top_k_results(op, build, indices, k)


@rule("topk_v2", alternatives="top_k")
def top_k_by_rounds(op: ir.Operation, build: Rewriter) -> Replacement:
    """A long `topk_v2` with a small k selects the largest remaining element, k times."""
    remaining, length, k = _view_as_columns(op, build)
    require(k <= _MAX_ITERATION_COUNT, f"operand 1 (k) is {k}; the limit is {_MAX_ITERATION_COUNT}")
    build.spend(13 * BYTES_PER_OP * k)
    tensor = type_of(remaining)
    lowest = build.full((), -np.inf if tensor.element == "f32" else np.iinfo(np.int32).min, tensor)
    # A selected element gets the index `length`, so that it loses ties with other elements of the lowest value.
    end_index, indices, selected = build.ints(length), build_range(build, (1, 1, length, 1)), []
    for _ in range(k):
        is_maximum = build.binary("equal", remaining, build.reduce("reduce_max", remaining, [2]))
        first_index = build.reduce("reduce_min", build.select(is_maximum, indices, end_index), [2])
        if tensor.element == "f32":  # `reduce_max` of -inf alone may be the lowest finite value, equal to none.
            has_maximum = build.binary("less", first_index, end_index)
            first_index = build.select(has_maximum, first_index, build.reduce("reduce_min", indices, [2]))
        selected.append(first_index)
        is_selected = build.binary("equal", indices, selected[-1])
        indices, remaining = build.select(is_selected, end_index, indices), build.select(is_selected, lowest, remaining)
    return _build_top_k_results(op, build, build.concat(selected, 3), k)
