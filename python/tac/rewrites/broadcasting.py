"""Broadcasts, explicit and implicit, and elementwise ops above the rank limit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tac.bindings import ir
from tac.ir.builder import COMPARISONS, replace_dimension
from tac.ir.constants import is_dense_constant
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import DYNAMIC, operand_types, shape_of, type_of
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

UNARY = (
    "abs cast ceil cos dequantize elu exp floor gelu hard_swish leaky_relu log logical_not logistic neg quantize relu "
    "relu6 relu_0_to_1 relu_n1_to_1 round rsqrt sign sin sqrt square tanh"
).split()
BINARY = [
    *"add atan2 div floor_div floor_mod logical_and logical_or maximum minimum mul pow squared_difference sub".split(),
    *COMPARISONS,
]


def _require_rank_above_limit(value: ir.Value, build: Rewriter) -> None:
    rank, max_rank = type_of(value).rank, build.limits.max_rank
    require(rank > max_rank, f"the result has rank {rank}, within the limit of {max_rank}")


def _is_scalar_constant(value: ir.Value) -> bool:
    return is_dense_constant(value) and type_of(value).elements == 1


def _merge_broadcast_axes(values: Sequence[ir.Value]) -> list[list[int]]:
    """Equivalent shapes of one rank for `values`, in which adjacent axes that broadcast alike are merged."""
    shapes = [shape_of(value) for value in values]
    rank = max(map(len, shapes))
    aligned_shapes = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    axes = [dimensions for dimensions in zip(*aligned_shapes, strict=True) if set(dimensions) != {1}]
    groups = [list(group) for _, group in groupby(axes, key=lambda axis: [dimension == 1 for dimension in axis])]
    return [[math.prod(axis[index] for axis in group) for group in groups] for index in range(len(shapes))]


@rule(*UNARY, *BINARY, "select_v2")
def elementwise_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """An elementwise op above the rank limit merges axes that broadcast alike, and tiles operands if need be."""
    _require_rank_above_limit(op.result, build)
    return build_on_merged_axes(op, build, build.limits.max_rank, build.limits.max_rank)


def build_on_merged_axes(op: ir.Operation, build: Rewriter, max_axis_count: int, rank: int) -> ir.Value:
    """An elementwise op on operands of at most `max_axis_count` axes, with leading 1s up to `rank`."""
    operands, result_shape = list(op.operands), require_static_shape(op.result)
    require_static(*operands)
    require(
        all(tensor.quantization is None or tensor.quantization.is_per_tensor for tensor in operand_types(op)),
        "an operand is quantized per axis",
    )
    for index in sorted(range(len(operands)), key=lambda index: -math.prod(shape_of(operands[index]))):
        if len(_merge_broadcast_axes(operands)[0]) > max_axis_count:
            operands[index] = build.broadcast(operands[index], result_shape)
    operands = [
        build.reshape(value, () if _is_scalar_constant(value) else [1] * (rank - len(shape)) + shape)
        for value, shape in zip(operands, _merge_broadcast_axes(operands), strict=True)
    ]
    result = type_of(op.result).with_shape(np.broadcast_shapes(*map(shape_of, operands)))
    attributes = {"qtype": result} if "qtype" in op.attributes else {}
    return build.reshape(build.like(op, operands, result, **attributes), result_shape)


@rule(*BINARY)
def equalize_ranks(op: ir.Operation, build: Rewriter) -> Replacement:
    """The operands of an elementwise op get the same rank, by leading 1s."""
    tensors, result = operand_types(op), type_of(op.result)
    require(tensors[0].rank != tensors[1].rank, f"both operands have rank {tensors[0].rank}")
    require(all(tensor.shape is not None for tensor in (*tensors, result)), "an operand or the result is unranked")
    require(
        all(
            tensor.rank == result.rank or shape_of(value).count(DYNAMIC) <= 1
            for value, tensor in zip(op.operands, tensors, strict=True)
        ),
        "the operand of lower rank has several dynamic dimensions",
    )
    operands = [
        value if type_of(value).rank == result.rank else build.with_rank(value, result.rank) for value in op.operands
    ]
    return build.like(op, operands, result)


@rule(*BINARY)
def widen_scalar_constant(op: ir.Operation, build: Rewriter) -> Replacement:
    """An integer or boolean scalar is repeated along one axis of the other operand, so that it is a tensor."""
    operands, shape = list(op.operands), require_static_shape(op.result)
    index = next((index for index, value in enumerate(operands) if _is_scalar_constant(value)), -1)
    require(
        index >= 0 and type_of(operands[index]).element in ("i1", "i32"), "no operand is an i1 or i32 scalar constant"
    )
    if math.prod(shape) == 1:  # There is no axis to repeat along, so the op computes two elements.
        pairs = [build.broadcast(build.reshape(value, (1, 1)), (1, 2)) for value in operands]
        return build.reshape(
            build.slice_axis(build.like(op, pairs, type_of(op.result).with_shape((1, 2))), 1, 0, 1), shape
        )
    axis = min((axis for axis, dimension in enumerate(shape) if dimension > 1), key=shape.__getitem__)
    operands[index] = build.broadcast(
        build.reshape(operands[index], ()), replace_dimension([1] * len(shape), axis, shape[axis])
    )
    return build.like(op, operands, type_of(op.result))


@rule("select", "select_v2")
def select_without_broadcast(op: ir.Operation, build: Rewriter) -> Replacement:
    """The branches of a select are tiled to its result's shape, scalars aside, and its condition gets that rank."""
    condition, *branches = op.operands
    shape = require_static_shape(op.result)
    require_static(*op.operands)
    if get_op_name(op) == "tfl.select":  # The condition of `select` may index the first axis.
        condition = build.reshape(condition, shape_of(condition) + (1,) * (len(shape) - len(shape_of(condition))))
    branches = [
        build.reshape(value, ()) if type_of(value).elements == 1 else build.broadcast(value, shape)
        for value in branches
    ]
    condition = build.with_rank(condition, len(shape))
    if not any(map(shape_of, branches)):
        condition = build.broadcast(condition, shape)
    return build.op("select_v2", [condition, *branches], type_of(op.result))


@rule("select_v2")
def select_v2_to_select(op: ir.Operation, build: Rewriter) -> Replacement:
    """`select_v2` becomes `select`, with all its inputs tiled to the result's shape."""
    require_static(*op.operands)
    return build.op(
        "select", [build.broadcast(value, require_static_shape(op.result)) for value in op.operands], type_of(op.result)
    )


@rule("broadcast_to", "fill")
def broadcast_to_tile(op: ir.Operation, build: Rewriter) -> Replacement:
    """`broadcast_to`, and `fill` with a non-constant value, become `tile`."""
    value, shape = op.operands[get_op_name(op) == "tfl.fill"], require_static_shape(op.result)
    require_static(value)
    return build.broadcast(value, shape)


@rule(*BINARY, operand_producers=[{0: ("tile",)}, {1: ("tile",)}])
def absorb_broadcast(op: ir.Operation, build: Rewriter) -> Replacement:
    """An elementwise op reads a small tensor directly, instead of a `tile` that only broadcasts it."""
    operands = list(op.operands)
    for index, value in enumerate(operands):
        tile, other = get_producer(value), operands[1 - index]
        # A dynamic dimension of `other` may be 1 at run time, and then only the tile gives the result its shape.
        has_result_shape = type_of(other).is_static and type_of(other).shape == type_of(op.result).shape
        if tile is not None and get_op_name(tile) == "tfl.tile" and has_result_shape and value != other:
            dimensions = zip(require_static_shape(tile.operands[0]), require_static_shape(value), strict=True)
            if all(source in (1, tiled) for source, tiled in dimensions):
                operands[index] = tile.operands[0]
                return build.like(op, operands, type_of(op.result))
    raise MatchFailure("no operand is a broadcasting tile beside an operand with the result's static shape")


@rule("tile")
def tile_by_axis(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `tile` above the rank limit is done one axis at a time."""
    value = op.operands[0]
    _require_rank_above_limit(op.result, build)
    require_static(value)
    for axis, multiple in reversed(list(enumerate(require_constant_ints(op.operands[1], "operand 1")))):
        if multiple != 1:
            shape = shape_of(value)
            view, view_axis = build.view(value, axis)
            tiled = build.tile(view, replace_dimension([1] * type_of(view).rank, view_axis, multiple))
            value = build.reshape(tiled, replace_dimension(shape, axis, shape[axis] * multiple))
    return value
