"""Selections: which elements of a source tensor a chain of views, slices, splits and tiles yields."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.builder import get_dequantized_constant, get_op_attributes, replace_dimension
from tac.ir.constants import get_constant_data, get_constant_ints
from tac.ir.data_movement import get_data_operands
from tac.ir.matchers import get_activation, get_scalar
from tac.ir.ops import get_attribute, get_op_name, get_users
from tac.ir.types import result_types, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Rewriter, require
from tac.rewrites.copies import match_constant_gather, match_slice
from tac.rewrites.views import Factor, View, compute_step_view, get_axis_factors, match_step

SPLITS = ("tfl.split", "tfl.split_v", "tfl.unpack")
_MAX_DEPTH = 12


class Selection(NamedTuple):
    """The source's flat indices are `offset` plus those that `view` enumerates. A stride of 0 repeats elements."""

    offset: int
    view: View
    scale: float | None = None
    """The constant by which the elements are multiplied, if any."""

    @classmethod
    def from_value(cls, value: ir.Value) -> Selection:
        return cls(0, View.from_shape(shape_of(value)))

    def get_factors_by_axis(self) -> list[list[Factor]]:
        return [self.view.resolve_factor(axis) for axis in get_axis_factors(self.view.shape)]


def match_result_ranges(op: ir.Operation) -> list[tuple[range, ...]] | None:
    """For each result of a static op that slices or splits its operand, the contiguous indices along each axis."""
    if get_op_name(op) in SPLITS:
        return _match_split_ranges(op)
    ranges = match_slice(op)
    if gather := match_constant_gather(op):
        (axis, indices), whole = gather, [range(size) for size in shape_of(op.operands[0])]
        run = range(indices[0], indices[0] + len(indices))
        ranges = (*whole[:axis], run, *whole[axis + 1 :]) if indices == list(run) else None
    return [ranges] if ranges and all(item.step == 1 for item in ranges) else None


def _match_split_ranges(op: ir.Operation) -> list[tuple[range, ...]] | None:
    name, source = get_op_name(op), type_of(get_data_operands(op)[0])
    axes = (
        [get_attribute(op, "axis")]
        if name == "tfl.unpack"
        else get_constant_ints(op.operands[2 * (name != "tfl.split")])
    )
    results = [type_of(result) for result in op.results]
    if not axes or not source.elements or not all(item.elements and item[1:] == source[1:] for item in results):
        return None
    axis, whole = axes[0] % source.rank, [range(size) for size in source.shape or ()]
    sizes = [1 if name == "tfl.unpack" else (item.shape or ())[axis] for item in results]
    bounds = zip(accumulate(sizes), sizes, strict=True)
    return [(*whole[:axis], range(stop - size, stop), *whole[axis + 1 :]) for stop, size in bounds]


def match_scaling(op: ir.Operation) -> tuple[ir.Value, float] | None:
    """The operand and the factor of an f32 `mul` by a one-element constant."""
    if get_op_name(op) == "tfl.mul" and get_activation(op) == "NONE":
        for index, operand in enumerate(op.operands):
            if (scale := get_scalar(op.operands[1 - index])) is not None and operand.type == op.result.type:
                return operand, scale
    return None


def _slice_selection(selection: Selection, ranges: Sequence[range], result: ir.Value) -> Selection:
    offset, factors = selection.offset, []
    for axis_factors, indices, size in zip(selection.get_factors_by_axis(), ranges, selection.view.shape, strict=True):
        if len(indices) == size:
            factors += axis_factors
            continue
        outermost, *inner = axis_factors
        block_size = math.prod(factor.size for factor in inner)
        require(not (indices.start % block_size or len(indices) % block_size), "a slice divides a transposed block")
        offset += indices.start // block_size * outermost.stride
        factors += [Factor(len(indices) // block_size, outermost.stride), *inner]
    return selection._replace(offset=offset, view=View.from_factors(shape_of(result), factors))


def extend_selection(selection: Selection, op: ir.Operation) -> list[Selection] | None:
    """The selection of each result of `op`, whose operand is `selection`. None if `op` is not a selection."""
    view = selection.view
    try:
        if step := match_step(op):
            outer = compute_step_view(view.shape, step)
            factors = [part for factor in outer.factors for part in view.resolve_factor(factor)]
            return [selection._replace(view=View.from_factors(step.shape, factors))]
        if ranges := match_result_ranges(op):
            return [_slice_selection(selection, *item) for item in zip(ranges, op.results, strict=True)]
        if (
            get_op_name(op) == "tfl.tile"
            and type_of(op.result).elements
            and type_of(op.result)[1:] == type_of(op.operands[0])[1:]
        ):
            axes = zip(shape_of(op.result), view.shape, selection.get_factors_by_axis(), strict=True)
            factors = [factor for tiled, size, own in axes for factor in (Factor(tiled // size, 0), *own)]
            return [selection._replace(view=View.from_factors(shape_of(op.result), factors))]
    except MatchFailure:
        return None
    scaling = match_scaling(op) if selection.scale is None else None
    return [selection._replace(scale=scaling[1])] if scaling else None


def find_final_selections(source: ir.Value) -> Iterator[tuple[ir.Value, Selection]]:
    """The values at which the tree of views, slices and scalings of the static `source` ends.

    It ends at a value with any other user, including `tile`. Such a user of `source` does not hide the other branches.
    """
    pending = [(source, Selection.from_value(source), _MAX_DEPTH)]
    while pending:
        value, selection, depth = pending.pop()
        children, is_final = [], False
        for user in get_users(value):
            results = extend_selection(selection, user) if depth and get_op_name(user) != "tfl.tile" else None
            is_final |= results is None
            children += [(*item, depth - 1) for item in zip(user.results, results or (), strict=False)]
        if is_final:
            yield value, selection
        if not is_final or value == source:
            pending += children


def get_constant_key(value: ir.Value) -> Hashable:
    """Equal for constants with the same type and data, and for absent operands. None for other values."""
    stored = get_dequantized_constant(value)
    stored = value if stored is None else stored
    data = get_constant_data(stored)
    return None if data is None and type_of(value).dtype != "none" else (data, stored.type, value.type)


def build_split(build: Rewriter, value: ir.Value, axis: int, sizes: Sequence[int]) -> list[ir.Value]:
    if len(sizes) == 1:
        return [value]
    results = [type_of(value).with_shape(replace_dimension(shape_of(value), axis, size)) for size in sizes]
    if len(set(sizes)) == 1:
        return build.ops("split", [build.ints(axis), value], results, num_splits=len(sizes))
    return build.ops("split_v", [value, build.ints(sizes), build.ints(axis)], results, num_splits=len(sizes))


def apply_replacements(op: ir.Operation, build: Rewriter, replacements: Mapping[ir.Value, ir.Value]) -> list[ir.Value]:
    """Replace values anywhere in the block, and return the replacements of the root's results.

    Results that are not in `replacements` come from a copy of the root, which is erased if nothing reads it.
    """
    results = copies = list(op.results)
    own_values = set(results)
    for value, replacement in replacements.items():
        if value not in own_values:
            build.replace(value, replacement)
    if not all(result in replacements for result in results):
        copies = build.ops(get_op_name(op), list(op.operands), result_types(op), **get_op_attributes(op))
    return [replacements.get(result, copy) for result, copy in zip(results, copies, strict=True)]
