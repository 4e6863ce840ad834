"""Rules that express gathers, lookups and scatters by `gather` with a vector of int32 indices."""

from __future__ import annotations

import math
from itertools import groupby

import numpy as np

from tac.bindings import ir
from tac.ir.constants import get_constant_array, is_dense_constant
from tac.ir.ops import get_attribute
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.budget import BYTES_PER_OP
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
from tac.rewrites.indices import INVALID_INDEX, build_range, is_in_range, narrow_indices
from tac.rewrites.operands import require_element_type, require_inferable_shape
from tac.support.arrays import Array

_MAX_UPDATES_PER_INDEX = 16
_MAX_RUN_COUNT = 64
_MAX_SELECT_ELEMENTS = 1 << 22


def _require_in_range(indices: Array, dimensions: int | tuple[int, ...]) -> None:
    is_invalid = (indices < 0) | (indices >= dimensions)
    if is_invalid.any():
        raise MatchFailure(f"the constant index {indices[is_invalid][0]} is out of range for size {dimensions}")


def _require_no_batch_dims(op: ir.Operation) -> None:
    batch_dims = get_attribute(op, "batch_dims")
    require(not batch_dims, f"batch_dims is {batch_dims}; expected 0")


def _gather_rows(build: Rewriter, value: ir.Value, axis: int, indices: ir.Value) -> ir.Value:
    """`value` at a vector of indices along `axis`. Constant indices with a positive stride give a slice."""
    array, shape = get_constant_array(indices), shape_of(value)
    if array is not None and DYNAMIC not in shape:
        _require_in_range(array, shape[axis])
        strides = set(np.diff(array).tolist()) or {1}
        if len(strides) == 1 and min(strides) > 0:
            return build.slice_axis(value, axis, int(array[0]), array.size, min(strides))
    return build.gather(value, narrow_indices(build, indices, shape[axis]), axis)


@rule("gather")
def flatten_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`gather` gets a vector of int32 indices and a rank that the device supports, between reshapes."""
    value, indices = op.operands
    rank = type_of(value).rank
    _require_no_batch_dims(op)
    require(rank and type_of(indices).shape is not None, "operand 0 or 1 is unranked")
    shape = require_inferable_shape(op.result, "the result")
    axis = get_attribute(op, "axis") % rank
    if rank > build.limits.max_rank:
        require_static(value)
        value, axis = build.view(value, axis)
    return build.reshape(_gather_rows(build, value, axis, build.reshape(indices, [DYNAMIC])), shape)


@rule("gather")
def unbatch_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`gather` with batch dimensions becomes one without, each batch's indices offset to that batch's rows."""
    value, indices = op.operands
    shape, index_shape = require_static_shape(value), require_static_shape(indices)
    axis, batch_dims = get_attribute(op, "axis") % len(shape), get_attribute(op, "batch_dims", 0)
    batch_dims += len(index_shape) * (batch_dims < 0)
    require(batch_dims, "batch_dims is 0")
    batch_size, outer_size = math.prod(shape[:batch_dims]), math.prod(shape[batch_dims:axis])
    _require_int32_row_count(shape[: axis + 1])
    indices = build.reshape(narrow_indices(build, indices, shape[axis]), (1, batch_size, 1, DYNAMIC))
    offsets = build_range(build, (1, batch_size, outer_size, 1), shape[axis])
    if (array := get_constant_array(indices)) is not None:
        _require_in_range(array, shape[axis])
    else:
        # With only its offset, an invalid index would select a row of another batch.
        end_index = build.ints(batch_size * outer_size * shape[axis])
        indices = build.select(is_in_range(build, indices, [shape[axis]]), indices, end_index)
    flat_indices = build.reshape(build.binary("add", indices, offsets), [DYNAMIC])
    rows = build.reshape(value, (1, 1, DYNAMIC, math.prod(shape[axis + 1 :])))
    return build.reshape(build.gather(rows, flat_indices, 2), require_static_shape(op.result))


def _require_int32_row_count(dimensions: tuple[int, ...]) -> None:
    row_count = math.prod(dimensions)
    require(row_count < 2**30, f"{row_count} rows are too many for int32 index arithmetic")


def _compute_strides(dimensions: tuple[int, ...]) -> list[int]:
    _require_int32_row_count(dimensions)
    return [math.prod(dimensions[axis + 1 :]) for axis in range(len(dimensions))]


def _flatten_constant_coordinates(coordinates: Array, dimensions: tuple[int, ...]) -> Array:
    _require_in_range(coordinates, dimensions)
    return np.asarray(coordinates.reshape(-1, len(dimensions)) @ np.array(_compute_strides(dimensions)), np.int32)


def _flatten_coordinates(build: Rewriter, coordinates: ir.Value, dimensions: tuple[int, ...]) -> ir.Value:
    """Coordinates on the last axis, as a vector of row-major indices into `dimensions`. Invalid ones stay invalid."""
    if (array := get_constant_array(coordinates)) is not None:
        return build.constant(_flatten_constant_coordinates(array, dimensions))
    indices = build.reshape(narrow_indices(build, coordinates, max(dimensions)), (1, 1, DYNAMIC, len(dimensions)))
    if len(dimensions) > 1:
        is_valid = build.reduce("reduce_all", is_in_range(build, indices, dimensions), [3])
        indices = build.reduce("sum", build.binary("mul", indices, build.ints([[[_compute_strides(dimensions)]]])), [3])
        indices = build.select(is_valid, indices, build.ints(INVALID_INDEX))
    return build.reshape(indices, [DYNAMIC])


def _require_coordinate_count(coordinates: ir.Value, rank: int) -> int:
    shape = require_static_shape(coordinates)
    if not shape or shape[-1] > rank:
        raise MatchFailure(f"the indices have shape {list(shape)}; expected a last dimension of 1 to {rank}")
    return shape[-1]


@rule("gather_nd")
def gather_nd_to_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`gather_nd` becomes `gather` on flattened rows, or only a `slice` or `reshape` for evenly spaced indices."""
    value, coordinates = op.operands
    shape = require_static_shape(value)
    depth = _require_coordinate_count(coordinates, len(shape))
    require_static(op.result)
    indices = _flatten_coordinates(build, coordinates, shape[:depth])
    rows, axis = build.view(build.reshape(value, (DYNAMIC, math.prod(shape[depth:]))), 0)
    return build.reshape(_gather_rows(build, rows, axis, indices), shape_of(op.result))


@rule("gather")
def gather_to_slices(op: ir.Operation, build: Rewriter) -> Replacement:
    """`gather` at constant indices becomes a `concatenation` of one `slice` for each run of consecutive indices."""
    value, indices = op.operands[0], require_constant_ints(op.operands[1], "operand 1 (the indices)")
    _require_no_batch_dims(op)
    shape = require_static_shape(op.result)
    axis = get_attribute(op, "axis") % len(require_static_shape(value))
    _require_in_range(np.array(indices), shape_of(value)[axis])
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda item: item[1] - item[0])]
    require(len(runs) <= _MAX_RUN_COUNT, f"operand 1 has {len(runs)} runs of indices; the limit is {_MAX_RUN_COUNT}")
    build.spend(2 * BYTES_PER_OP * len(runs))
    return build.reshape(build.concat([build.slice_axis(value, axis, run[0], len(run)) for run in runs], axis), shape)


@rule("embedding_lookup")
def flatten_embedding(op: ir.Operation, build: Rewriter) -> Replacement:
    """The constant table of an `embedding_lookup` becomes a matrix."""
    indices, table = op.operands
    shape = require_static_shape(table)
    require(len(shape) > 2, f"operand 1 (the table) has rank {len(shape)}; expected at least 3")
    require(is_dense_constant(table), "operand 1 (the table) is not constant")
    result = type_of(op.result).with_shape((*shape_of(indices), math.prod(shape[1:])))
    rows = build.like(op, [indices, build.reshape(table, (shape[0], DYNAMIC))], result)
    return build.reshape(rows, (*shape_of(indices), *shape[1:]))


@rule("embedding_lookup")
def embedding_to_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`embedding_lookup` becomes `gather`, and `dequantize` if it widens a symmetric table with a single scale."""
    indices, table = op.operands
    quantization = type_of(table).quantization
    if quantization:
        require(quantization.is_per_tensor, "operand 1 (the table) has per-axis or blockwise quantization")
        require_element_type(op, 1, "qi8")
    rows = build.gather(table, indices, 0)
    if quantization is None or type_of(op.result).quantization:
        return rows
    zero_point = quantization.zero_points[0]
    require(zero_point == 0, f"operand 1 (the table) has zero point {zero_point}; expected 0")
    return build.dequantize(rows)


@rule("one_hot")
def one_hot_to_select(op: ir.Operation, build: Rewriter) -> Replacement:
    """`one_hot` becomes a comparison with each class index, and `select_v2`."""
    indices, _, on_value, off_value = op.operands
    shape, depth = require_static_shape(indices), require_constant_ints(op.operands[1], "operand 1 (the depth)")[0]
    require(depth > 0, f"operand 1 (the depth) is {depth}; expected at least 1")
    axis = get_attribute(op, "axis") % (len(shape) + 1)
    outer_size, inner_size = math.prod(shape[:axis]), math.prod(shape[axis:])
    # With no axis after the classes, they are the channels: a last dimension of 1 would be padded.
    index_shape = (1, outer_size, 1, inner_size) if inner_size > 1 else (1, 1, outer_size, 1)
    classes = build_range(build, (1, 1, depth, 1) if inner_size > 1 else (1, 1, 1, depth))
    # The kernel also truncates int64 indices to int32.
    is_on = build.binary("equal", build.reshape(build.cast(indices, "i32"), index_shape), classes)
    is_on = build.reshape(is_on, (*shape[:axis], depth, *shape[axis:]))
    return build.select(is_on, build.reshape(on_value, ()), build.reshape(off_value, ()))


def _require_scatter_shape(op: ir.Operation) -> tuple[tuple[int, ...], int]:
    """The shape of the result of a `scatter_nd`, and the number of its axes that the indices address."""
    require_element_type(op, 1, "f32", "i32")
    require_static(op.operands[1], op.result)
    shape = tuple(require_constant_ints(op.operands[2], "operand 2 (the shape)"))
    return shape, _require_coordinate_count(op.operands[0], len(shape))


@rule("scatter_nd")
def scatter_to_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`scatter_nd` at constant indices becomes a sum of gathers from the updates and a row of zeros."""
    coordinates, updates = get_constant_array(op.operands[0]), op.operands[1]
    if coordinates is None:
        raise MatchFailure("operand 0 (the indices) is not constant")
    shape, depth = _require_scatter_shape(op)
    targets, row_size = _flatten_constant_coordinates(coordinates, shape[:depth]), math.prod(shape[depth:])
    order = np.argsort(targets, kind="stable")
    occurrences = np.arange(targets.size) - np.searchsorted(targets[order], targets[order])
    gather_count, row_count = int(occurrences.max()) + 1, math.prod(shape[:depth])
    require(
        gather_count <= _MAX_UPDATES_PER_INDEX,
        f"operand 0 repeats an index {gather_count} times; the limit is {_MAX_UPDATES_PER_INDEX}",
    )
    build.spend(4 * (gather_count * row_count + row_size) - coordinates.nbytes)
    sources = np.full((gather_count, row_count), targets.size)
    sources[occurrences, targets[order]] = order
    rows = build.reshape(updates, (1, 1, targets.size, row_size))
    if type_of(updates).element == "f32":  # The kernel accumulates onto 0, which turns -0 into 0.
        rows = build.binary("add", rows, 0.0)
    rows = build.concat([rows, build.full((1, 1, 1, row_size), 0, type_of(updates))], 2)
    total, *terms = (build.gather(rows, build.ints(indices), 2) for indices in sources)
    for term in terms:
        total = build.binary("add", total, term)
    return build.reshape(total, shape)


@rule("scatter_nd")
def scatter_to_sum(op: ir.Operation, build: Rewriter) -> Replacement:
    """A small `scatter_nd` at non-constant indices becomes a selection of the updates for each row, and a `sum`."""
    coordinates, updates, _ = op.operands
    shape, depth = _require_scatter_shape(op)
    row_count, row_size = math.prod(shape[:depth]), math.prod(shape[depth:])
    element_count = row_count * (type_of(updates).elements or 0)
    require(
        element_count <= _MAX_SELECT_ELEMENTS,
        f"the selection would have {element_count} elements; the limit is {_MAX_SELECT_ELEMENTS}",
    )
    row_indices = build_range(build, (1, row_count, 1, 1))
    # This identity lookup reports an invalid index, which the comparison alone would ignore.
    targets = build.gather(row_indices, _flatten_coordinates(build, coordinates, shape[:depth]), 1)
    is_target = build.binary("equal", build.reshape(targets, (1, 1, DYNAMIC, 1)), row_indices)
    terms = build.select(
        is_target, build.reshape(updates, (1, 1, DYNAMIC, row_size)), build.full((), 0, type_of(updates))
    )
    return build.reshape(build.reduce("sum", terms, [2]), shape)
