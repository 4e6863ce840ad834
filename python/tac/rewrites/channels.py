"""Folding permutations, slices and concatenations of channels into the weights of the adjacent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, islice, permutations

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_dequantized_constant, get_op_attributes, replace_dimension
from tac.ir.constants import get_constant_array
from tac.ir.data_movement import has_fused_activation
from tac.ir.dialects import InferenceType
from tac.ir.ops import get_attribute, get_inference_type, get_op_name, get_producer, has_one_use
from tac.ir.types import Quantization, TensorType, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.copies import SLICES, match_axis_slice, match_constant_gather
from tac.rewrites.selections import apply_replacements
from tac.rewrites.views import (
    VIEW_OPS,
    CopyCosts,
    Factor,
    View,
    build_view,
    estimate_view_cost,
    get_axis_factors,
    match_chain,
    split_factor,
)
from tac.support.arrays import Array

_LAYERS = ("tfl.conv_2d", "tfl.fully_connected")
_MAX_SLICE_COUNT = 8
_MAX_CHANNEL_FACTORS = 4


def _require_layer(op: ir.Operation | None, *, allows_groups: bool = False) -> ir.Operation:
    """A static layer whose weights have the output channels first and the input channels last."""
    if op is None or get_op_name(op) not in _LAYERS or len(op.results) != 1 or len(op.operands) != 3:
        raise MatchFailure("the adjacent op is neither a conv_2d nor a fully_connected")
    value, weights, _ = op.operands
    require_static(value, weights, op.result)
    require(get_attribute(op, "weights_format", "DEFAULT") == "DEFAULT", "operand 1 (the weights) is shuffled")
    require(shape_of(op.result)[-1:] == shape_of(weights)[:1], "the last axis of the result is not the output channels")
    require(
        allows_groups or shape_of(value)[-1:] == shape_of(weights)[-1:],
        "operand 0 has more channels than operand 1: the layer is grouped, or flattens its input",
    )
    return op


def _require_stored_constant(value: ir.Value) -> tuple[Array, TensorType]:
    """The stored elements and type of weights or a bias, which may be behind a `dequantize`."""
    stored = get_dequantized_constant(value)
    stored = value if stored is None else stored
    array, tensor = get_constant_array(stored), type_of(stored)
    if array is None or (tensor.quantization and not tensor.quantization.scales):
        raise MatchFailure("the weights or the bias are not constant, or are packed or quantized blockwise")
    return array, tensor


def _build_like_constant(build: Rewriter, like: ir.Value, array: Array, quantization: Quantization | None) -> ir.Value:
    constant = build.constant(array, quantization)
    return constant if get_dequantized_constant(like) is None else build.dequantize(constant)


def _take_channels(build: Rewriter, constant: ir.Value, axis: int, indices: Sequence[int]) -> ir.Value:
    array, tensor = _require_stored_constant(constant)
    quantization, axis = tensor.quantization, axis % array.ndim
    if quantization and quantization.axis == axis:
        scales, zero_points = quantization.scales, quantization.zero_points
        quantization = Quantization.of([scales[i] for i in indices], [zero_points[i] for i in indices], axis)
    return _build_like_constant(build, constant, array.take(indices, axis), quantization)


def _build_output_channels(build: Rewriter, layer: ir.Operation, indices: Sequence[int]) -> ir.Value:
    """A layer that computes only the output channels at `indices`, in that order."""
    value, weights, bias = layer.operands
    if type_of(bias).dtype != "none":
        require(shape_of(bias)[-1:] == shape_of(weights)[:1], "operand 2 (the bias) is not one value for each channel")
        bias = _take_channels(build, bias, -1, indices)
    result = type_of(layer.result).with_shape(replace_dimension(shape_of(layer.result), -1, len(indices)))
    return build.like(layer, [value, _take_channels(build, weights, 0, indices), bias], result)


def _enumerate_indices(factors: Sequence[Factor]) -> list[int]:
    indices = np.zeros(1, np.int64)
    for size, stride in factors:
        indices = (indices[:, None] + stride * np.arange(size)).ravel()
    return list(indices.tolist())


def _match_selected_channels(op: ir.Operation) -> Sequence[int] | None:
    """The indices along the last axis that a slice or a constant `gather` copies."""
    if (gather := match_constant_gather(op)) is None:
        return match_axis_slice(op, -1)
    is_last_axis = gather[0] + 1 == type_of(op.operands[0]).rank == type_of(op.result).rank
    return gather[1] if is_last_axis else None


@rule(*SLICES, "gather", operand_producers={0: _LAYERS})
def split_sliced_layer(op: ir.Operation, build: Rewriter) -> Replacement:
    """A layer whose only users select disjoint sets of its channels becomes one layer for each of them."""
    layer = _require_layer(get_producer(op.operands[0]))
    users = [use.owner.operation for use in islice(layer.result.uses, _MAX_SLICE_COUNT + 1)]
    selections = [indices for user in users if (indices := _match_selected_channels(user))]
    require(len(selections) == len(users) <= _MAX_SLICE_COUNT, "the layer has a user that does not select channels")
    require(len(set(chain(*selections))) == sum(map(len, selections)), "a channel is selected twice")
    build.reserve_copy(layer.operands[1])
    results = [_build_output_channels(build, layer, indices) for indices in selections]
    return apply_replacements(op, build, {user.result: result for user, result in zip(users, results, strict=True)})


@rule(*VIEW_OPS, operand_producers={0: (*VIEW_OPS, *_LAYERS)})
def permute_output_channels(op: ir.Operation, build: Rewriter) -> Replacement:
    """A layer orders its output channels so that the views after it, such as a pixel shuffle, are cheapest."""
    require_static(op.result)
    source, view, _ = match_chain(op.result)
    require(len(view.factors) > 2, "the views do not reorder channels")
    layer, shape = _require_layer(get_producer(source)), shape_of(source)
    require(has_one_use(source), "the layer has another user")
    extents = get_axis_factors((math.prod(shape[:-1]), shape[-1]))
    channel_factors = [part for item in view.factors for axis, part in split_factor(item, extents) if axis == 1]
    require(1 < len(channel_factors) <= _MAX_CHANNEL_FACTORS, f"the channels form {len(channel_factors)} factors")
    costs = CopyCosts.from_limits(build.limits, type_of(source))

    def get_remaining_view(order: Sequence[Factor]) -> View:
        return View.from_factors(shape, [extents[0], *order]).invert(shape).compose(view)

    def estimate_order_cost(order: Sequence[Factor]) -> float:
        return estimate_view_cost(shape, get_remaining_view(order), costs)

    present = tuple(sorted(channel_factors, key=lambda factor: -factor.stride))
    best = min(permutations(present), key=estimate_order_cost)
    require(estimate_order_cost(present) - estimate_order_cost(best) > 0.5, "no order of the channels saves a dispatch")
    build.reserve_copy(layer.operands[1])
    return build_view(build, _build_output_channels(build, layer, _enumerate_indices(best)), get_remaining_view(best))


@rule(*_LAYERS, operand_producers={0: (*VIEW_OPS, "tfl.gather")})
def permute_input_channels(op: ir.Operation, build: Rewriter) -> Replacement:
    """A layer's weights absorb a permutation of its input channels, such as a channel shuffle or an NCHW flatten."""
    value, weights, bias = _require_layer(op).operands
    channel_count, producer = shape_of(value)[-1], value.owner.operation
    if gather := match_constant_gather(producer):
        (axis, indices), source = gather, producer.operands[0]
        is_permutation = shape_of(source) == shape_of(value) and len(set(indices)) == len(indices)
        require(is_permutation and axis == type_of(value).rank - 1, "operand 0 is not a permutation of the last axis")
        order = np.argsort(indices).tolist()
    else:
        source, view, _ = match_chain(value)
        parts = view.resolve_factor(Factor(channel_count, 1))
        ranking = sorted(range(len(parts)), key=lambda index: -parts[index].stride)
        require(ranking != sorted(ranking), "the views of operand 0 keep the order of its channels")
        factors = get_axis_factors([size for size, _ in parts])
        order = _enumerate_indices([factors[index] for index in ranking])
        rows = view.resolve_factor(Factor(math.prod(view.shape[:-1]), channel_count))
        source = build_view(build, source, View.from_factors(view.shape, [*rows, *(parts[index] for index in ranking)]))
    if type_of(value).element == "f32":
        build.allow_rounding_change()
    build.reserve_copy(weights)
    return build.like(op, [source, _take_channels(build, weights, -1, order), bias], type_of(op.result))


def _concatenate_constants(build: Rewriter, constants: Sequence[ir.Value], is_bias: bool) -> ir.Value:
    """Along the output channels."""
    if all(type_of(constant).dtype == "none" for constant in constants):
        return constants[0]
    arrays, tensors = zip(*map(_require_stored_constant, constants), strict=True)
    arrays = tuple(array.ravel() for array in arrays) if is_bias else arrays
    forms = {(array.shape[1:], tensor.element) for array, tensor in zip(arrays, tensors, strict=True)}
    require(len(forms) == 1, "the layers differ in kernel size, or in the type of their weights or bias")
    quantization = tensors[0].quantization
    if quantization and any(tensor.quantization != quantization or quantization.axis is not None for tensor in tensors):
        schemes = [tensor.quantization for tensor in tensors if tensor.quantization and tensor.quantization.axis == 0]
        require(len(schemes) == len(tensors), "the weights have different scales, and not one for each output channel")
        scales = [scale for scheme in schemes for scale in scheme.scales]
        quantization = Quantization.of(scales, [point for scheme in schemes for point in scheme.zero_points], 0)
    for constant in constants:
        build.reserve_copy(constant)
    return _build_like_constant(build, constants[0], np.concatenate(arrays), quantization)


def _match_grouped_input(layers: Sequence[ir.Operation]) -> ir.Value:
    """The tensor that all layers read, or whose consecutive equal slices they read as the groups of a convolution."""
    inputs = [layer.operands[0] for layer in layers]
    if len(set(inputs)) == 1:
        return inputs[0]
    require(
        get_inference_type(layers[0]) is not InferenceType.HYBRID,
        "the layers are dynamic-range, and each quantizes its own operand 0",
    )
    is_uniform = get_op_name(layers[0]) == "tfl.conv_2d" and len({layer.result.type for layer in layers}) == 1
    width, slices = shape_of(inputs[0])[-1], [op for op in map(get_producer, inputs) if op is not None]
    expected = [range(index * width, (index + 1) * width) for index in range(len(layers))]
    require(
        is_uniform
        and [match_axis_slice(op, -1) for op in slices] == expected
        and len({op.operands[0] for op in slices}) == 1
        and shape_of(slices[0].operands[0])[-1] == expected[-1].stop,
        "the layers read neither one tensor nor equal groups of its channels",
    )
    return slices[0].operands[0]


@rule("concatenation", operand_producers={0: _LAYERS})
def merge_concatenated_layers(op: ir.Operation, build: Rewriter) -> Replacement:
    """Layers on one tensor, or on the groups of its channels, whose results are concatenated become one layer."""
    result = type_of(op.result)
    require(get_attribute(op, "axis") in (-1, result.rank - 1), "the concatenation is not along the last axis")
    require(not has_fused_activation(op), "the concatenation has a fused activation")
    layers = [_require_layer(get_producer(operand)) for operand in op.operands]
    first = layers[0]
    require(
        all(
            layer.name == first.name
            and get_op_attributes(layer) == get_op_attributes(first)
            and type_of(layer.result)[1:] == result[1:]
            for layer in layers
        ),
        "the layers differ in their options or in the type of their results",
    )
    value = _match_grouped_input(layers)
    weights, bias = (_concatenate_constants(build, [layer.operands[i] for layer in layers], i == 2) for i in (1, 2))
    return build.like(first, [value, weights, bias], result)
