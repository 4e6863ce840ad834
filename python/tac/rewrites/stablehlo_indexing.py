"""Rules for StableHLO's `gather` and `scatter`.

A gather clamps its start indices. A scatter drops each element that is out of range, and applies its updates in
row-major order, so that the last of several assignments to one element wins.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tac.analysis.integer_ranges import fits_int32
from tac.bindings import ir
from tac.ir.builder import VIEW_RANK
from tac.ir.constants import get_constant_array
from tac.ir.ops import get_attribute
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.rule import Replacement, ReportedMatchFailure, Rewriter, require, require_static_shape, rule
from tac.rewrites.indices import clamp_indices
from tac.rewrites.operands import require_element_type
from tac.rewrites.reduce_window import REDUCTIONS, get_identity
from tac.rewrites.stablehlo import (
    ELEMENT_TYPES,
    build_combination,
    list_op_names,
    require_body_combiner,
    require_int_attribute,
    require_result_shape,
)
from tac.rewrites.tables import build_shared_table
from tac.support.arrays import Array

_MAX_INDEXED_ELEMENTS = 1 << 29
_MAX_SELECT_ELEMENTS = 1 << 23


class _Indexing(NamedTuple):
    """How operand 1 places windows in operand 0. The window tensor is a gather's result or a scatter's updates."""

    shape: tuple[int, ...]
    """Of operand 0."""
    window: tuple[int, ...]
    """The size of a window along each axis of operand 0."""
    indexed_axes: tuple[int, ...]
    """The axis of operand 0 that each element of a start vector applies to."""
    source_axes: list[int | None]
    """For each axis of the window tensor, the axis of operand 0 that it runs along. None for a batch axis."""
    batch_shape: tuple[int, ...]
    starts: ir.Value
    """The int32 start vectors, with shape [1, 1, batch size, len(indexed_axes)]."""


def _require_axes(op: ir.Operation, name: str, rank: int) -> tuple[int, ...]:
    axes = require_int_attribute(op, name)
    require(
        len(set(axes) & set(range(rank))) == len(axes), f"{name} is {list(axes)}; expected distinct axes below {rank}"
    )
    return axes


def _build_start_vectors(build: Rewriter, op: ir.Operation, length: int) -> tuple[ir.Value, tuple[int, ...]]:
    """`_Indexing.starts` and `_Indexing.batch_shape`. An int64 index that is far out of range stays so."""
    indices, axis = op.operands[1], get_attribute(op, "index_vector_dim")
    shape = require_static_shape(indices)
    require(axis in range(len(shape) + 1), f"index_vector_dim is {axis}, but operand 1 has rank {len(shape)}")
    require((*shape, 1)[axis] == length, f"the start vectors have {(*shape, 1)[axis]} elements; expected {length}")
    if require_element_type(op, 1, "i32", "i64").dtype == "i64":
        limit = _MAX_INDEXED_ELEMENTS
        if (array := get_constant_array(indices)) is not None:
            indices = build.ints(np.clip(array, -limit, limit))
        else:
            indices = build.cast(
                indices if fits_int32(indices) else clamp_indices(build, indices, -limit, limit), "i32"
            )
    others = [other for other in range(len(shape)) if other != axis]
    if axis < len(shape):
        indices = build.transpose(indices, [*others, axis])
    return build.reshape(indices, (1, 1, DYNAMIC, length)), tuple(shape[other] for other in others)


def _require_indexing(build: Rewriter, op: ir.Operation, window_tensor: ir.Value, names: Sequence[str]) -> _Indexing:
    """`names` are the attributes that list the window axes, the collapsed axes and the indexed axes."""
    shape, sizes = require_static_shape(op.operands[0]), require_static_shape(window_tensor)
    require(
        math.prod(shape) < _MAX_INDEXED_ELEMENTS, f"operand 0 has too many elements for int32 indices: {list(shape)}"
    )
    window_axes = _require_axes(op, names[0], len(sizes))
    collapsed_axes, indexed_axes = (_require_axes(op, name, len(shape)) for name in names[1:])
    kept_axes = [axis for axis in range(len(shape)) if axis not in collapsed_axes]
    require(indexed_axes, f"{names[2]} is empty")
    require(
        len(kept_axes) == len(window_axes) and list(window_axes) == sorted(window_axes),
        f"{names[0]} is {list(window_axes)}; expected {len(kept_axes)} ascending axes",
    )
    source_axes = list(map(dict(zip(window_axes, kept_axes, strict=True)).get, range(len(sizes))))
    window = tuple(sizes[source_axes.index(axis)] if axis in kept_axes else 1 for axis in range(len(shape)))
    require(all(np.less_equal(window, shape)), f"the window {list(window)} exceeds the shape {list(shape)}")
    starts, batch_shape = _build_start_vectors(build, op, len(indexed_axes))
    batch_sizes = [size for size, axis in zip(sizes, source_axes, strict=True) if axis is None]
    require(batch_shape == tuple(batch_sizes), f"the batch dimensions are {list(batch_shape)} and {batch_sizes}")
    return _Indexing(shape, window, indexed_axes, source_axes, batch_shape, starts)


class _RowView(NamedTuple):
    """A tensor as [1, outer, row, inner], where the row axis merges some of its axes."""

    value: ir.Value
    outer_axes: list[int]
    row_axes: list[int]
    inner_axes: list[int]


def _view_as_rows(
    build: Rewriter, value: ir.Value, outer_axes: list[int], row_axes: list[int], inner_axes: list[int]
) -> _RowView:
    shape, groups = shape_of(value), (outer_axes, row_axes, inner_axes)
    transposed = build.transpose(value, [*outer_axes, *row_axes, *inner_axes])
    rows = build.reshape(transposed, (1, *(math.prod(shape[axis] for axis in group) for group in groups)))
    return _RowView(rows, *groups)


def _view_operand(build: Rewriter, value: ir.Value, row_axes: list[int]) -> _RowView:
    inner_axes = [axis for axis in range(row_axes[0], type_of(value).rank) if axis not in row_axes]
    return _view_as_rows(build, value, list(range(row_axes[0])), row_axes, inner_axes)


def _restore_shape(build: Rewriter, rows: ir.Value, axes: Sequence[int], shape: Sequence[int]) -> ir.Value:
    """The tensor of `shape` whose axes `rows` holds in the order `axes`."""
    return build.transpose(build.reshape(rows, [shape[axis] for axis in axes]), np.argsort(axes).tolist())


def _group_window_tensor_axes(indexing: _Indexing, view: _RowView) -> tuple[list[int], list[int], list[int]]:
    """The axes of the window tensor that are outer, that enumerate the rows (batch axes first), and that are inner."""

    def find_axes(sources: Sequence[int | None]) -> list[int]:
        return [axis for axis, source in enumerate(indexing.source_axes) if source in sources]

    return find_axes(view.outer_axes), find_axes([None]) + find_axes(view.row_axes), find_axes(view.inner_axes)


def _compute_window_coordinates(indexing: _Indexing, axes: Sequence[int]) -> Array:
    """The coordinates along `axes` of each element of a window, with shape [element count, len(axes)]."""
    return np.indices([indexing.window[axis] for axis in axes]).reshape(len(axes), -1).T


def _compute_strides(shape: Sequence[int], row_axes: Sequence[int]) -> dict[int, int]:
    return {axis: math.prod(shape[other] for other in row_axes if other > axis) for axis in row_axes}


def _build_dot_product(build: Rewriter, vectors: ir.Value, strides: Sequence[int]) -> ir.Value:
    if set(strides) != {1}:
        vectors = build.binary("mul", vectors, build.ints([[[strides]]]))
    return vectors if len(strides) == 1 else build.reduce("sum", vectors, [3])


def _clamp_vectors(build: Rewriter, vectors: ir.Value, maxima: Sequence[int]) -> ir.Value:
    return clamp_indices(build, vectors, 0, maxima[0] if len(set(maxima)) == 1 else maxima)


@rule(*list_op_names("gather"))
def stablehlo_gather_to_tfl(op: ir.Operation, build: Rewriter) -> Replacement:
    """StableHLO's `gather` becomes clamped row indices, and one `gather` on the merged indexed axes."""
    indexing = _require_indexing(build, op, op.result, ("offset_dims", "collapsed_slice_dims", "start_index_map"))
    shape, window, indexed_axes = indexing[:3]
    require(type_of(op.operands[0])[1:] == type_of(op.result)[1:], "operand 0 and the result differ in element type")
    slice_sizes = require_int_attribute(op, "slice_sizes")
    require(slice_sizes == window, f"slice_sizes is {list(slice_sizes)}, but the result has windows of {list(window)}")
    sizes = [size if axis in indexed_axes else window[axis] for axis, size in enumerate(shape)]
    view = _view_operand(build, build.slice(op.operands[0], [0] * len(shape), sizes), sorted(indexed_axes))
    strides = _compute_strides(shape, view.row_axes)
    start_strides, maxima = (
        [strides[axis] for axis in indexed_axes],
        [shape[axis] - window[axis] for axis in indexed_axes],
    )
    offsets = _compute_window_coordinates(indexing, view.row_axes) @ list(strides.values())
    if (starts := get_constant_array(indexing.starts)) is not None:
        first_rows = np.clip(starts, 0, maxima) @ start_strides
        rows = build_shared_table(build, op, np.add.outer(first_rows, offsets).astype(np.int32).ravel())
    else:
        rows = _build_dot_product(build, _clamp_vectors(build, indexing.starts, maxima), start_strides)
        if offsets.size > 1:
            rows = build.binary("add", rows, build_shared_table(build, op, offsets.astype(np.int32)[None, None, None]))
    gathered = build.gather(view.value, build.reshape(rows, [DYNAMIC]), 2)
    axes = [axis for group in _group_window_tensor_axes(indexing, view) for axis in group]
    return _restore_shape(build, gathered, axes, shape_of(op.result))


def _require_scatter(build: Rewriter, op: ir.Operation) -> tuple[_Indexing, str | None]:
    """The indexing, and the combiner, which is None for an assignment."""
    require(len(op.operands) == 3, f"the op has {len(op.operands)} operands; expected 3")
    combiner, tensor = require_body_combiner(op, "update_computation_subgraph"), type_of(op.operands[0])
    if combiner:
        require_element_type(op, 0, *ELEMENT_TYPES)
    require(
        tensor[1:] == type_of(op.operands[2])[1:] == type_of(op.result)[1:],
        "operands 0 and 2 and the result differ in element type or quantization",
    )
    require_result_shape(op, shape_of(op.operands[0]))
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"
    return _require_indexing(build, op, op.operands[2], names), combiner


@rule(*list_op_names("scatter"))
def stablehlo_scatter_to_update_slice(op: ir.Operation, build: Rewriter) -> Replacement:
    """StableHLO's `scatter` of one window becomes `dynamic_update_slice`, as in a decoding step's cache update.

    Where the start is out of range, the slice at the clamped start is written back unchanged.
    """
    indexing, combiner = _require_scatter(build, op)
    shape, window, indexed_axes, _, batch_shape, starts = indexing
    require(math.prod(batch_shape) == 1, f"the op has {math.prod(batch_shape)} windows; expected 1")
    rank = max(len(shape), VIEW_RANK)
    destination, update = (
        build.with_rank(op.operands[0], rank),
        build.with_rank(build.reshape(op.operands[2], window), rank),
    )
    axes = [axis + rank - len(shape) for axis in indexed_axes]
    maxima, sizes = [shape[axis] - window[axis] for axis in indexed_axes], shape_of(update)
    if (array := get_constant_array(starts)) is not None:
        require(((array >= 0) & (array <= maxima)).all(), f"the window at {array.ravel().tolist()} is out of range")
        begin = [int(array.ravel()[axes.index(axis)]) if axis in axes else 0 for axis in range(rank)]
        if combiner:
            update = build_combination(build, combiner, build.slice(destination, begin, sizes), update)
        start_vector = build.ints(begin)
    else:
        require(all(sizes[axis] == 1 for axis in axes), f"the window {list(window)} may be partly out of range")
        clamped, current = _clamp_vectors(build, starts, maxima), destination
        for column, axis in enumerate(axes):
            current = build.gather(current, build.reshape(build.slice_axis(clamped, 3, column, 1), [1]), axis)
        current = build.slice(current, [0] * rank, sizes)
        update = build_combination(build, combiner, current, update) if combiner else update
        update = build.select(_build_all_equal(build, starts, clamped), update, current)
        placement = np.equal.outer(np.arange(rank), axes)[None, None]
        start_vector = build.binary("mul", clamped, build.ints(placement))
        start_vector = build.reshape(start_vector if len(axes) == 1 else build.reduce("sum", start_vector, [3]), [rank])
    updated = build.op("dynamic_update_slice", [destination, update, start_vector], type_of(destination))
    return build.reshape(updated, shape)


def _build_all_equal(build: Rewriter, left: ir.Value, right: ir.Value) -> ir.Value:
    """Whether the vectors on the last axis are equal."""
    is_equal = build.binary("equal", left, right)
    return is_equal if shape_of(is_equal)[3] == 1 else build.reduce("reduce_all", is_equal, [3])


def _build_target_rows(build: Rewriter, op: ir.Operation, indexing: _Indexing, row_axes: list[int]) -> ir.Value:
    """The row that each row of the updates applies to, or -1, with shape [1, 1, 1, row count of the updates]."""
    indexed_axes, starts = list(indexing.indexed_axes), indexing.starts
    coordinates = _compute_window_coordinates(indexing, row_axes)
    strides = _compute_strides(indexing.shape, row_axes)
    start_strides, maxima = (
        [strides[axis] for axis in indexed_axes],
        [indexing.shape[axis] - 1 for axis in indexed_axes],
    )
    offsets = coordinates[:, [row_axes.index(axis) for axis in indexed_axes]]
    fixed_offsets = coordinates @ [0 if axis in indexed_axes else strides[axis] for axis in row_axes]
    if (array := get_constant_array(starts)) is not None:
        vectors = array.reshape(-1, 1, len(indexed_axes)).astype(np.int64) + offsets
        is_valid = ((vectors >= 0) & (vectors <= maxima)).all(-1)
        return build.ints(np.where(is_valid, vectors @ start_strides + fixed_offsets, -1).reshape(1, 1, 1, -1))
    if len(coordinates) > 1:  # A sum that wraps around is negative, and so is out of range too.
        table = build_shared_table(build, op, offsets.astype(np.int32)[None, None])
        starts = build.binary("add", build.reshape(starts, (1, DYNAMIC, 1, len(indexed_axes))), table)
    if len(row_axes) == 1:  # An index that is out of range equals no row, like -1.
        return build.reshape(starts, (1, 1, 1, DYNAMIC))
    clamped = _clamp_vectors(build, starts, maxima)
    rows = _build_dot_product(build, clamped, start_strides)
    if fixed_offsets.any():
        rows = build.binary(
            "add", rows, build_shared_table(build, op, fixed_offsets.astype(np.int32)[None, None, :, None])
        )
    return build.reshape(
        build.select(_build_all_equal(build, starts, clamped), rows, build.ints(-1)), (1, 1, 1, DYNAMIC)
    )


def _require_selection_size(*dimensions: int) -> None:
    if (count := math.prod(dimensions)) > _MAX_SELECT_ELEMENTS:
        raise ReportedMatchFailure(f"the selection would have {count} elements; the limit is {_MAX_SELECT_ELEMENTS}")


def _build_range(build: Rewriter, op: ir.Operation, shape: Sequence[int]) -> ir.Value:
    return build_shared_table(build, op, np.arange(math.prod(shape), dtype=np.int32).reshape(shape))


def _find_last_updates(
    build: Rewriter, op: ir.Operation, targets: ir.Value, row_count: int
) -> tuple[ir.Value, ir.Value]:
    """For each row, whether an update applies to it, as [1, 1, row, 1]; and the index of the last one, or else 0."""
    update_count = shape_of(targets)[3]
    if (array := get_constant_array(targets)) is not None:
        sources = np.full(row_count + 1, -1, np.int32)
        np.maximum.at(sources, array.ravel(), np.arange(update_count))
        tables = sources[None, None, :-1, None] >= 0, np.maximum(sources[:-1], 0)
        return build_shared_table(build, op, tables[0]), build_shared_table(build, op, tables[1])
    _require_selection_size(row_count, update_count)
    is_target = build.binary("equal", targets, _build_range(build, op, (1, 1, row_count, 1)))
    # A product instead of a `select_v2`, whose branches a GPU does not broadcast.
    numbers = build_shared_table(build, op, np.arange(1, update_count + 1, dtype=np.int32)[None, None, None])
    last = build.reduce("reduce_max", build.binary("mul", build.cast(is_target, "i32"), numbers), [3])
    sources = build.binary("maximum", build.binary("sub", last, 1), 0)
    return build.binary("greater", last, 0), build.reshape(sources, [row_count])


def _combine_updates(build: Rewriter, combiner: str, updates: ir.Value, targets: ir.Value, keys: ir.Value) -> ir.Value:
    """For each of `keys`, the combination of the rows of `updates` whose target it is."""
    _, outer_size, update_count, inner_size = shape_of(updates)
    tensor, key_count = type_of(updates), math.prod(shape_of(keys))
    _require_selection_size(outer_size, key_count, update_count, inner_size)
    identity = build.full((), get_identity(combiner, tensor.element), tensor)
    if combiner in ("maximum", "minimum") and tensor.element == "f32":  # The kernel ignores an update that is NaN.
        is_number = build.binary("greater" if combiner == "maximum" else "less", updates, identity)
        updates = build.select(is_number, updates, identity)
    is_target = build.binary(
        "equal", build.reshape(targets, (1, 1, update_count, 1)), build.reshape(keys, (1, key_count, 1, 1))
    )
    terms = build.select(is_target, build.reshape(updates, (outer_size, 1, update_count, inner_size)), identity)
    return build.reshape(build.reduce(REDUCTIONS[combiner], terms, [2]), (1, outer_size, key_count, inner_size))


@rule(*list_op_names("scatter"))
def stablehlo_scatter_to_select(op: ir.Operation, build: Rewriter) -> Replacement:
    """StableHLO's `scatter` becomes a `gather` of each row's update, and a `select_v2` of the rows that have one.

    Unless it assigns, the updates of one row are combined first. That has no product with a mask, so NaN cannot spread.
    """
    indexing, combiner = _require_scatter(build, op)
    shape, window, indexed_axes = indexing[:3]
    row_axes = [axis for axis, size in enumerate(shape) if axis in indexed_axes or window[axis] != size]
    view = _view_operand(build, op.operands[0], row_axes)
    update_axes = _group_window_tensor_axes(indexing, view)
    ordered_axes = [axis for axis in update_axes[1] if shape_of(op.operands[2])[axis] > 1]
    updates = _view_as_rows(build, op.operands[2], *update_axes).value
    targets, row_count = _build_target_rows(build, op, indexing, row_axes), shape_of(view.value)[2]
    if not combiner and ordered_axes != sorted(ordered_axes):  # Where windows overlap, the order of the rows matters.
        updates = _view_as_rows(build, op.operands[2], update_axes[0], sorted(update_axes[1]), update_axes[2]).value
        sizes = [shape_of(op.operands[2])[axis] for axis in ordered_axes]
        targets = build.transpose(build.reshape(targets, sizes), np.argsort(ordered_axes).tolist())
        targets = build.reshape(targets, (1, 1, 1, DYNAMIC))
    is_updated, sources = _find_last_updates(build, op, targets, row_count)
    constant_targets = get_constant_array(targets)
    is_unique = constant_targets is not None and np.bincount(constant_targets.ravel() + 1)[1:].max(initial=0) <= 1
    if not combiner or is_unique or shape_of(updates)[2] == 1:
        rows = build.gather(updates, sources, 2)
    elif row_count <= shape_of(updates)[2]:
        rows = _combine_updates(build, combiner, updates, targets, _build_range(build, op, [row_count]))
    else:
        rows = build.gather(_combine_updates(build, combiner, updates, targets, targets), sources, 2)
    rows = build_combination(build, combiner, view.value, rows) if combiner else rows
    axes = [*view.outer_axes, *view.row_axes, *view.inner_axes]
    return _restore_shape(build, build.select(is_updated, rows, view.value), axes, shape)
