"""Rules for convolutions."""

from __future__ import annotations

import math

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_op_attributes, replace_dimension
from tac.ir.constants import get_constant_array
from tac.ir.ops import get_attribute
from tac.ir.types import DYNAMIC, Quantization, TensorType, operand_types, shape_of, type_of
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
from tac.rewrites.indices import build_index_table
from tac.rewrites.matmul import build_zero_bias, require_weight_matrix
from tac.support.arrays import Array

UNIT_CONVOLUTION = {"dilation_h_factor": 1, "dilation_w_factor": 1, "stride_h": 1, "stride_w": 1, "padding": "VALID"}


@rule("conv_2d")
def add_zero_bias(op: ir.Operation, build: Rewriter) -> Replacement:
    """An f32 `conv_2d` with no bias gets a bias of zeros."""
    value, weights, bias = op.operands
    result = type_of(op.result)
    require(type_of(bias).dtype == "none", "operand 2 (the bias) is present")
    require(result.element == "f32", f"the result has type {result.element}; expected f32")
    channels = max((*shape_of(weights)[:1], *shape_of(op.result)[-1:]), default=DYNAMIC)
    require(channels != DYNAMIC, "the channel count of operand 1 and of the result is dynamic")
    return build.like(op, [value, weights, build_zero_bias(build, channels, result)], result)


@rule("fully_connected")
def fully_connected_to_conv(op: ir.Operation, build: Rewriter) -> Replacement:
    """A static `fully_connected` becomes a 1x1 `conv_2d` between reshapes. Not if shuffled or dynamic-range."""
    channel_count, depth = require_weight_matrix(op)
    value, weights, bias = op.operands
    require_static(value, weights, op.result)
    input_type, weights_type, bias_type = operand_types(op)
    require(
        input_type.element == weights_type.element,
        f"operands 0 and 1 differ in type: {input_type.element} and {weights_type.element}",
    )
    require(
        input_type.element == type_of(op.result).element,
        f"operand 0 and the result differ in type: {input_type.element} and {type_of(op.result).element}",
    )
    if weights_type.quantization:
        # The int8 convolution kernels take symmetric weights, and need a bias.
        require(
            weights_type.dtype == "ui8" or not any(weights_type.quantization.zero_points),
            "operand 1 (the weights) has a non-zero zero point",
        )
        require(weights_type.quantization.scales, "operand 1 (the weights) has blockwise quantization")
        require(bias_type.dtype != "none", "operand 2 (the bias) is absent, and the op is quantized")
    require(
        (input_type.elements or 0) % depth == 0,
        f"operand 0 has {input_type.elements} elements, not a multiple of {depth}",
    )
    rows = (input_type.elements or 0) // depth
    if bias_type.dtype == "none":  # The CPU's convolution needs one.
        bias = build_zero_bias(build, channel_count, input_type)
    operands = [build.reshape(value, (1, 1, rows, depth)), build.reshape(weights, (channel_count, 1, 1, depth)), bias]
    convolved = build.op(
        "conv_2d",
        operands,
        type_of(op.result).with_shape((1, 1, rows, channel_count)),
        **UNIT_CONVOLUTION,
        fused_activation_function=get_attribute(op, "fused_activation_function"),
    )
    return build.reshape(convolved, shape_of(op.result))


def compute_same_padding(op: ir.Operation, name: str, size: int, width: int) -> tuple[int, int]:
    """The zeros that the op's padding adds before and after the axis "d", "h" or "w"."""
    kernel_extent = (width - 1) * get_attribute(op, f"dilation_{name}_factor", 1)
    total_padding = max(kernel_extent - (size - 1) % max(get_attribute(op, f"stride_{name}"), 1), 0) * (
        get_attribute(op, "padding") == "SAME"
    )
    return total_padding // 2, total_padding - total_padding // 2


def _require_same_padding(op: ir.Operation) -> None:
    padding = get_attribute(op, "padding")
    require(padding == "SAME", f"padding is {padding}; expected SAME")


def _require_output_shape(op: ir.Operation) -> tuple[int, ...]:
    """The result shape of a transposed convolution, which only a constant operand 0 guarantees."""
    require_static(op.result)
    return tuple(require_constant_ints(op.operands[0], "operand 0 (the output shape)"))


@rule("transpose_conv")
def crop_transpose_conv(op: ir.Operation, build: Rewriter) -> Replacement:
    """`transpose_conv` with SAME padding becomes one with VALID padding, and a `slice`."""
    _, weights, value, *bias = op.operands
    _require_same_padding(op)
    result = _require_output_shape(op)
    begin, uncropped_shape = [0, 0, 0, 0], list(result)
    for axis, name in enumerate("hw", 1):
        width = require_static_shape(weights)[axis]
        begin[axis] = compute_same_padding(op, name, result[axis], width)[0]
        uncropped_shape[axis] = max(
            (require_static_shape(value)[axis] - 1) * get_attribute(op, f"stride_{name}") + width,
            begin[axis] + result[axis],
        )
    operands = [build.ints(uncropped_shape), weights, value, *bias]
    return build.slice(
        build.like(op, operands, type_of(op.result).with_shape(uncropped_shape), padding="VALID"), begin, result
    )


@rule("transpose_conv")
def transpose_conv_to_conv(op: ir.Operation, build: Rewriter) -> Replacement:
    """A quantized `transpose_conv` becomes a `conv_2d` with channels for each phase of the strides, and a `transpose`.

    Uncropped row `stride * n + phase` is the sum over `t` of kernel row `stride * t + phase` times input row `n - t`.
    """
    _, weights, value, *optional_bias = op.operands
    shape, result, weights_type = require_static_shape(value), _require_output_shape(op), type_of(weights)
    if (kernel := get_constant_array(weights)) is None:
        raise MatchFailure("operand 1 (the weights) is not a constant of 8 bits or more")
    # On floats, the zeros that complete the kernel would spread NaN to results that do not depend on it.
    require(weights_type.quantization and type_of(value).quantization, "operand 1 or 2 is not quantized")
    strides = [get_attribute(op, f"stride_{name}") for name in "hw"]
    require(min(strides) > 0, f"the strides are {strides}; expected positive ones")
    kernel_edges, edges, begin, size, crop = [], [], [], [], []
    for axis, (name, stride) in enumerate(zip("hw", strides, strict=True), 1):
        tap_count = math.ceil(kernel.shape[axis] / stride)
        first, offset = divmod(compute_same_padding(op, name, result[axis], kernel.shape[axis])[0], stride)
        # The input rows that the result reads, some of which are padding.
        start, stop = first - tap_count + 1, first + math.ceil((offset + result[axis]) / stride)
        kernel_edges.append((0, tap_count * stride - kernel.shape[axis]))
        edges.append((max(-start, 0), max(stop - shape[axis], 0)))
        begin.append(max(start, 0))
        size.append(min(stop, shape[axis]) - begin[-1])
        crop.append(offset)
    require(min(size) > 0, "the result reads no element of operand 2")
    value = build.pad(build.slice(value, [0, *begin, 0], [shape[0], *size, shape[3]]), [(0, 0), *edges, (0, 0)])
    phase_weights = _build_phase_weights(build, kernel, weights_type, kernel_edges, strides)
    channel_count, *tap_counts, _ = shape_of(phase_weights)
    height, width = (size - count + 1 for size, count in zip(shape_of(value)[1:3], tap_counts, strict=True))
    phases = build.op(
        "conv_2d",
        [value, phase_weights, _build_phase_bias(build, optional_bias, type_of(value), type_of(phase_weights))],
        type_of(op.result).with_shape((shape[0], height, width, channel_count)),
        **UNIT_CONVOLUTION,
        fused_activation_function=get_attribute(op, "fused_activation_function", "NONE"),
    )
    rows = build.transpose(build.reshape(phases, (shape[0] * height, width, strides[0], DYNAMIC)), (0, 2, 1, 3))
    image = build.reshape(rows, (shape[0], height * strides[0], width * strides[1], result[3]))
    return build.slice(image, [0, *crop, 0], result)


def _repeat_scales(quantization: Quantization | None, count: int) -> Quantization | None:
    if quantization is None or quantization.axis is None:
        return quantization
    require(quantization.axis == 0, f"a constant is quantized along axis {quantization.axis}; expected 0")
    return Quantization.of(quantization.scales * count, quantization.zero_points * count, 0)


def _build_phase_weights(
    build: Rewriter, kernel: Array, like: TensorType, edges: list[tuple[int, int]], strides: list[int]
) -> ir.Value:
    """The kernel of `transpose_conv_to_conv`, whose output channels are ordered by row phase, column phase, channel."""
    zero_points = set(like.quantization.zero_points if like.quantization else ())
    require(len(zero_points) == 1, "operand 1 (the weights) does not have a single zero point")
    padded_shape = np.add(kernel.shape, [0, *map(sum, edges), 0])
    build.spend(int(padded_shape.prod() - kernel.size) * kernel.itemsize)
    padded = np.pad(kernel, [(0, 0), *edges, (0, 0)], constant_values=zero_points.pop())
    channel_count, height, width, depth = padded.shape
    taps = padded.reshape(channel_count, height // strides[0], strides[0], width // strides[1], strides[1], depth)
    phases = taps[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    return build.constant(phases.reshape(-1, *phases.shape[3:]), _repeat_scales(like.quantization, math.prod(strides)))


def _build_phase_bias(
    build: Rewriter, optional_bias: list[ir.Value], input_type: TensorType, weights_type: TensorType
) -> ir.Value:
    channel_count = (weights_type.shape or ())[0]
    if optional_bias and type_of(bias := optional_bias[0]).dtype != "none":
        if (array := get_constant_array(bias)) is None:
            raise MatchFailure("operand 3 (the bias) is not constant")
        count = channel_count // array.size
        build.spend((count - 1) * array.nbytes)
        return build.constant(np.tile(array, count), _repeat_scales(type_of(bias).quantization, count))
    assert input_type.quantization is not None and weights_type.quantization is not None
    scales = np.float32(input_type.quantization.scales[0]) * np.array(weights_type.quantization.scales, np.float32)
    zeros = np.zeros(channel_count, np.int64 if input_type.dtype == "i16" else np.int32)
    build.spend(zeros.nbytes)
    return build.constant(zeros, Quantization.of(scales.tolist(), [0] * scales.size, weights_type.quantization.axis))


@rule("conv_2d")
def pad_before_window(op: ir.Operation, build: Rewriter) -> Replacement:
    """`conv_2d` with SAME padding becomes `pad`, and one with VALID padding."""
    value, weights, bias = op.operands
    _require_same_padding(op)
    sizes = zip("hw", require_static_shape(value)[1:3], require_static_shape(weights)[1:3], strict=True)
    padded = build.pad(value, [(0, 0), *(compute_same_padding(op, *axis) for axis in sizes), (0, 0)])
    return build.like(op, [padded, weights, bias], type_of(op.result), padding="VALID")


@rule("depthwise_conv_2d")
def single_channel_to_conv(op: ir.Operation, build: Rewriter) -> Replacement:
    """`depthwise_conv_2d` of one channel becomes `conv_2d`."""
    value, weights, bias = op.operands
    require(shape_of(value)[3:] == (1,), f"operand 0 has shape {list(shape_of(value))}; expected 1 channel")
    elements = type_of(value).element, type_of(weights).element
    require(elements[0] == elements[1], f"operands 0 and 1 differ in type: {elements[0]} and {elements[1]}")
    attributes = {name: attribute for name, attribute in get_op_attributes(op).items() if name != "depth_multiplier"}
    return build.op("conv_2d", [value, build.transpose(weights, (3, 1, 2, 0)), bias], type_of(op.result), **attributes)


@rule("depthwise_conv_2d")
def repeat_channels(op: ir.Operation, build: Rewriter) -> Replacement:
    """A depth multiplier becomes a `gather` that repeats each input channel."""
    value, *others = op.operands
    channels, channel_count = require_static_shape(value)[-1], require_static_shape(others[0])[-1]
    require(
        channel_count > channels,
        f"operands 0 and 1 have {channels} and {channel_count} channels; expected a multiplier above 1",
    )
    repeated = build.gather(value, build_index_table(build, np.arange(channel_count) // (channel_count // channels)), 3)
    return build.like(op, [repeated, *others], type_of(op.result), depth_multiplier=1)


@rule("conv_2d")
def subsample_before_pointwise(op: ir.Operation, build: Rewriter) -> Replacement:
    """A strided 1x1 `conv_2d` becomes a subsampling op and an unstrided convolution.

    Quantized inputs are subsampled by a 1x1 `max_pool_2d`. Floats take a `strided_slice`, because pooling kernels
    clamp large negative values and drop NaN.
    """
    value, weights, bias = op.operands
    strides = {name: get_attribute(op, name) for name in ("stride_h", "stride_w")}
    require(shape_of(weights)[1:3] == (1, 1), f"operand 1 has shape {list(shape_of(weights))}; expected a 1x1 kernel")
    require(set(strides.values()) != {1}, "both strides are 1")
    require(len(shape_of(value)) == len(shape_of(op.result)) == 4, "operand 0 or the result is unranked")
    sampled_type = type_of(value).with_shape((*shape_of(op.result)[:3], shape_of(value)[3]))
    if sampled_type.quantization:
        pool = {"filter_height": 1, "filter_width": 1, "padding": "VALID", "fused_activation_function": "NONE"}
        sampled = build.op("max_pool_2d", [value], sampled_type, **pool, **strides)
    else:
        sampled = build.strided_slice(value, [0] * 4, sampled_type.shape or (), [1, *strides.values(), 1])
    return build.like(op, [sampled, weights, bias], type_of(op.result), **UNIT_CONVOLUTION)


@rule("conv_2d")
def split_groups(op: ir.Operation, build: Rewriter) -> Replacement:
    """A grouped `conv_2d` becomes a `concatenation` of one convolution for each group."""
    value, weights, bias = op.operands
    require_static(value, weights, bias, op.result)
    groups = shape_of(value)[3] // shape_of(weights)[3]
    require(groups > 1, f"operands 0 and 1 both have {shape_of(weights)[3]} input channels")
    build.spend(6 * BYTES_PER_OP * groups)
    result = type_of(op.result).with_shape(replace_dimension(shape_of(op.result), 3, shape_of(op.result)[3] // groups))

    def slice_group(operand: ir.Value, axis: int, group: int) -> ir.Value:
        size = shape_of(operand)[axis] // groups
        return build.slice_axis(operand, axis, group * size, size)

    has_bias = type_of(bias).dtype != "none"
    parts = [
        [slice_group(value, 3, n), slice_group(weights, 0, n), slice_group(bias, 0, n) if has_bias else bias]
        for n in range(groups)
    ]
    return build.concat([build.like(op, operands, result) for operands in parts], 3)


@rule("conv_3d")
def conv_3d_to_conv_2d(op: ir.Operation, build: Rewriter) -> Replacement:
    """`conv_3d` becomes `conv_2d` over a batch of frames, each with the frames under its kernel as channels."""
    value, weights, bias = op.operands
    batch, depth, height, width, channels = require_static_shape(value)
    taps, kernel_height, kernel_width, _, channel_count = require_static_shape(weights)
    result = require_static_shape(op.result)
    stride, dilation = get_attribute(op, "stride_d"), get_attribute(op, "dilation_d_factor", 1)
    planes = build.reshape(value, (batch, depth, height * width, channels))
    if stride == taps and dilation == 1 and depth == taps * result[1]:  # The windows partition the depth axis.
        stacked = build.transpose(
            build.reshape(planes, (batch * result[1], taps, height * width, channels)), (0, 2, 1, 3)
        )
    else:
        build.spend(2 * BYTES_PER_OP * taps)
        padded = build.pad(planes, [(0, 0), compute_same_padding(op, "d", depth, taps), (0, 0), (0, 0)])
        stacked = build.concat(
            [build.slice_axis(padded, 1, tap * dilation, result[1], stride) for tap in range(taps)], 3
        )
    frames = build.reshape(stacked, (batch * result[1], height, width, taps * channels))
    kernel = build.reshape(
        build.transpose(weights, (4, 1, 2, 0, 3)), (channel_count, kernel_height, kernel_width, taps * channels)
    )
    attributes = {name: get_attribute(op, name, 1) for name in (*UNIT_CONVOLUTION, "fused_activation_function")}
    plane = type_of(op.result).with_shape((batch * result[1], *result[2:]))
    if type_of(bias).dtype == "none":
        bias = build_zero_bias(build, channel_count, plane)
    return build.reshape(build.op("conv_2d", [frames, kernel, bias], plane, **attributes), result)


@rule("conv_3d_transpose")
def conv_3d_transpose_to_conv_3d(op: ir.Operation, build: Rewriter) -> Replacement:
    """`conv_3d_transpose` becomes `conv_3d` with the kernel flipped, over an input with zeros between its elements."""
    _, weights, value, bias = op.operands
    kernel, result = require_static_shape(weights)[:3], _require_output_shape(op)
    dilations = [get_attribute(op, f"dilation_{name}_factor", 1) for name in "dhw"]
    require(dilations == [1, 1, 1], f"the dilation factors are {dilations}; expected 1")
    for axis, (name, width) in enumerate(zip("dhw", kernel, strict=True), 1):
        shape, stride = require_static_shape(value), get_attribute(op, f"stride_{name}")
        rows = build.reshape(value, (math.prod(shape[:axis]), shape[axis], 1, math.prod(shape[axis + 1 :])))
        dilated = build.reshape(
            build.pad(rows, [(0, 0), (0, 0), (0, stride - 1), (0, 0)]),
            (1, shape_of(rows)[0], DYNAMIC, shape_of(rows)[3]),
        )
        before, length = (
            width - 1 - compute_same_padding(op, name, result[axis], width)[0],
            result[axis] + width - 1,
        )
        padded = build.pad(dilated, [(0, 0), (0, 0), (before, max(length - before - shape[axis] * stride, 0)), (0, 0)])
        value = build.reshape(build.slice_axis(padded, 2, 0, length), replace_dimension(shape, axis, length))
    flipped = build.reverse(build.reshape(weights, (DYNAMIC, *shape_of(weights)[3:])), 0)
    operands = [value, build.reshape(build.transpose(flipped, (0, 2, 1)), (*kernel, *shape_of(weights)[:2:-1])), bias]
    attributes = UNIT_CONVOLUTION | {"stride_d": 1, "dilation_d_factor": 1}
    return build.op(
        "conv_3d",
        operands,
        type_of(op.result),
        **attributes,
        fused_activation_function=get_attribute(op, "fused_activation_function"),
    )
