"""Folding constant scales and offsets, one for each channel, into the weights and the bias of an f32 layer.

LiteRT's GPU does the same to a `mul` or an `add` by itself. Where that is harmful in fp16, a rule here prevents it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tac.analysis.normalization import match_fused_normalization
from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.constants import get_constant_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.ir.matchers import RESHAPES, get_activation, get_real_constant, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users, has_one_use
from tac.ir.types import shape_of, type_of
from tac.rewriter.limits import Precision
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.arithmetic import apply_activation
from tac.rewrites.scaling import FP16_MIN_NORMAL, multiply
from tac.support.arrays import FP16_MAX, Array

_LAYERS = ("tfl.conv_2d", "tfl.depthwise_conv_2d", "tfl.fully_connected")
_ARITHMETIC = ("tfl.add", "tfl.div", "tfl.mul", "tfl.sub")
_MAX_CONSTANT = FP16_MAX / 8
_MIN_LARGEST_WEIGHT = 2.0**-6
"""Below this, weights within 8 bits of the largest one are subnormal in fp16."""
_MAX_ERROR_GROWTH = 4.0
_SMALL_WEIGHT_COUNT, _MAX_WEIGHTS_PER_ACTIVATION = 1 << 16, 8
"""New weights are held in memory. For a layer beyond both, one elementwise op is a negligible part of the work."""
_MAX_SHARING_WEIGHT_COUNT = 1 << 22
_MAX_USER_COUNT = 8
_MAX_HARMLESS_SCALING = 4.0
"""A scale within this factor of 1 changes the range of the weights and of the partial sums too little to matter."""
_FOLDING_LAYERS = (*_LAYERS, "tfl.batch_matmul", "tfl.transpose_conv")
_SATURATING_OPS = frozenset(
    f"tfl.{name}"
    for name in (*COMPARISONS, *"exp logistic maximum minimum relu6 relu_0_to_1 relu_n1_to_1 sign tanh".split())
)
_MAX_SATURATION_DEPTH = 4
_MAX_ANALYZED_OUTPUT_COUNT = 64


class _Affine(NamedTuple):
    """`source * scale + offset`. Each array has one element, or one for each element of the last axis."""

    source: ir.Value
    scale: Array
    offset: Array


class _Layer(NamedTuple):
    op: ir.Operation
    weights: Array
    bias: Array

    @property
    def is_depthwise(self) -> bool:
        return get_op_name(self.op) == "tfl.depthwise_conv_2d"

    def sum_by_output(self, array: Array) -> Array:
        """Reduce an array with the shape of the weights to one element for each output channel."""
        return np.asarray(array.sum(axis=(0, 1, 2) if self.is_depthwise else tuple(range(1, array.ndim)), dtype=float))


def _match_affine(op: ir.Operation | None) -> _Affine | None:
    """Ignores the fused activation of `op`."""
    name = "" if op is None else get_op_name(op)
    if op is None or name not in _ARITHMETIC or type_of(op.result).element != "f32":
        return None
    for index in (0,) if name == "tfl.div" else (0, 1):
        source, constant = op.operands[index], op.operands[1 - index]
        tensor = type_of(constant)
        is_per_channel = tensor.is_static and tensor.elements in (1, *shape_of(constant)[-1:])
        array = get_real_constant(constant) if is_per_channel and type_of(source) == type_of(op.result) else None
        if array is None or not np.isfinite(array).all() or (name == "tfl.div" and not array.all()):
            continue
        array, one, zero = array.ravel().astype(float), np.ones(1), np.zeros(1)
        if name == "tfl.sub":
            return _Affine(source, -one, array) if index else _Affine(source, one, -array)
        return (
            _Affine(source, one, array)
            if name == "tfl.add"
            else _Affine(source, array ** (-1 if name == "tfl.div" else 1), zero)
        )
    return None


def _match_layer(op: ir.Operation | None) -> _Layer | None:
    """A static layer with f32 constants."""
    if op is None or get_op_name(op) not in _LAYERS or len(op.results) != 1 or len(op.operands) != 3:
        return None
    value, weights, bias = op.operands
    if any(type_of(item).element != "f32" or not type_of(item).elements for item in (value, weights, op.result)):
        return None
    channel_count = shape_of(op.result)[-1]
    weight_array = get_constant_array(weights)
    bias_array = np.zeros(channel_count) if type_of(bias).dtype == "none" else get_constant_array(bias)
    if weight_array is None or bias_array is None or bias_array.size != channel_count:
        return None
    return _Layer(op, weight_array, bias_array.ravel())


def _require_weight_count_limit(layer: _Layer, activation: ir.Value) -> None:
    limit = max(_SMALL_WEIGHT_COUNT, _MAX_WEIGHTS_PER_ACTIVATION * (type_of(activation).elements or 0))
    require(layer.weights.size <= limit, f"the layer has {layer.weights.size} weights; at most {limit} are rewritten")


def _require_whole_input_channels(layer: _Layer, has_offset: bool) -> None:
    """Fails unless each weight on the last axis meets one input channel, and no offset would be added to padding."""
    require(layer.weights.shape[-1:] == shape_of(layer.op.operands[0])[-1:], "the layer groups or repeats channels")
    require(not (has_offset and _is_padded(layer.op)), "the layer pads its input with zeros, which have no offset")


def _is_padded(layer: ir.Operation) -> bool:
    return bool(get_attribute(layer, "padding") == "SAME" and shape_of(layer.operands[1])[1:3] != (1, 1))


def _build_layer(
    build: Rewriter, layer: _Layer, value: ir.Value, weights: Array, bias: Array, activation: str
) -> ir.Value:
    build.allow_rounding_change()
    operands = [value, layer.op.operands[1], build.constant(bias.astype(np.float32))]
    largest = max(weights.max(), -weights.min(), np.abs(bias).max())
    require(largest <= _MAX_CONSTANT, f"a constant would be {largest:.3g}; the limit is {_MAX_CONSTANT:g}")
    if weights is not layer.weights:
        if build.limits.precision is Precision.FP16:
            bound = min(_MIN_LARGEST_WEIGHT, np.abs(layer.weights).max())
            require(np.abs(weights).max() >= bound, "the weights would lose precision in fp16")
        build.reserve_copy(operands[1])
        operands[1] = build.constant(weights.astype(np.float32))
    return build.like(layer.op, operands, type_of(layer.op.result), fused_activation_function=activation)


def _scale_weights(weights: Array, scale: Array) -> Array:
    return weights if (scale == 1).all() else weights * scale.astype(np.float32)


def _skip_channel_preserving_reshape(value: ir.Value) -> ir.Value:
    op = get_producer(value)
    is_skipped = op is not None and get_op_name(op) in RESHAPES and len(get_users(value)) == 1
    if (
        op is not None
        and is_skipped
        and type_of(op.operands[0]).is_static
        and shape_of(op.operands[0])[-1:] == shape_of(value)[-1:]
    ):
        return op.operands[0]
    return value


@rule(*_ARITHMETIC, operand_producers=[{0: (*_LAYERS, *RESHAPES)}, {1: (*_LAYERS, *RESHAPES)}])
def fold_into_previous_layer(op: ir.Operation, build: Rewriter) -> Replacement:
    """A constant scale or offset of a layer's result, such as a batch normalization, becomes part of the layer."""
    affine = _match_affine(op)
    if affine is None:
        raise MatchFailure("the op is not f32 arithmetic with a finite constant for each channel")
    require_static(op.result)
    source = _skip_channel_preserving_reshape(affine.source)
    layer = _match_layer(get_producer(source))
    if layer is None or get_activation(layer.op) != "NONE" or len(get_users(source)) != 1:
        raise MatchFailure("the operand is not the only use of an f32 layer without an activation")
    if (affine.scale != 1).any():
        _require_weight_count_limit(layer, source)
    _require_no_loss(build, _find_result_scaling_loss(layer.op, op, affine.scale))
    scale = affine.scale if layer.is_depthwise else affine.scale.reshape(-1, *[1] * (layer.weights.ndim - 1))
    weights, bias = _scale_weights(layer.weights, scale), layer.bias * affine.scale + affine.offset
    result = _build_layer(build, layer, layer.op.operands[0], weights, bias, get_activation(op))
    return build.reshape(result, shape_of(op.result))


def _match_affine_chain(value: ir.Value) -> _Affine | None:
    """A scale, an offset, or one after the other."""
    op = get_producer(value)
    outer = _match_affine(op)
    if op is None or outer is None or get_activation(op) != "NONE":
        return None
    producer = get_producer(outer.source)
    inner = _match_affine(producer) if len(get_users(outer.source)) == 1 else None
    if producer is None or inner is None or get_activation(producer) != "NONE":
        return outer
    return _Affine(inner.source, inner.scale * outer.scale, inner.offset * outer.scale + outer.offset)


def _find_offset_loss(weights: Array, offset: Array, is_depthwise: bool) -> str | None:
    """The loss from a layer that reads its input without `offset`, relative to an input that varies by 1.

    The products grow, and so do the partial sums, which the bias cancels only at the end.
    """
    if not offset.any():
        return None
    if not is_depthwise:
        weights = weights[:: max(len(weights) // _MAX_ANALYZED_OUTPUT_COUNT, 1)]
    products = weights.astype(float) * offset
    products = products.reshape(-1, weights.shape[-1]).T if is_depthwise else products.reshape(len(weights), -1)
    variance = max(np.square(weights, dtype=float).sum(), np.finfo(float).tiny)
    added_variance = max(np.square(products).sum(), np.square(products.cumsum(axis=1)).mean(axis=1).sum())
    growth = np.sqrt(1 + added_variance / variance)
    return f"the offset multiplies the rounding error by {growth:.3g}" if growth > _MAX_ERROR_GROWTH else None


def _find_weight_scaling_loss(layer: ir.Operation, scale: Array, is_input_scale: bool) -> str | None:
    """The loss in fp16 from scaling the weights of each input channel, or of each output channel, by `scale`."""
    scale = np.abs(scale)
    is_reduced = (scale > 0) & (scale < 1 / _MAX_HARMLESS_SCALING)
    if not is_reduced.any() and scale.max() <= _MAX_HARMLESS_SCALING:
        return None
    if (weights := get_real_constant(layer.operands[1])) is None or not weights.size:
        return None
    name = get_op_name(layer)
    if name == "tfl.batch_matmul":
        axis = -2 if is_input_scale != bool(get_attribute(layer, "adj_y")) else -1
    else:
        axis = -1 if is_input_scale or name == "tfl.depthwise_conv_2d" else 0
    other_axes = tuple(index for index in range(weights.ndim) if index != axis % weights.ndim)
    peaks = np.maximum(weights.max(other_axes), -weights.min(other_axes))
    if scale.size not in (1, peaks.size):
        return None
    if (peaks * scale > FP16_MAX).any():
        return "a weight overflows fp16"
    underflows = is_reduced & (peaks > 0) & (peaks * scale < FP16_MIN_NORMAL)
    return "all weights of a channel are subnormal in fp16" if underflows.any() else None


def _reaches_saturation(op: ir.Operation, depth: int = _MAX_SATURATION_DEPTH) -> bool:
    """Whether an overflow of the op's result may be harmless, as long as it has the right sign."""
    name = get_op_name(op)
    if name in _SATURATING_OPS or get_activation(op) not in ("NONE", "RELU"):
        return True
    if not depth or not (name in (*_ARITHMETIC, "tfl.abs", "tfl.neg", "tfl.relu") or name in DATA_MOVEMENT_OPS):
        return False
    return any(_reaches_saturation(user, depth - 1) for result in op.results for user in get_users(result))


def _find_result_scaling_loss(layer: ir.Operation, op: ir.Operation, scale: Array) -> str | None:
    """The loss in fp16 from folding `op`, which multiplies the result of `layer` by `scale`, into its weights."""
    if np.abs(scale).max() > _MAX_HARMLESS_SCALING and _reaches_saturation(op):
        return "partial sums of both signs can overflow fp16"
    return _find_weight_scaling_loss(layer, scale, is_input_scale=False)


def _require_no_loss(build: Rewriter, fp16_loss: str | None, loss: str | None = None) -> None:
    reason = loss or (fp16_loss if build.limits.precision is Precision.FP16 else None)
    require(reason is None, f"after folding, {reason}")


def _match_folding_layer(op: ir.Operation | None) -> ir.Operation | None:
    is_layer = op is not None and get_op_name(op) in _FOLDING_LAYERS and is_constant_operand(op.operands[1])
    return op if is_layer else None


def find_accelerator_folding_loss(op: ir.Operation) -> str | None:
    """The loss in fp16 if `op` is a `mul` or an `add` that LiteRT's GPU folds into the layer before or after it."""
    name = get_op_name(op)
    if name not in ("tfl.add", "tfl.mul") or (affine := _match_affine(op)) is None:
        return None
    if name == "tfl.mul" and has_one_use(affine.source):
        source = _skip_channel_preserving_reshape(affine.source)
        layer = _match_folding_layer(get_producer(source))
        is_folded = layer is not None and get_activation(layer) == "NONE" and has_one_use(source)
        if layer is not None and is_folded and (loss := _find_result_scaling_loss(layer, op, affine.scale)):
            return loss
    is_foldable = has_one_use(op.result) and get_activation(op) == "NONE"
    if not is_foldable or (layer := _match_folding_layer(get_users(op.result)[0])) is None:
        return None
    if name == "tfl.mul":
        return _find_weight_scaling_loss(layer, affine.scale, is_input_scale=True)
    weights = None if _is_padded(layer) else get_real_constant(layer.operands[1])
    if weights is not None and get_op_name(layer) == "tfl.batch_matmul" and not get_attribute(layer, "adj_y"):
        weights = weights.swapaxes(-1, -2)
    if weights is None or not weights.size or affine.offset.size not in (1, weights.shape[-1]):
        return None
    return _find_offset_loss(weights, affine.offset, get_op_name(layer) == "tfl.depthwise_conv_2d")


@rule("add", "mul")
def separate_from_layer(op: ir.Operation, build: Rewriter) -> Replacement:
    """`x + c` becomes `x - -c`, and `x * c` becomes `-(-x * c)`, which the GPU does not fold into a layer."""
    affine = _match_affine(op)
    if affine is None or find_accelerator_folding_loss(op) is None:
        raise MatchFailure("folding the op into an adjacent layer loses no accuracy")
    constant = op.operands[op.operands[0] == affine.source]
    if get_op_name(op) == "tfl.add":
        return build.binary("sub", affine.source, multiply(build, constant, -1))
    product = build.binary("mul", build.unary("neg", affine.source), constant)
    return apply_activation(build, build.unary("neg", product), get_activation(op))


@rule(*_LAYERS, operand_producers={0: _ARITHMETIC})
def fold_into_next_layer(op: ir.Operation, build: Rewriter) -> Replacement:
    """A constant scale or offset of a tensor that only layers read becomes part of each of those layers."""
    value = op.operands[0]
    affine, users = _match_affine_chain(value), get_users(value)
    if affine is None:
        raise MatchFailure("operand 0 is not an f32 scale or offset with a finite constant for each channel")
    require(len(users) <= _MAX_USER_COUNT, f"operand 0 has {len(users)} users")
    layers = [layer for layer in map(_match_layer, users) if layer]
    require(len(layers) == len(users), "a user of operand 0 is not an f32 layer with constant weights")
    for layer in layers:
        _require_weight_count_limit(layer, value)
        _require_whole_input_channels(layer, bool(affine.offset.any()))
        # Nothing bounds the variation of the source, so an offset that centers it is taken to leave a size of 1.
        offset_loss = _find_offset_loss(layer.weights, affine.offset, layer.is_depthwise)
        _require_no_loss(build, _find_weight_scaling_loss(layer.op, affine.scale, is_input_scale=True), offset_loss)
    results = {}
    for layer in layers:
        bias = layer.bias + layer.sum_by_output(layer.weights * affine.offset.astype(np.float32))
        weights = _scale_weights(layer.weights, affine.scale)
        results[layer.op.result] = _build_layer(build, layer, affine.source, weights, bias, get_activation(layer.op))
    for old, new in results.items():
        if old != op.result:
            build.replace(old, new)
    return results[op.result]


@rule("add", "mul", operand_producers={0: ("mul",)})
def share_affine_result(op: ir.Operation, build: Rewriter) -> Replacement:
    """The layers that read a normalized `x` read `x * gamma + beta` instead, if a residual connection needs that.

    Converters fold `gamma` and `beta` into those layers, which leaves the normalization with two results to store.
    """
    affine = _match_affine_chain(op.result)
    if affine is None or not affine.scale.all():
        raise MatchFailure("the op does not complete a finite scale and offset with no zero factor")
    producer, successors = get_producer(affine.source), get_users(op.result)
    is_continued = get_op_name(op) == "tfl.mul" and len(successors) == 1 and _match_affine(successors[0])
    require(not is_continued, "an offset follows the op")
    is_normalized = producer is not None and match_fused_normalization(producer) is not None
    require(is_normalized, "the source is not the result of a fused normalization")
    users = get_users(affine.source)
    layers = [layer for layer in map(_match_layer, users) if layer]
    require(
        0 < len(layers) == len(users) - 1 <= _MAX_USER_COUNT, "the other users of the source are not all f32 layers"
    )
    for layer in layers:
        require(layer.weights.size <= _MAX_SHARING_WEIGHT_COUNT, f"a layer has {layer.weights.size} weights")
        _require_whole_input_channels(layer, bool(affine.offset.any()))
        offset_loss = _find_offset_loss(layer.weights, affine.offset / affine.scale, layer.is_depthwise)
        _require_no_loss(build, _find_weight_scaling_loss(layer.op, 1 / affine.scale, is_input_scale=True), offset_loss)
    result = build.like(op, list(op.operands), type_of(op.result))
    for layer in layers:
        weights = _scale_weights(layer.weights, 1 / affine.scale)
        bias = layer.bias - layer.sum_by_output(weights * affine.offset.astype(np.float32))
        build.replace(layer.op.result, _build_layer(build, layer, result, weights, bias, get_activation(layer.op)))
    return result
