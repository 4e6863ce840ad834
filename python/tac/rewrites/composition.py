"""Replacing several data-movement ops that copy the elements of one tensor by one op."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tac.bindings import cache_ir, ir
from tac.ir.builder import VIEW_RANK, replace_dimension
from tac.ir.matchers import is_constant_operand
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import TensorType, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.copies import (
    SLICES,
    match_axis_slice,
    match_constant_gather,
    match_plain_concat,
    match_slice,
    match_zero_padding,
)
from tac.rewrites.quantization import CONVERSIONS
from tac.rewrites.selections import apply_replacements, build_split
from tac.rewrites.slicing import build_slice_of_ranges
from tac.rewrites.views import (
    VIEW_OPS,
    CopyCosts,
    Factor,
    Shape,
    Step,
    View,
    build_merged_view,
    compute_step_view,
    estimate_cost,
    estimate_view_cost,
    match_chain,
    match_step,
)
from tac.support.arrays import Array

_COPY_OPS = (*VIEW_OPS, *SLICES, "tfl.concatenation", "tfl.gather", "tfl.pad")
_F32 = TensorType(None, "f32")
_ZERO = -1
"""The index that stands for an element of padding."""
_GATHER_COST = 1.25
"""In dispatches. A slice or a view needs no table of indices, and so wins a tie."""
_MAX_DEPTH = 16
_MAX_FAN_OUT = 8
_MAX_ELEMENTS = 1 << 22
_MAX_INDICES, _MAX_SINGLE_ELEMENT_INDICES = 1 << 16, 1 << 12
"""A `gather` of single elements reads memory at random, so it has a lower limit."""


class _Copy(NamedTuple):
    """An expression over one source tensor. It holds no IR, so the repeated layers of a model share its plan."""

    shape: Shape
    operands: tuple[_Copy, ...] = ()
    """Empty for the source. Several operands are concatenated along `axis`."""
    view: View | None = None
    ranges: tuple[range, ...] = ()
    axis: int = 0
    indices: tuple[int, ...] = ()
    """Along `axis`."""
    edges: tuple[tuple[int, int], ...] = ()
    """The amounts of a `pad`."""


class _Gather(NamedTuple):
    operand_shape: Shape
    axis: int
    indices: tuple[int, ...]


class _Trace(NamedTuple):
    source: ir.Value
    conversions: tuple[TensorType, ...]
    """The element types that `quantize` and `dequantize` ops give the copies, in order. They commute with copying."""
    copy: _Copy


class _Tracer:
    """Finds the farthest tensor that all elements of a value are copies of."""

    def __init__(self) -> None:
        self._traces: dict[ir.Value, _Trace] = {}
        self.op_count = 0

    def trace(self, value: ir.Value, depth: int = _MAX_DEPTH) -> _Trace:
        if value not in self._traces:
            op = get_producer(value) if depth and self.op_count < 2 * _MAX_DEPTH else None
            result = None
            if op is not None and get_op_name(op) in CONVERSIONS:
                result = self._trace_conversion(op, depth - 1)
            elif op is not None and get_op_name(op) in _COPY_OPS:
                result = self._trace_copy(op, depth - 1)
                self.op_count += result is not None
            self._traces[value] = result or _Trace(value, (), _Copy(shape_of(value)))
        return self._traces[value]

    def _trace_conversion(self, op: ir.Operation, depth: int) -> _Trace | None:
        tensors = type_of(op.operands[0]), type_of(op.result)
        if not all(item.elements and (not item.quantization or item.quantization.is_per_tensor) for item in tensors):
            return None
        source, conversions, copy = self.trace(op.operands[0], depth)
        element = tensors[1]._replace(shape=None)
        if element.dtype in ("i8", "ui8") and (type_of(source)._replace(shape=None), *conversions)[-2:] == (
            element,
            _F32,
        ):
            return _Trace(source, conversions[:-1], copy)  # An exact round trip.
        return _Trace(source, (*conversions, element), copy)

    def _trace_copy(self, op: ir.Operation, depth: int) -> _Trace | None:
        copy, operands = _Copy(shape_of(op.result)), [op.operands[0]]
        if step := match_step(op):
            copy = copy._replace(view=compute_step_view(shape_of(operands[0]), step))
        elif ranges := match_slice(op):
            copy = copy._replace(ranges=ranges)
        elif gather := match_constant_gather(op):
            copy = copy._replace(axis=gather[0], indices=tuple(gather[1]))
        elif edges := match_zero_padding(op):
            copy = copy._replace(edges=tuple(edges))
        elif len(op.operands) <= _MAX_FAN_OUT and (axis := match_plain_concat(op)) is not None:
            copy, operands = copy._replace(axis=axis), list(op.operands)
        else:
            return None
        if any((type_of(value).elements or 0) > _MAX_ELEMENTS for value in (*operands, op.result)):
            return None
        traces = [self.trace(value, depth) for value in operands]
        if len({trace[:2] for trace in traces}) > 1:
            return None
        return traces[0]._replace(copy=copy._replace(operands=tuple(trace.copy for trace in traces)))


def _evaluate(copy: _Copy, results: dict[int, Array]) -> Array:
    """The source's flat index for each element. `results` holds the shared subexpressions, by identity."""
    if id(copy) not in results:
        operands = [_evaluate(operand, results) for operand in copy.operands]
        if not operands:
            result = np.arange(math.prod(copy.shape), dtype=np.int32)
        elif copy.view:
            result = _apply_view(operands[0], copy.view)
        elif copy.ranges:
            result = operands[0][tuple(map(_to_slice, copy.ranges))]
        elif copy.indices:
            result = operands[0].take(copy.indices, copy.axis)
        elif copy.edges:
            result = np.pad(operands[0], copy.edges, constant_values=_ZERO)
        else:
            result = np.concatenate(operands, copy.axis)
        results[id(copy)] = result.reshape(copy.shape)
    return results[id(copy)]


def _to_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def _apply_view(array: Array, view: View) -> Array:
    strides = [stride * array.itemsize for _, stride in view.factors]
    return np.lib.stride_tricks.as_strided(array.ravel(), [size for size, _ in view.factors], strides)


def _infer_view(indices: Array, source_size: int) -> View | None:
    """The view whose flat source indices are `indices`, if there is one."""
    remaining, factors = indices.ravel(), list[Factor]()
    if remaining.size != source_size or remaining[0]:
        return None
    while remaining.size > 1:
        stride = int(remaining[1])
        size = int(np.argmax(remaining != np.arange(remaining.size) * stride)) or remaining.size
        if stride < 1 or remaining.size % size:
            return None
        rows = remaining.reshape(-1, size)
        if (rows - rows[:, :1] != rows[0]).any():
            return None
        remaining, factors = rows[:, 0], [Factor(size, stride), *factors]
    position = 1
    for size, stride in sorted(factors, key=lambda factor: factor.stride):
        if stride != position:
            return None
        position *= size
    return View.from_factors(indices.shape, factors)


def _infer_ranges(indices: Array, shape: Shape) -> tuple[range, ...] | None:
    """The slice of a tensor of `shape` whose flat indices are `indices`, if there is one."""
    flat = indices.ravel()
    first, last = np.unravel_index(flat[0], shape), np.unravel_index(flat[-1], shape)
    ranges, position = list[range](), 1
    for axis in reversed(range(len(shape))):
        start, end = int(first[axis]), int(last[axis])
        step = int(np.unravel_index(flat[position % flat.size], shape)[axis]) - start if end != start else 1
        if step < 1 or end < start:
            return None
        ranges.insert(0, range(start, end + 1, step))
        position *= len(ranges[0])
    if position != flat.size:
        return None
    selected = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)[tuple(map(_to_slice, ranges))]
    return tuple(ranges) if np.array_equal(selected.ravel(), flat) else None


def _infer_gathers(indices: Array, shape: Shape) -> Iterator[_Gather]:
    """Each `gather` that selects the flat `indices` from a reshape of a tensor of `shape`."""
    flat, source_size = indices.ravel(), math.prod(shape)
    is_zero = flat == _ZERO
    continues_run = np.where(is_zero[:-1], is_zero[1:], np.diff(flat) == 1)
    starts = np.flatnonzero(np.concatenate([[True], ~continues_run]))
    offsets = np.maximum(flat[starts], 0)
    run_length = math.gcd(int(np.gcd.reduce(starts)), int(np.gcd.reduce(offsets)), flat.size, source_size)
    candidates = [(item[:axis], item[axis + 1 :]) for item in (shape, indices.shape) for axis in range(len(item))]
    for outer in dict.fromkeys(math.prod(before) for before, _ in candidates):
        candidates.append(((1, outer), shape[-1:]))  # It wins a tie: the neighboring ops can adopt this layout.
        candidates.append(((1, outer), (run_length,)) if run_length > 1 else ((1, 1, outer), ()))
    for before, after in dict.fromkeys(candidates):
        outer, inner = math.prod(before), math.prod(after)
        if len(before + after) >= VIEW_RANK or run_length % inner or math.gcd(flat.size, source_size) % (outer * inner):
            continue
        rows, dimension = flat[::inner].reshape(outer, -1) // inner, source_size // (outer * inner)
        if rows.shape[1] > (_MAX_INDICES if inner > 1 else _MAX_SINGLE_ELEMENT_INDICES) or rows[0].max() >= dimension:
            continue
        if np.array_equal(rows, np.where(rows[0] == _ZERO, _ZERO, rows[0] + dimension * np.arange(outer)[:, None])):
            yield _Gather((*before, dimension, *after), len(before), tuple(rows[0].tolist()))


@cache_ir
def _plan_copy(shape: Shape, copy: _Copy, costs: CopyCosts) -> View | tuple[range, ...] | _Gather | None:
    """The cheapest of a view, a slice and a `gather` that computes `copy` from a source of `shape`."""

    def estimate_reshape(source: Shape, result: Shape) -> float:
        return estimate_cost(source, (Step(result),), costs) if source != result else 0

    indices = _evaluate(copy, {})
    plans: list[tuple[float, View | tuple[range, ...] | _Gather]] = []
    has_zeros = indices.min() == _ZERO
    if not has_zeros and (view := _infer_view(indices, math.prod(shape))):
        plans.append((estimate_view_cost(shape, view, costs.merged), view))
    elif not has_zeros and shape and (ranges := _infer_ranges(indices, shape)):
        plans.append((1 + estimate_reshape(tuple(map(len, ranges)), copy.shape), ranges))
    for gather in _infer_gathers(indices, shape):
        result = replace_dimension(gather.operand_shape, gather.axis, len(gather.indices))
        cost = _GATHER_COST + estimate_reshape(shape, gather.operand_shape) + estimate_reshape(result, copy.shape)
        plans.append((cost, gather))
    return min(plans, key=lambda plan: plan[0])[1] if plans else None


def _build_gather(build: Rewriter, source: ir.Value, gather: _Gather) -> ir.Value:
    """Zeros come from one row of padding."""
    shape, axis, indices = gather
    build.spend(4 * len(indices))
    edges = [(0, int(index == axis and _ZERO in indices)) for index in range(len(shape))]
    padded = build.pad(build.reshape(source, shape), edges)
    return build.gather(padded, build.ints([shape[axis] if index == _ZERO else index for index in indices]), axis)


def _build_copy(build: Rewriter, trace: _Trace) -> ir.Value:
    source, conversions, copy = trace
    plan = _plan_copy(shape_of(source), copy, CopyCosts.from_limits(build.limits, type_of(source)))
    if plan is None:
        raise MatchFailure("the elements are neither a view, a slice nor a gather along one axis of their source")
    if isinstance(plan, View):
        result = build_merged_view(build, source, plan)
    elif isinstance(plan, _Gather):
        result = _build_gather(build, source, plan)
    else:
        result = build_slice_of_ranges(build, source, plan)
    result = build.reshape(result, copy.shape)
    for element in conversions:
        result = build.quantize(result, element) if element.quantization else build.dequantize(result)
    return result


@rule(*_COPY_OPS, operand_producers={0: (*_COPY_OPS, *CONVERSIONS)})
def compose_copies(op: ir.Operation, build: Rewriter) -> Replacement:
    """Slices, concatenations, pads, views and constant gathers of one tensor become one view, slice or `gather`."""
    require_static(op.result)
    tracer = _Tracer()
    trace = tracer.trace(op.result)
    source = trace.source
    require(
        tracer.op_count > 1 and not is_constant_operand(source), "operand 0 is not a static copy of a computed tensor"
    )
    if (chain := match_chain(op.result)).source == source:
        cost = estimate_cost(shape_of(source), chain.steps, CopyCosts.from_limits(build.limits, type_of(source)))
        require(cost > 2, "the op ends a chain of views that needs at most one dispatch")
    if get_op_name(op) in SLICES:  # Operand 0 is only erased if all of its slices are replaced.
        for use in list(islice(op.operands[0].uses, _MAX_FAN_OUT)):
            if (sibling := use.owner.operation) != op and match_slice(sibling):
                build.replace(sibling.result, _build_copy(build, tracer.trace(sibling.result)))
    return _build_copy(build, trace)


@rule(*SLICES)
def slices_to_split(op: ir.Operation, build: Rewriter) -> Replacement:
    """Slices that partition one axis of a tensor become one `split` or `split_v`."""
    source = op.operands[0]
    require_static(source, op.result)
    axes = [
        axis
        for axis, sizes in enumerate(zip(shape_of(source), shape_of(op.result), strict=False))
        if sizes[0] != sizes[1]
    ]
    require(
        len(axes) == 1 and (own := match_axis_slice(op, axes[0])) and own.start == 0,
        "the slice is not a prefix of one axis",
    )
    users = [use.owner.operation for use in islice(source.uses, _MAX_FAN_OUT)]
    parts = [(indices, user.result) for user in users if (indices := match_axis_slice(user, axes[0]))]
    parts.sort(key=lambda part: part[0].start)
    starts, stops = [indices.start for indices, _ in parts], [indices.stop for indices, _ in parts]
    require([*starts, shape_of(source)[axes[0]]] == [0, *stops], f"the slices of axis {axes[0]} overlap or leave a gap")
    results = build_split(build, source, axes[0], [len(indices) for indices, _ in parts])
    return apply_replacements(op, build, {value: result for (_, value), result in zip(parts, results, strict=True)})
