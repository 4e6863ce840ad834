"""Matchers for slices, concatenations, pads and constant gathers, and merging neighbors of one kind."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.builder import replace_dimension
from tac.ir.constants import get_constant_ints
from tac.ir.data_movement import has_fused_activation
from tac.ir.ops import get_attribute, get_op_name, get_producer, has_one_use
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.rewrites.slicing import get_strided_slice_ranges

SLICES = ("tfl.slice", "tfl.strided_slice")


def match_slice(op: ir.Operation) -> tuple[range, ...] | None:
    """The indices along each axis that a static, non-empty `slice` or `strided_slice` copies."""
    if get_op_name(op) not in SLICES:
        return None
    source, result = type_of(op.operands[0]), type_of(op.result)
    if not source.elements or not result.elements or source[1:] != result[1:]:
        return None
    if get_op_name(op) == "tfl.strided_slice":
        ranges = get_strided_slice_ranges(op)
    elif (starts := get_constant_ints(op.operands[1])) is None or not len(starts) == source.rank == result.rank:
        return None
    else:
        bounds = zip(starts, shape_of(op.result), shape_of(op.operands[0]), strict=True)
        ranges = [range(dimension)[start : start + size] for start, size, dimension in bounds]
    return tuple(ranges) if ranges and math.prod(map(len, ranges)) == result.elements else None


def match_axis_slice(op: ir.Operation, axis: int) -> range | None:
    """The contiguous indices that `op` copies along `axis`, if it keeps the rank and all of the other axes."""
    if (ranges := match_slice(op)) is None:
        return None
    shape = shape_of(op.operands[0])
    is_whole = all(item.step == 1 for item in ranges)
    return (
        ranges[axis] if is_whole and shape_of(op.result) == replace_dimension(shape, axis, len(ranges[axis])) else None
    )


def match_constant_gather(op: ir.Operation) -> tuple[int, list[int]] | None:
    """The axis and the indices of a static `gather` whose indices are constant and in range."""
    if get_op_name(op) != "tfl.gather" or get_attribute(op, "batch_dims", 0):
        return None
    source, result, indices = type_of(op.operands[0]), type_of(op.result), get_constant_ints(op.operands[1])
    if not indices or not source.elements or not result.elements or not source.rank or source[1:] != result[1:]:
        return None
    axis = get_attribute(op, "axis") % source.rank
    return (axis, indices) if min(indices) >= 0 and max(indices) < shape_of(op.operands[0])[axis] else None


def match_plain_concat(op: ir.Operation | None) -> int | None:
    """The axis of a static `concatenation` that neither requantizes nor has an activation."""
    if op is None or get_op_name(op) != "tfl.concatenation" or has_fused_activation(op):
        return None
    result = type_of(op.result)
    is_plain = result.elements and all(
        type_of(item).elements and type_of(item)[1:] == result[1:] for item in op.operands
    )
    return get_attribute(op, "axis") % result.rank if is_plain and result.rank else None


class _Part(NamedTuple):
    """A contiguous range of a tensor along the axis of a concatenation."""

    source: ir.Value
    indices: range
    operand: ir.Value | None
    """The existing value of the part, if any."""


def _match_part(operand: ir.Value, axis: int) -> _Part:
    op = get_producer(operand)
    if op is not None and get_op_name(op) == "tfl.quantize":
        op = get_producer(op.operands[0])
    if op is not None and (indices := match_axis_slice(op, axis)):
        return _Part(op.operands[0], indices, operand)
    return _Part(operand, range(shape_of(operand)[axis]), operand)


def _flatten_concat(operands: Sequence[ir.Value], axis: int) -> Iterator[ir.Value]:
    for operand in operands:
        op = get_producer(operand)
        is_nested = match_plain_concat(op) == axis and has_one_use(operand)
        yield from op.operands if op is not None and is_nested else [operand]


@rule("concatenation")
def merge_concat_operands(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `concatenation` absorbs nested ones, and its adjacent slices of one tensor become one slice or that tensor."""
    axis = match_plain_concat(op)
    if axis is None:
        raise MatchFailure("a shape is dynamic, or the op requantizes or has a fused activation")
    parts, flattened = list[_Part](), list(_flatten_concat(op.operands, axis))
    for operand in flattened:
        part = _match_part(operand, axis)
        if parts and parts[-1].source == part.source and parts[-1].indices.stop == part.indices.start:
            part = _Part(part.source, range(parts.pop().indices.start, part.indices.stop), None)
        parts.append(part)
    require(len(parts) < len(flattened) or flattened != list(op.operands), "no operands are nested, or adjacent slices")
    operands = [
        build.quantize(build.slice_axis(source, axis, indices.start, len(indices)), type_of(op.result))
        if operand is None
        else operand
        for source, indices, operand in parts
    ]
    return build.concat(operands, axis)


def match_zero_padding(op: ir.Operation | None) -> list[tuple[int, int]] | None:
    """The amounts before and after each axis, for a static `pad` by constant, non-negative amounts."""
    if op is None or get_op_name(op) != "tfl.pad" or type_of(op.operands[0])[1:] != type_of(op.result)[1:]:
        return None
    amounts = get_constant_ints(op.operands[1])
    if not amounts or min(amounts) < 0 or not type_of(op.operands[0]).elements or not type_of(op.result).elements:
        return None
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@rule("pad", operand_producers={0: ("pad",)})
def merge_pads(op: ir.Operation, build: Rewriter) -> Replacement:
    """Two consecutive `pad` ops become one."""
    inner = op.operands[0].owner.operation
    outer_edges, inner_edges = match_zero_padding(op), match_zero_padding(inner)
    if outer_edges is None or inner_edges is None:
        raise MatchFailure("operand 1 (the padding) of one op is not constant, or a shape is dynamic")
    return build.pad(
        inner.operands[0], [(a + c, b + d) for (a, b), (c, d) in zip(inner_edges, outer_edges, strict=True)]
    )
