"""Rotary position embeddings, whose rotation of channel pairs is one `gather`."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_op_attributes
from tac.ir.data_movement import get_data_operands
from tac.ir.matchers import RESHAPES, get_activation, get_real_constant
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static_shape, rule
from tac.rewrites.copies import match_axis_slice, match_constant_gather, match_slice
from tac.rewrites.operands import require_element_type
from tac.rewrites.selections import (
    apply_replacements,
    build_split,
    get_constant_key,
    match_result_ranges,
    match_scaling,
)
from tac.support.arrays import Array

_MAX_DEPTH = 8
_MAX_HEAD_GROUPS = 4
_MAX_SHARED_OPS = 16


class _Channels(NamedTuple):
    """Each row of `source` becomes `row[indices] * signs`, in any shape."""

    source: ir.Value
    indices: Array
    signs: Array


def _trace_channels(value: ir.Value, depth: int = _MAX_DEPTH) -> _Channels:
    """Looks through negations, and through the reshapes and slices that follow a slice of the last axis."""
    op, shape = get_producer(value), require_static_shape(value)
    if op is None or not depth:
        raise MatchFailure("an operand is not a slice of channels")
    name, scaling = get_op_name(op), match_scaling(op)
    if name == "tfl.neg" or (scaling and scaling[1] == -1):
        source, indices, signs = _trace_channels(scaling[0] if scaling else op.operands[0], depth - 1)
        return _Channels(source, indices, -signs)
    if name in RESHAPES:
        return _trace_channels(op.operands[0], depth - 1)
    ranges = match_slice(op)
    if not ranges or not shape or ranges[:-1] != tuple(map(range, shape_of(op.operands[0])[:-1])):
        raise MatchFailure("an operand is not a slice of channels")
    return _Channels(op.operands[0], np.array(ranges[-1]), np.ones(len(ranges[-1]), np.float32))


def _build_channels(build: Rewriter, channels: _Channels) -> ir.Value:
    gathered = build.gather(channels.source, build.ints(channels.indices), len(shape_of(channels.source)) - 1)
    return gathered if (channels.signs == 1).all() else build.binary("mul", gathered, build.constant(channels.signs))


def _require_plain_concat(op: ir.Operation) -> int:
    require_element_type(op, 0, "f32")
    require(get_activation(op) == "NONE", "the op has a fused activation")
    return int(get_attribute(op, "axis")) % len(require_static_shape(op.result))


@rule("concatenation", operand_producers=[{index: ("neg", "mul", "reshape")} for index in (0, 1)])
def rotate_channels_by_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`concat(-x2, x1)` of two halves of the channels, or of odd and even ones, becomes a `gather` times signs."""
    axis, parts = _require_plain_concat(op), [_trace_channels(value) for value in op.operands]
    require(len({part.source for part in parts}) == 1, "the operands are slices of different tensors")
    require(any((part.signs < 0).any() for part in parts), "no operand is negated")
    widths = [math.prod(shape_of(value)[axis:]) for value in op.operands]
    is_within_rows = all(len(part.indices) % width == 0 for part, width in zip(parts, widths, strict=True))
    require(is_within_rows, f"axis {axis} is not within the channels of the sliced tensor")
    indices, signs = (
        np.hstack([array.reshape(-1, width) for array, width in zip(arrays, widths, strict=True)]).ravel()
        for arrays in ([part.indices for part in parts], [part.signs for part in parts])
    )
    return build.reshape(_build_channels(build, _Channels(parts[0].source, indices, signs)), shape_of(op.result))


class _Term(NamedTuple):
    """`channels` times `coefficient`. Without one it is half of the channels, so that two terms add up to a copy."""

    channels: _Channels
    coefficient: ir.Value | None


def _trace_selection(value: ir.Value, depth: int = _MAX_DEPTH) -> _Channels:
    """Looks through slices and constant gathers along the last axis."""
    op, shape = get_producer(value), require_static_shape(value)
    if op is not None and depth and shape:
        gather, indices = match_constant_gather(op), match_axis_slice(op, -1)
        is_channel_gather = gather and gather[0] == len(shape) - 1 == type_of(op.operands[0]).rank - 1
        if selected := list(gather[1] if gather and is_channel_gather else indices or ()):
            source, inner, _ = _trace_selection(op.operands[0], depth - 1)
            return _Channels(source, inner[selected], np.ones(len(selected), np.float32))
    return _Channels(value, np.arange(math.prod(shape[-1:])), np.ones(shape[-1:], np.float32))


def _match_term(value: ir.Value, depth: int = _MAX_DEPTH) -> _Term:
    op = get_producer(value)
    is_product = op is not None and depth and get_op_name(op) == "tfl.mul" and get_activation(op) == "NONE"
    for factor, coefficient in permutations(op.operands, 2) if op is not None and is_product else ():
        if factor.type != value.type or get_real_constant(factor) is not None:
            continue
        channels, inner = _match_term(factor, depth - 1)
        signs = get_real_constant(coefficient)
        if signs is not None and signs.size == math.prod(signs.shape[-1:]) and (np.abs(signs) == 1).all():
            return _Term(channels._replace(signs=channels.signs * signs.ravel()), inner)
        is_per_channel = type_of(coefficient).elements and shape_of(coefficient)[-1:] == shape_of(value)[-1:]
        if inner is None and is_per_channel and shape_of(channels.source) != shape_of(value):
            return _Term(channels, coefficient)
    return _Term(_trace_selection(value), None)


def _match_terms(value: ir.Value) -> list[_Term]:
    """The two terms of a sum or a difference of products, or the two halves of any other value."""
    op = get_producer(value)
    if op is None or get_op_name(op) not in ("tfl.add", "tfl.sub") or get_activation(op) != "NONE":
        return [_Term(_trace_selection(value), None)] * 2
    first, second = terms = [_match_term(operand) for operand in op.operands]
    is_valid = all(operand.type == value.type for operand in op.operands)
    require(
        is_valid and all(term.coefficient is not None for term in terms), "a term is not channels times coefficients"
    )
    negated = second._replace(channels=second.channels._replace(signs=-second.channels.signs))
    return [first, negated if get_op_name(op) == "tfl.sub" else second]


def _build_coefficients(build: Rewriter, terms: Sequence[_Term]) -> ir.Value:
    shapes = {shape_of(term.coefficient)[:-1] for term in terms if term.coefficient is not None}
    require(len(shapes) == 1, "the coefficients are absent, or differ in shape")
    (leading_shape,), signs = shapes, np.concatenate([term.channels.signs for term in terms])
    build.spend(4 * math.prod(leading_shape) * len(signs))
    parts = [
        build.constant(np.full((*leading_shape, len(channels.indices)), 0.5, np.float32))
        if coefficient is None
        else coefficient
        for channels, coefficient in terms
    ]
    arrays = [array for array in map(get_real_constant, parts) if array is not None]
    if len(arrays) == len(terms):
        return build.constant(np.concatenate(arrays, -1) * signs)
    joined = build.concat(parts, len(leading_shape))
    return joined if (signs == 1).all() else build.binary("mul", joined, build.constant(signs))


@rule("concatenation", operand_producers=[{index: ("add", "sub")} for index in (0, 1)])
def merge_rotated_channels(op: ir.Operation, build: Rewriter) -> Replacement:
    """Channels that are rotated in halves, or only in part, and concatenated become `x * cos + gather(x) * sin`."""
    shape = require_static_shape(op.result)
    require(_require_plain_concat(op) == len(shape) - 1, "the axis is not the last")
    pairs = [_match_terms(value) for value in op.operands]
    source = pairs[0][0].channels.source
    require(all(term.channels.source == source for pair in pairs for term in pair), "the operands read several tensors")
    start = position = min(int(term.channels.indices.min()) for pair in pairs for term in pair)
    for pair in pairs:
        expected = np.arange(position, position := position + len(pair[0].channels.indices))
        if not np.array_equal(pair[0].channels.indices, expected):
            pair.reverse()
        require(np.array_equal(pair[0].channels.indices, expected), "an operand has no term with its own channels")
    aligned, rotated = zip(*pairs, strict=True)
    indices = np.concatenate([term.channels.indices for term in rotated]) - start
    require(indices.max() < shape[-1], "a term reads channels that the result lacks")
    x = build.slice_axis(source, len(shape) - 1, start, shape[-1])
    gathered = build.gather(x, build.ints(indices), len(shape) - 1)
    aligned_product = build.binary("mul", x, _build_coefficients(build, aligned))
    return build.binary("add", aligned_product, build.binary("mul", gathered, _build_coefficients(build, rotated)))


def _is_uniform_along(op: ir.Operation, axis: int, inputs: Container[ir.Value]) -> bool:
    """Whether `op` applies one function to each index of `axis`, given that only `inputs` vary along it."""
    if gather := match_constant_gather(op):
        return gather[0] != axis and shape_of(op.result) == shape_of(op.operands[0])
    if get_op_name(op) not in ("tfl.add", "tfl.mul", "tfl.sub") or not type_of(op.result).elements:
        return False
    shape = shape_of(op.result)
    padded = {value: (1,) * (len(shape) - type_of(value).rank) + shape_of(value) for value in op.operands}
    return all(shape_of(value) == shape if value in inputs else sizes[axis] == 1 for value, sizes in padded.items())


def _is_twin(op: ir.Operation, other: ir.Operation, twins: dict[ir.Value, ir.Value]) -> bool:
    if get_op_name(op) != get_op_name(other) or get_op_attributes(op) != get_op_attributes(other):
        return False
    return all(
        twins.get(value, value) == counterpart or (get_constant_key(value) or ()) == get_constant_key(counterpart)
        for value, counterpart in zip(op.operands, other.operands, strict=True)
    )


def _match_isomorphic_ops(first: ir.Value, second: ir.Value, axis: int) -> dict[ir.Value, ir.Value]:
    """The values computed from `first`, in execution order, each with its counterpart computed from `second`."""
    twins, values = {first: second}, [first]
    for value in values:
        for user in get_users(value) if len(values) < _MAX_SHARED_OPS else ():
            if _is_uniform_along(user, axis, twins) and user.result not in twins:
                twin = next((item for item in get_users(twins[value]) if _is_twin(user, item, twins)), None)
                if twin is not None:
                    twins[user.result] = twin.result
                    values.append(user.result)
    return twins


@rule("split", "split_v")
def rotate_before_split(op: ir.Operation, build: Rewriter) -> Replacement:
    """Adjacent results of a `split` that get the same rotary embedding, as queries and keys do, get it together."""
    source = get_data_operands(op)[0]
    ranges = match_result_ranges(op) if 1 < len(op.results) <= _MAX_HEAD_GROUPS else None
    if not ranges or type_of(source).element != "f32":
        raise MatchFailure(f"the op is not a static f32 split into at most {_MAX_HEAD_GROUPS} results")
    axis = next(axis for axis, indices in enumerate(ranges[1]) if indices.start)
    results, sizes = list(op.results), [len(item[axis]) for item in ranges]
    pairs = ((index, _match_isomorphic_ops(*pair, axis)) for index, pair in enumerate(pairwise(results)))
    index, twins = max(pairs, key=lambda item: len(item[1]))
    (first, *values), region = twins, {*twins, *twins.values()}
    is_closed = all(
        len(user.results) == 1 and user.result in region
        for value in [first, *values][:-1]
        for user in (*get_users(value), *get_users(twins[value]))
    )
    require(values and is_closed, "no two adjacent results are read only by the same elementwise ops and gathers")
    parts = build_split(build, source, axis, [*sizes[:index], sum(sizes[index : index + 2]), *sizes[index + 2 :]])
    joined = {first: parts.pop(index)}
    for value in values:
        producer = value.owner.operation
        operands = [joined.get(operand, operand) for operand in producer.operands]
        joined[value] = build.like(producer, operands, type_of(joined[first]))
    rotated = build_split(build, joined[values[-1]], axis, sizes[index : index + 2])
    replaced = (*results[:index], *results[index + 2 :], values[-1], twins[values[-1]])
    return apply_replacements(op, build, dict(zip(replaced, (*parts, *rotated), strict=True)))
