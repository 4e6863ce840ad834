"""Unrolled recurrences: input projections batched over time, and the gates of LSTM and GRU steps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_op_attributes
from tac.ir.data_movement import get_data_operands
from tac.ir.matchers import (
    RESHAPES,
    get_activation,
    get_real_constant,
    get_scalar,
    is_constant_operand,
    match_producer,
    skip_reshapes,
)
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users, is_used
from tac.ir.types import shape_of, type_of
from tac.rewriter.limits import Precision
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.copies import SLICES
from tac.rewrites.selections import (
    SPLITS,
    apply_replacements,
    build_split,
    find_final_selections,
    get_constant_key,
    match_result_ranges,
)

_SLICING_OPS = (*SLICES, *SPLITS, "tfl.gather")
_GATE_ACTIVATIONS = ("tfl.logistic", "tfl.tanh")
_MAX_GATES = 8
_MAX_BOUND_DEPTH = 6
_MAX_STATE_MAGNITUDE = 8
_MAX_UPDATE_DEPTH = 4
"""The ops from one GRU state to the next: a reshape, `sub`, `mul` and `add`."""


class _Rows(NamedTuple):
    """Values of [batch_size, width] elements, by their index along axis 1 of a [batch_size, count, width] view."""

    source: ir.Value
    batch_size: int
    batch_stride: int
    width: int
    indices: dict[ir.Value, int]

    def build_view(self, build: Rewriter) -> ir.Value:
        source = skip_reshapes(self.source)
        source = source if type_of(source)[1:] == type_of(self.source)[1:] else self.source
        if self.batch_size > 1 and self.batch_size * self.batch_stride != type_of(source).elements:
            source = build.transpose(build.reshape(source, (-1, self.batch_size, self.batch_stride)), (1, 0, 2))
        return build.reshape(source, (self.batch_size, -1, self.width))


def _require_first_slice(op: ir.Operation) -> ir.Value:
    """The tensor that `op` slices. A rule for all of its slices is tried on one of them."""
    source = get_data_operands(op)[0]
    users = (use.owner.operation for use in source.uses)
    require(next(user for user in users if get_op_name(user) in _SLICING_OPS) == op, "another slice is the first user")
    require(not is_constant_operand(source), "the sliced tensor is constant")
    require_static(source)
    return source


def _match_rows(source: ir.Value) -> _Rows:
    """The parts of `source`, which must be equally large and each keep whole batch entries in order."""
    element_count = math.prod(shape_of(source))
    parts = [item for item in find_final_selections(source) if math.prod(item[1].view.shape) < element_count]
    require(len(parts) > 1, "the tensor has fewer than two slices")
    shape, factors = parts[0][1].view
    size, width = math.prod(shape), math.prod(shape[-1:])
    batch_size = size // width
    batch_stride = element_count if batch_size == 1 else factors[0].stride if len(factors) == 2 else width
    expected = ((size, 1),) if batch_size == 1 or batch_stride == width else ((batch_size, batch_stride), (width, 1))
    is_tiling = factors == expected and not batch_stride % width and not element_count % (batch_size * batch_stride)
    require(is_tiling, "a slice is not a run of rows")
    indices = {}
    for value, (offset, view, scale) in parts:
        step, start = divmod(offset, batch_size * batch_stride)
        is_row = scale is None and view.factors == factors and view.shape[-1:] == (width,)
        require(is_row and start < batch_stride and not start % width, "the slices differ in size or alignment")
        indices[value] = (step * batch_stride + start) // width
    return _Rows(source, batch_size, batch_stride, width, indices)


def _build_rows(build: Rewriter, rows: ir.Value, indices: dict[ir.Value, int]) -> dict[ir.Value, ir.Value]:
    parts = build_split(build, rows, 1, [1] * shape_of(rows)[1])
    return {value: build.reshape(parts[index], shape_of(value)) for value, index in indices.items()}


@rule(*_SLICING_OPS)
def merge_sibling_slices(op: ir.Operation, build: Rewriter) -> Replacement:
    """Equally large slices and nested splits of one tensor, such as its time steps and gates, become one `split`."""
    rows = _match_rows(_require_first_slice(op))
    count = math.prod(shape_of(rows.source)) // (rows.batch_size * rows.width)
    require(len(set(rows.indices.values())) == count, "the slices do not cover the tensor")
    producers = (skip_reshapes(value).owner.operation for value in rows.indices)
    require(any(producer != op for producer in producers), "the slices are the results of one op already")
    return apply_replacements(op, build, _build_rows(build, rows.build_view(build), rows.indices))


def _get_layer_key(op: ir.Operation, value: ir.Value) -> Hashable:
    """Equal for the `fully_connected` ops along the last axis of `value` that differ at most in an f32 bias."""
    if get_op_name(op) != "tfl.fully_connected" or len(op.results) != 1 or op.operands[0] != value:
        return None
    weights, bias, result = get_constant_key(op.operands[1]), get_constant_key(op.operands[2]), type_of(op.result)
    if not weights or not bias or not result.elements or shape_of(op.operands[1])[1:] != shape_of(value)[-1:]:
        return None
    options = [(name, item) for name, item in get_op_attributes(op).items() if name != "keep_num_dims"]
    is_bias_separable = result.element == "f32" and get_activation(op) == "NONE"
    is_plain = get_attribute(op, "weights_format") == "DEFAULT"
    return (weights, None if is_bias_separable else bias, result[1:], *options) if is_plain else None


def _build_batched_layer(build: Rewriter, rows: ir.Value, layers: dict[int, ir.Operation]) -> dict[ir.Value, ir.Value]:
    """`layers` holds the layer that reads each index of axis 1 of `rows`."""
    start, layer = min(layers), layers[min(layers)]
    require(max(layers) - start + 1 == len(layers), "the layers skip a time step")
    rows, channel_count = build.slice_axis(rows, 1, start, len(layers)), shape_of(layer.operands[1])[0]
    result = type_of(layer.result).with_shape((*shape_of(rows)[:2], channel_count))
    has_one_bias = len({get_constant_key(item.operands[2]) for item in layers.values()}) == 1
    bias = layer.operands[2] if has_one_bias else build.none()
    product = build.like(layer, [rows, layer.operands[1], bias], result, keep_num_dims=True)
    if not has_one_bias:  # The first step has absorbed the projection of a constant initial state.
        build.allow_rounding_change()
        build.spend(4 * len(layers) * channel_count)
        biases = np.zeros((1, len(layers), channel_count), np.float32)
        for index, item in layers.items():
            if (array := get_real_constant(item.operands[2])) is not None:
                biases[0, index - start] = array.ravel()
        product = build.binary("add", product, build.constant(biases))
    return _build_rows(build, product, {item.result: index - start for index, item in layers.items()})


@rule(*_SLICING_OPS)
def batch_projections_over_time(op: ir.Operation, build: Rewriter) -> Replacement:
    """`fully_connected` ops with the same weights on the slices of a tensor become one on the tensor, and a `split`."""
    rows = _match_rows(_require_first_slice(op))
    groups: defaultdict[Hashable, dict[int, ir.Operation]] = defaultdict(dict)
    for value, index in rows.indices.items():
        for user in get_users(value):
            if key := _get_layer_key(user, value):
                groups[key][index] = user
    batches = [layers for layers in groups.values() if len(layers) > 1]
    require(batches, "no two slices are read by fully_connected ops with the same weights")
    view, replacements = rows.build_view(build), dict[ir.Value, ir.Value]()
    for layers in batches:
        replacements |= _build_batched_layer(build, view, layers)
    return apply_replacements(op, build, replacements)


@rule(*SLICES, "split", "split_v")
def activate_before_split(op: ir.Operation, build: Rewriter) -> Replacement:
    """The `logistic` and `tanh` of LSTM gates are computed on the whole tensor, before it is split into gates."""
    source = _require_first_slice(op)
    require(type_of(source).element == "f32", f"the sliced tensor has type {type_of(source).element}; expected f32")
    whole, gates = tuple(map(range, shape_of(source))), list[tuple[range, ir.Operation | None]]()
    for use in islice(source.uses, _MAX_GATES + 1):
        user = use.owner.operation
        if len(user.results) > _MAX_GATES or (all_ranges := match_result_ranges(user)) is None:
            raise MatchFailure("the tensor has a user that is not a slice of a gate")
        for ranges, result in zip(all_ranges, user.results, strict=True):
            users = get_users(result)
            is_gate = ranges[:-1] == whole[:-1] and [get_op_name(item) in _GATE_ACTIVATIONS for item in users] == [True]
            require(is_gate or not is_used(result), "a slice is not a range of channels with one logistic or tanh")
            gates.append((ranges[-1], users[0] if users else None))
    gates.sort(key=lambda gate: gate[0].start)
    is_partition = [0, *(channels.stop for channels, _ in gates)] == [
        *(channels.start for channels, _ in gates),
        len(whole[-1]),
    ]
    require(is_partition and len(gates) > 1, "the slices do not partition the channels")
    sizes = [len(channels) for channels, _ in gates]
    is_tanh = np.repeat([gate is not None and get_op_name(gate) == "tfl.tanh" for _, gate in gates], sizes)
    activated = build.unary("tanh" if is_tanh.all() else "logistic", source)
    if is_tanh.any() and not is_tanh.all():
        # Both functions are bounded, so a factor of zero selects exactly. -0.0 preserves the sign of a zero tanh.
        logistic_part = build.binary("mul", activated, build.constant(np.where(is_tanh, -0.0, 1).astype(np.float32)))
        tanh_part = build.binary("mul", build.unary("tanh", source), build.constant(is_tanh.astype(np.float32)))
        activated = build.binary("add", logistic_part, tanh_part)
    parts = zip(gates, build_split(build, activated, len(whole) - 1, sizes), strict=True)
    replacements = {
        gate.result: build.reshape(part, shape_of(gate.result)) for (_, gate), part in parts if gate is not None
    }
    return apply_replacements(op, build, replacements)


class _Update(NamedTuple):
    """`result = gate * state + (1 - gate) * candidate`, where `gate` is a `logistic` and `candidate` a `tanh`."""

    gate: ir.Value
    state: ir.Value
    candidate: ir.Value
    result: ir.Value


def _get_operands(value: ir.Value, name: str) -> Sequence[ir.Value]:
    """Empty unless `value` is the f32 result of the op `name`, with no fused activation."""
    op = match_producer(value, f"tfl.{name}")
    return list(op.operands) if op is not None and type_of(value).element == "f32" else []


def _is_complement(value: ir.Value, gate: ir.Value) -> bool:
    operands = _get_operands(value, "sub")
    return bool(operands) and operands[1] == gate and get_scalar(operands[0]) == 1


def _find_updates(result: ir.Value) -> Iterator[_Update]:
    for gated, other in permutations(_get_operands(result, "add"), 2):
        for gate, factor in permutations(_get_operands(gated, "mul"), 2):
            difference = _get_operands(factor, "sub")
            if difference and difference[1] == other:  # PyTorch: (state - candidate) * gate + candidate.
                yield _Update(gate, difference[0], other, result)
            for complement, candidate in permutations(_get_operands(other, "mul"), 2):
                if _is_complement(complement, gate):
                    yield _Update(gate, factor, candidate, result)


def _match_update(result: ir.Value) -> _Update | None:
    for update in _find_updates(result):
        is_gated = _get_operands(update.gate, "logistic") and _get_operands(update.candidate, "tanh")
        if is_gated and type_of(result).elements and update.gate.type == update.candidate.type == result.type:
            return update
    return None


def _compute_magnitude_bound(value: ir.Value, depth: int = _MAX_BOUND_DEPTH) -> float:
    """An upper bound on the magnitude of the elements that are not NaN."""
    if (array := get_real_constant(value)) is not None:
        return float(np.abs(array).max(initial=0))
    op = get_producer(value)
    name = "" if op is None or not depth else get_op_name(op)
    if name in _GATE_ACTIVATIONS:
        return 1
    if op is None or name not in (*RESHAPES, *SLICES, *SPLITS, "tfl.add", "tfl.mul", "tfl.neg", "tfl.sub"):
        return math.inf
    operands = op.operands if name in ("tfl.add", "tfl.mul", "tfl.sub") else get_data_operands(op)
    bounds = [_compute_magnitude_bound(operand, depth - 1) for operand in operands]
    return math.prod(bounds) if name == "tfl.mul" else sum(bounds)


def _find_next_update(state: ir.Value) -> _Update | None:
    values = [state]
    for _ in range(_MAX_UPDATE_DEPTH):
        users = (user for value in values for user in get_users(value))
        values = [user.result for user in users if get_op_name(user) in (*RESHAPES, "tfl.add", "tfl.mul", "tfl.sub")]
        for update in filter(None, map(_match_update, values)):
            if skip_reshapes(update.state) == state:
                return update
    return None


@rule("add", operand_producers=[{0: ("mul",)}, {1: ("mul",)}])
def reassociate_gated_updates(op: ir.Operation, build: Rewriter) -> Replacement:
    """In f32, each GRU update `z * h + (1 - z) * n` becomes `h + (1 - z) * (n - h)`, which reads `z` and `n` once.

    The initial state must be small. No later state is larger than both it and 1, so the difference keeps its accuracy.
    """
    require(build.limits.precision is Precision.F32, "in fp16 the difference would round away a small candidate")
    update = _match_update(op.result)
    if update is None:
        raise MatchFailure("the op does not interpolate between a state and a tanh by a logistic gate")
    bound = _compute_magnitude_bound(update.state)
    require(bound <= _MAX_STATE_MAGNITUDE, f"the state may reach {bound:g}; the limit is {_MAX_STATE_MAGNITUDE}")
    build.allow_rounding_change()
    replacements, state = {}, update.state
    while update is not None:
        state = build.reshape(state, shape_of(update.state))
        complement = build.binary("sub", build.full((), 1, type_of(state)), update.gate)
        change = build.binary("mul", build.binary("sub", update.candidate, state), complement)
        state = replacements[update.result] = build.binary("add", state, change)
        update = _find_next_update(update.result)
    return apply_replacements(op, build, replacements)
