"""Folding padding and cropping into convolutions and pools."""

from __future__ import annotations

import numpy as np

from tac.bindings import ir
from tac.ir.builder import VIEW_RANK
from tac.ir.constants import get_constant_array, get_constant_ints
from tac.ir.matchers import get_activation, get_scalar
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, require_static_shape, rule
from tac.rewrites.convolution import compute_same_padding
from tac.rewrites.copies import SLICES, match_slice, match_zero_padding

_CONVOLUTIONS = ("tfl.conv_2d", "tfl.depthwise_conv_2d")
_SPATIAL_AXES = {1: "h", 2: "w"}


def _require_padded_input(convolution: ir.Operation) -> tuple[ir.Value, list[tuple[int, int]]]:
    """The operand of the spatial `pad` that a VALID convolution reads, and its amounts."""
    pad = get_producer(convolution.operands[0])
    edges = match_zero_padding(pad)
    if pad is None or edges is None or len(edges) != VIEW_RANK or any(edges[0] + edges[-1]):
        raise MatchFailure("operand 0 of the convolution is not a constant pad of only the height and width")
    require(get_attribute(convolution, "padding") == "VALID", "the convolution has SAME padding")
    require_static(convolution.operands[1], convolution.result)
    return pad.operands[0], edges


def _build_same_convolution(
    build: Rewriter, op: ir.Operation, value: ir.Value, weights: ir.Value, edges: list[tuple[int, int]]
) -> ir.Value:
    """Fails to match unless its windows start where those of `op` do, whose operand is `value` padded by `edges`."""
    result = build.like(op, [value, weights, *list(op.operands)[2:]], type_of(op.result), padding="SAME")
    for axis, name in _SPATIAL_AXES.items():
        size, stride = shape_of(value)[axis], get_attribute(op, f"stride_{name}")
        before, _ = compute_same_padding(result.owner.operation, name, size, shape_of(weights)[axis])
        require(
            edges[axis][0] == before and shape_of(op.result)[axis] == -(-size // stride),
            f"axis {axis} is padded by {list(edges[axis])}, which differs from SAME padding",
        )
    return result


@rule(*_CONVOLUTIONS, operand_producers={0: ("pad",)})
def fold_pad_into_convolution(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `pad` and a VALID convolution become a SAME convolution, if that reads the same elements."""
    value, edges = _require_padded_input(op)
    return _build_same_convolution(build, op, value, op.operands[1], edges)


@rule(*SLICES, operand_producers={0: _CONVOLUTIONS})
def fold_crop_into_pad(op: ir.Operation, build: Rewriter) -> Replacement:
    """A slice that crops the result of a padded convolution, as in a causal one, becomes less padding."""
    convolution, ranges = op.operands[0].owner.operation, match_slice(op)
    value, edges = _require_padded_input(convolution)
    shape = shape_of(convolution.result)
    if ranges is None or any(item.step != 1 for item in ranges) or type_of(op.result).rank != VIEW_RANK:
        raise MatchFailure("the bounds are not constant, a stride is not 1, or the rank changes")
    require((len(ranges[0]), len(ranges[-1])) == (shape[0], shape[-1]), "the batch or the channels are sliced")
    for axis, name in _SPATIAL_AXES.items():
        stride, (before, after) = get_attribute(convolution, f"stride_{name}"), edges[axis]
        edges[axis] = before - ranges[axis].start * stride, after - (shape[axis] - ranges[axis].stop) * stride
        require(min(edges[axis]) >= 0, f"the slice crops more of axis {axis} than the padding adds")
    operands = [build.pad(value, edges), *list(convolution.operands)[1:]]
    cropped = build.like(convolution, operands, type_of(op.result).with_shape(map(len, ranges)))
    return build.reshape(cropped, shape_of(op.result))


@rule("max_pool_2d", operand_producers={0: ("padv2",)})
def pad_pool_with_zeros(op: ir.Operation, build: Rewriter) -> Replacement:
    """Between a ReLU and a `max_pool_2d`, padding with a negative value becomes zero padding, which devices fuse."""
    value, amounts, filler = op.operands[0].owner.operation.operands
    require_static_shape(value)
    number, numbers, producer = get_scalar(filler), get_constant_ints(amounts), get_producer(value)
    require(number is not None and number <= 0, "the padding value is not an f32 constant of at most 0")
    require(
        producer is not None
        and (get_activation(producer) in ("RELU", "RELU6") or get_op_name(producer) in ("tfl.relu", "tfl.relu6")),
        "the padded tensor is not the result of a ReLU",
    )
    if numbers is None or get_attribute(op, "padding") != "VALID":
        raise MatchFailure("the padding amounts are not constant, or the pool has SAME padding")
    edges, window = (
        np.reshape(numbers, (-1, 2)),
        (1, get_attribute(op, "filter_height"), get_attribute(op, "filter_width"), 1),
    )
    require(edges.min() >= 0 and (edges.max(axis=1) < window).all(), "a window can hold nothing but padding")
    return build.like(op, [build.pad(value, edges.tolist())], type_of(op.result))


@rule("depthwise_conv_2d", operand_producers={0: ("pad",)}, required_type=lambda tensor: tensor.quantization)
def fold_pad_into_kernel(op: ir.Operation, build: Rewriter) -> Replacement:
    """An int8 depthwise kernel grows by a row and a column of zeros, if SAME padding can then replace its `pad`."""
    value, edges = _require_padded_input(op)
    weights, kernel = op.operands[1], get_constant_array(op.operands[1])
    quantization = type_of(weights).quantization
    if kernel is None or quantization is None or any(quantization.zero_points) or type_of(value).element != "qi8":
        raise MatchFailure("operand 0 is not qi8, or operand 1 (the weights) is not a symmetric quantized constant")
    build.reserve_copy(weights)
    grown = np.pad(kernel, [(0, 0), *((0, int(size > 1)) for size in kernel.shape[1:3]), (0, 0)])
    return _build_same_convolution(build, op, value, build.constant(grown, quantization), edges)
