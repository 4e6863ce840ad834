"""Removing index arithmetic whose outcome the bounds of its operands decide, as after `topk_v2` or `arg_max`."""

from __future__ import annotations

import math

import numpy as np

from tac.analysis.integer_ranges import compute_interval
from tac.bindings import ir
from tac.ir.constants import get_constant_array, get_constant_ints
from tac.ir.matchers import RESHAPES, match_producer
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, require_static_shape, rule
from tac.rewrites.indices import narrow_indices
from tac.support.arrays import Array

_SELECTS = ("tfl.select", "tfl.select_v2")
_INDEX_TYPES = ("i32", "i64")
_MAX_DEPTH = 8


def _match_inequality(value: ir.Value, name: str, number: int) -> ir.Operation | None:
    """The op `name` in `not_equal(name(...), number)`."""
    comparison = match_producer(value, "tfl.not_equal")
    if comparison is None or set(get_constant_ints(comparison.operands[1]) or ()) != {number}:
        return None
    return match_producer(comparison.operands[0], name)


def _is_always_false(condition: ir.Value) -> bool:
    """For `a < b`, and for the test that a converter's floor division makes for a negative, inexact quotient."""
    if comparison := match_producer(condition, "tfl.less"):
        left, right = comparison.operands
        return type_of(left).element in _INDEX_TYPES and compute_interval(left).low >= compute_interval(right).high
    if conjunction := match_producer(condition, "tfl.logical_and"):
        sign = _match_inequality(conjunction.operands[0], "tfl.sign", 1)
        remainder = _match_inequality(conjunction.operands[1], "tfl.floor_mod", 0)
        if sign and remainder and sign.operands[0] == remainder.operands[0]:
            return compute_interval(sign.operands[0]).low >= 0
    return False


@rule(*_SELECTS, operand_producers={0: ("less", "logical_and")})
def drop_index_correction(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `select` that wraps a negative index or floors a quotient goes, if the integer is proved not to be negative."""
    condition, _, if_false = op.operands
    require_static(if_false, op.result)
    require(type_of(if_false)[1:] == type_of(op.result)[1:], "operand 2 and the result differ in quantization")
    require(_is_always_false(condition), "operand 0 (the condition) is not proved to be false")
    return build.broadcast(if_false, shape_of(op.result))


def _trace_broadcast(value: ir.Value, depth: int = _MAX_DEPTH) -> tuple[ir.Value, Array]:
    """The tensor that `value` repeats the elements of, and the flat index into it of each element of `value`."""
    op, shape = get_producer(value), require_static_shape(value)
    name = get_op_name(op) if op is not None and depth else ""
    if op is not None and name in _SELECTS and _is_always_false(op.operands[0]):
        source, indices = _trace_broadcast(op.operands[2], depth - 1)
        return source, np.broadcast_to(indices, shape)
    if op is not None and name in (*RESHAPES, "tfl.tile", "tfl.broadcast_to"):
        source, indices = _trace_broadcast(op.operands[0], depth - 1)
        if name in RESHAPES:
            return source, indices.reshape(shape)
        padded_shape = (1,) * (len(shape) - indices.ndim) + indices.shape
        return source, np.tile(indices, [size // part for size, part in zip(shape, padded_shape, strict=True)])
    return value, np.arange(math.prod(shape)).reshape(shape)


@rule("gather_nd", operand_producers={1: ("concatenation",)})
def gather_nd_of_rows(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `gather_nd` with one computed coordinate, whose constant ones enumerate whole rows, becomes one `gather`."""
    value, coordinates = op.operands
    concat, shape = coordinates.owner.operation, require_static_shape(value)
    require_static(coordinates, op.result, *concat.operands)
    depth, columns = shape_of(coordinates)[-1], list(concat.operands)
    is_stacked = get_attribute(concat, "axis") in (-1, type_of(coordinates).rank - 1) and len(columns) == depth
    require(is_stacked and depth <= len(shape), "operand 1 is not a concatenation of one operand for each coordinate")
    arrays = [get_constant_array(column) for column in columns]
    computed_axes = [axis for axis, array in enumerate(arrays) if array is None]
    require(len(computed_axes) == 1, f"{len(computed_axes)} coordinates are computed; expected 1")
    (axis,) = computed_axes
    source, positions = _trace_broadcast(columns[axis])
    expected = np.indices((*shape[:axis], math.prod(shape_of(source)), *shape[axis + 1 : depth]), sparse=True)
    grid_shape = np.broadcast_shapes(*(item.shape for item in expected))
    if math.prod(grid_shape) != positions.size or any(
        ((positions if array is None else array).reshape(grid_shape) != indices).any()
        for array, indices in zip(arrays, expected, strict=True)
    ):
        raise MatchFailure(f"the coordinates do not select whole rows along axis {axis}")
    indices = narrow_indices(build, build.reshape(source, [math.prod(shape_of(source))]), shape[axis])
    if len(shape) > build.limits.max_rank:
        value, axis = build.view(value, axis)
    return build.reshape(build.gather(value, indices, axis), shape_of(op.result))
