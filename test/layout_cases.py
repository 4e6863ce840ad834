"""Graphs for the layout optimizations: regions of ops between views, and copies and pads around layers."""

import math

import numpy as np

from op_cases import RULE_GENERATORS, register_generator
from tac.ir.builder import replace_dimension
from tac.ir.types import Quantization, TensorType, shape_of, type_of

RULE_GENERATORS |= {
    "compose_views": ["view_chain", "pixel_shuffle"],
    "dequantize_views": ["window_partition"],
    "propagate_layout": ["wrapped_region", "wrapped_region", "flattened_region", "group_norm", "dropped_axes"],
    "compose_copies": ["rolled_windows", "channel_shuffle", "patch_merging", *["copy_chain"] * 3],
    "merge_concat_operands": ["concatenated_slices"],
    "merge_pads": ["two_pads"],
    "split_sliced_layer": ["sliced_layer", "gathered_layer"],
    "permute_output_channels": ["pixel_shuffle"],
    "slices_to_split": ["partitioning_slices"],
    "permute_input_channels": ["permuted_layer_input"],
    "merge_concatenated_layers": ["concatenated_layers"],
    "fold_pad_into_convolution": ["padded_convolution"],
    "fold_pad_into_kernel": ["strided_depthwise"],
    "merge_reductions": ["two_reductions"],
    "fold_crop_into_pad": ["cropped_convolution"],
    "pad_pool_with_zeros": ["padded_pool"],
    "copy_gated_operand": ["gated_activation"],
    "fuse_prelu": ["decomposed_prelu"],
    "drop_exact_requantization": ["requantization"],
    "drop_index_correction": ["corrected_indices"],
    "gather_nd_of_rows": ["take_along_axis"],
}
ELEMENTS = ("f32", "f32", "qi8")


def add_image(g, channel_count=None, element=None, height=None, width=None):
    shape = (g.pick(1, 1, 2), height or g.pick(2, 4, 6), width or g.pick(2, 3, 4), channel_count or g.pick(3, 4, 8))
    return g.input(g.tensor(shape, element or g.pick(*ELEMENTS)))


def add_layer_constants(g, x, shape, axis=0):
    """Weights and a bias. Quantized ones have a scale for each output channel."""
    channel_count, quantization = shape[axis], type_of(x).quantization
    if not quantization:
        return [g.weights(TensorType(item, "f32"), -1, 1) for item in (shape, (channel_count,))]
    scales, zeros = np.float32(g.rng.uniform(0.001, 0.004, channel_count)), [0] * channel_count
    bias_scales = scales * np.float32(quantization.scales[0])
    return [
        g.constant(g.rng.integers(-127, 128, shape, np.int8), Quantization.of(scales.tolist(), zeros, axis)),
        g.constant(g.rng.integers(-999, 999, channel_count, np.int32), Quantization.of(bias_scales.tolist(), zeros, 0)),
    ]


def apply_dense(g, x, channel_count):
    return g.linear(x, *add_layer_constants(g, x, (channel_count, shape_of(x)[-1])))


def apply_convolution(g, x, channel_count, size=1, stride=1, dilation=1, is_depthwise=False):
    batch, height, width, depth = shape_of(x)
    sizes = [(item - (size - 1) * dilation - 1) // stride + 1 for item in (height, width)]
    options = {"dilation_h_factor": dilation, "dilation_w_factor": dilation, "stride_h": stride, "stride_w": stride}
    options |= {"padding": "VALID", "fused_activation_function": "NONE"}
    if is_depthwise:
        operands, result = add_layer_constants(g, x, (1, size, size, depth), 3), (batch, *sizes, depth)
        return g.op("depthwise_conv_2d", [x, *operands], type_of(x).with_shape(result), **options, depth_multiplier=1)
    operands = add_layer_constants(g, x, (channel_count, size, size, depth))
    return g.op("conv_2d", [x, *operands], type_of(x).with_shape((batch, *sizes, channel_count)), **options)


def apply_layer(g, x, channel_count):
    return g.pick(apply_dense, apply_convolution)(g, x, channel_count)


def apply_arithmetic(g, name, left, right):
    result = type_of(left).with_shape(np.broadcast_shapes(shape_of(left), shape_of(right)))
    return g.op(name, [left, right], result, fused_activation_function="NONE")


def apply_fused_normalization(g, x):
    axes = [type_of(x).rank - 1]
    difference = g.binary("sub", x, g.reduce("mean", x, axes))
    variance = g.reduce("mean", g.binary("mul", difference, difference), axes)
    return g.binary("mul", difference, g.unary("rsqrt", g.binary("add", variance, 0.01)))


def apply_random_op(g, x, is_row_wise=False):
    """An op that keeps the rank. With `is_row_wise` it changes, and broadcasts along, only the last axis."""
    shape, rank = shape_of(x), type_of(x).rank
    axis = rank - 1 if is_row_wise else g.between(0, rank - 1)
    kind = g.pick("constant", "input", "gate", "slice", "pad", "concat", *["dense", "normalization"] * is_row_wise)
    if kind in ("constant", "input"):
        vector_shape = replace_dimension((1,) * rank, axis, shape[axis])
        operand_shape = g.pick(shape, vector_shape, vector_shape[axis:], ())
        operand = (g.weights if kind == "constant" else g.input)(type_of(x).with_shape(operand_shape))
        return apply_arithmetic(g, g.pick("add", "sub", "mul"), x, operand)
    if kind == "gate":
        return apply_arithmetic(g, "mul", x, g.reduce(g.pick("mean", "sum"), x, [axis]))
    if kind == "slice":
        return g.slice_axis(x, axis, shape[axis] // 3, max(shape[axis] // 2, 1))
    if kind == "pad":
        return g.pad(x, replace_dimension([(0, 0)] * rank, axis, (1, 2)))
    if kind == "concat":
        return g.concat([x, g.pick(x, g.weights(type_of(x)))], axis)
    if kind == "dense" or type_of(x).quantization:
        return apply_dense(g, x, g.pick(3, 4, 8))
    return apply_fused_normalization(g, x)


def apply_random_view(g, x):
    if g.chance(0.6):
        return g.transpose(x, g.rng.permutation(type_of(x).rank).tolist())
    sizes, remaining = [], type_of(x).elements
    for _ in range(g.between(1, 3)):
        sizes.append(g.pick(*[size for size in range(1, 7) if remaining % size == 0]))
        remaining //= sizes[-1]
    return g.reshape(x, [*sizes, remaining])


def partition_windows(g, x):
    batch, height, width, channel_count = shape_of(x)
    split = g.reshape(x, (batch * height // 2, 2, width // 2, 2 * channel_count))
    return g.reshape(g.transpose(split, (0, 2, 1, 3)), (batch * height * width // 4, 4, channel_count))


def shuffle_channels(g, x):
    batch, height, width, channel_count = shape_of(x)
    groups = g.reshape(g.transpose(x, (0, 3, 1, 2)), (batch, 2, channel_count // 2, height * width))
    shuffled = g.reshape(g.transpose(groups, (0, 2, 1, 3)), (batch, channel_count, height, width))
    return g.transpose(shuffled, (0, 2, 3, 1))


@register_generator("view_chain")
def build_view_chain(g, _):
    x = add_image(g)
    for _ in range(g.between(3, 7)):
        x = apply_random_view(g, x)
    return x


@register_generator("copy_chain")
def build_copy_chain(g, _):
    x = add_image(g)
    for _ in range(g.between(2, 5)):
        axis = g.between(0, type_of(x).rank - 1)
        size = shape_of(x)[axis]
        kind = g.pick("view", "slice", "gather", "pad", "convert")
        if kind == "pad":
            x = g.pad(x, replace_dimension([(0, 0)] * type_of(x).rank, axis, (1, g.pick(0, 2))))
        elif kind == "convert" and type_of(x).quantization:
            x = g.quantize(g.pick(x, g.dequantize(x)), g.pick(type_of(x), g.tensor((), "qi8", 0.05)))
        elif kind == "slice":
            x = g.slice_axis(x, axis, (size - 1) % 2, (size + 1) // 2, g.pick(1, 2))
        else:
            x = apply_random_view(g, x) if kind == "view" else g.gather(x, g.ints(g.rng.integers(0, size, 4)), axis)
    return x


@register_generator("window_partition")
def build_window_partition(g, _):
    return partition_windows(g, add_image(g, g.pick(4, 8), g.pick("qi8", "qui8"), width=4))


@register_generator("rolled_windows")
def build_rolled_windows(g, _):
    x = add_image(g, width=4)
    for axis in (1, 2):
        x = g.concat([g.slice_axis(x, axis, 1, shape_of(x)[axis] - 1), g.slice_axis(x, axis, 0, 1)], axis)
    return partition_windows(g, x)


@register_generator("patch_merging")
def build_patch_merging(g, _):
    x = add_image(g, width=4)
    batch, height, width, channel_count = shape_of(x)
    size = (batch, height // 2, width // 2, channel_count)
    return g.concat([g.strided_slice(x, (0, i, j, 0), size, (1, 2, 2, 1)) for j in (0, 1) for i in (0, 1)], 3)


@register_generator("channel_shuffle")
def build_channel_shuffle(g, _):
    x = shuffle_channels(g, add_image(g, 12))
    return [g.slice_axis(x, 3, 0, 6), g.slice_axis(x, 3, 6, 6)]


@register_generator("pixel_shuffle")
def build_pixel_shuffle(g, _):
    x = apply_layer(g, add_image(g), 12)
    batch, height, width, _ = shape_of(x)
    split = g.reshape(g.transpose(x, (0, 3, 1, 2)), (batch * 3, 2, 2, height * width))
    rows = g.reshape(g.transpose(split, (0, 1, 3, 2)), (batch * 3, 2, height, width * 2))
    return g.reshape(g.transpose(rows, (0, 2, 1, 3)), (batch, 3, height * 2, width * 2))


@register_generator("wrapped_region")
def build_wrapped_region(g, _):
    order = g.pick([0, 3, 1, 2], g.rng.permutation(4).tolist())
    values = [g.transpose(add_image(g), order)]
    for _ in range(g.between(1, 4)):
        values.append(apply_random_op(g, values[-1]))
    side_results = [g.pick(*values[1:-1])] if len(values) > 2 and g.chance(0.3) else []
    return [g.transpose(values[-1], np.argsort(order).tolist()), *side_results]


@register_generator("flattened_region")
def build_flattened_region(g, _):
    x = add_image(g)
    batch, height, width, channel_count = shape_of(x)
    x = g.reshape(x, g.pick((batch, height * width, channel_count), (batch * height * width, channel_count)))
    for _ in range(g.between(1, 4)):
        x = apply_random_op(g, x, is_row_wise=True)
    return g.reshape(x, (batch, height, width, shape_of(x)[-1]))


@register_generator("group_norm")
def build_group_norm(g, _):
    x = g.transpose(add_image(g, 8, "f32"), (0, 3, 1, 2))
    groups = g.reshape(x, (shape_of(x)[0], 2, math.prod(shape_of(x)[1:]) // 2))
    normalized = g.reshape(apply_fused_normalization(g, groups), shape_of(x))
    return g.transpose(g.binary("mul", normalized, g.weights(TensorType((1, 8, 1, 1), "f32"))), (0, 2, 3, 1))


@register_generator("dropped_axes")
def build_dropped_axes(g, _):
    row_count = g.between(2, 5)
    x = g.input(g.tensor((1, row_count, g.pick(4, 6)), g.pick(*ELEMENTS)))
    mean = g.op("mean", [x, g.ints([0, 2])], type_of(x).with_shape([row_count]), keep_dims=False)
    return apply_arithmetic(g, "sub", x, g.reshape(apply_arithmetic(g, "add", mean, mean), (1, row_count, 1)))


@register_generator("concatenated_slices")
def build_concatenated_slices(g, _):
    x, axis = add_image(g, 8, height=6), g.pick(1, 3)
    result = g.tensor(shape_of(x), type_of(x).element, 0.05)
    parts = [g.quantize(g.slice_axis(x, axis, start, 2), result) for start in g.pick((0, 2, 4), (1, 3), (4, 0, 2))]
    return g.concat([*parts, g.concat([g.input(result), g.input(result)], axis)], axis)


@register_generator("partitioning_slices")
def build_partitioning_slices(g, _):
    x, axis = add_image(g, 8, height=8), g.pick(1, 3)
    bounds = g.pick([(4, 4), (0, 4)], [(0, 1), (3, 5), (1, 2)], [(0, 3), (4, 4)])
    return [g.slice_axis(x, axis, start, size) for start, size in bounds]


@register_generator("two_pads")
def build_two_pads(g, _):
    return g.pad(g.pad(add_image(g), g.rng.integers(0, 3, (4, 2)).tolist()), g.rng.integers(0, 3, (4, 2)).tolist())


@register_generator("sliced_layer")
def build_sliced_layer(g, _):
    x = apply_layer(g, add_image(g), 9)
    return [g.slice_axis(x, 3, start, size) for start, size in g.pick([(0, 4), (4, 5)], [(6, 2), (1, 3)], [(2, 5)])]


@register_generator("gathered_layer")
def build_gathered_layer(g, _):
    return g.gather(apply_layer(g, add_image(g), 7), g.ints(g.rng.permutation(7)[: g.between(4, 7)]), 3)


@register_generator("permuted_layer_input")
def build_permuted_layer_input(g, _):
    x, kind = add_image(g, 6), g.pick("shuffle", "gather", "flatten")
    if kind == "flatten":
        return apply_dense(g, g.reshape(g.transpose(x, (0, 3, 1, 2)), (shape_of(x)[0], -1)), 5)
    return apply_layer(
        g, shuffle_channels(g, x) if kind == "shuffle" else g.gather(x, g.ints(g.rng.permutation(6)), 3), 5
    )


@register_generator("concatenated_layers")
def build_concatenated_layers(g, _):
    x = add_image(g, 8)
    if g.chance(0.5):
        return g.concat([apply_convolution(g, g.slice_axis(x, 3, start, 4), 4, 2) for start in (0, 4)], 3)
    apply = g.pick(apply_dense, apply_convolution)
    return g.concat([apply(g, x, channel_count) for channel_count in (3, 5)], 3)


def apply_padded_convolution(g, edges):
    x = g.pad(add_image(g, height=g.between(6, 9), width=g.between(6, 9)), [(0, 0), edges, edges, (0, 0)])
    return apply_convolution(g, x, 4, 3, *g.pick((1, 1), (2, 1), (1, 2)), is_depthwise=g.chance(0.5))


@register_generator("padded_convolution")
def build_padded_convolution(g, _):
    return apply_padded_convolution(g, g.pick((1, 1), (0, 1), (1, 0), (2, 2)))


@register_generator("strided_depthwise")
def build_strided_depthwise(g, _):
    x, size = add_image(g, element="qi8", height=g.pick(6, 7, 8), width=g.pick(6, 8)), g.pick(3, 5)
    padded = g.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    return apply_convolution(g, padded, 4, size, 2, is_depthwise=True)


@register_generator("two_reductions")
def build_two_reductions(g, _):
    x, name = g.input(g.tensor(g.shape(4), "f32")), g.pick("mean", "sum", "reduce_max", "reduce_min")
    for _ in range(2):
        axis, keep_dims = g.between(0, type_of(x).rank - 1), g.chance(0.5)
        result = type_of(x).with_shape(replace_dimension(shape_of(x), axis, *[1] * keep_dims))
        x = g.op(name, [x, g.ints([axis])], result, keep_dims=keep_dims)
    return x


@register_generator("cropped_convolution")
def build_cropped_convolution(g, _):
    x, axis = apply_padded_convolution(g, (2, 2)), g.pick(1, 2)
    return g.slice_axis(x, axis, g.pick(0, 1), shape_of(x)[axis] - g.pick(1, 2))


@register_generator("padded_pool")
def build_padded_pool(g, _):
    x = g.unary(g.pick("relu", "relu6"), add_image(g, element="f32"))
    batch, height, width, channel_count = shape_of(x)
    operands = [x, g.ints([(0, 0), (1, 1), (1, 1), (0, 0)]), g.full((), g.pick(-np.inf, -3), type_of(x))]
    padded = g.op("padv2", operands, type_of(x).with_shape((batch, height + 2, width + 2, channel_count)))
    result = type_of(x).with_shape((batch, (height + 1) // 2, (width + 1) // 2, channel_count))
    options = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2, "padding": "VALID"}
    return g.op("max_pool_2d", [padded], result, **options, fused_activation_function="NONE")


@register_generator("gated_activation")
def build_gated_activation(g, _):
    x = add_image(g)
    x = apply_arithmetic(g, "add", x, g.weights(type_of(x)))
    gate_type = TensorType(shape_of(x), "i8", Quantization.of([1 / 256], [-128]))
    gate = g.op("logistic", [x], gate_type if type_of(x).quantization else type_of(x))
    return g.op("mul", g.pick([x, gate], [gate, x]), type_of(x), fused_activation_function="NONE")


@register_generator("decomposed_prelu")
def build_decomposed_prelu(g, _):
    x = apply_convolution(g, add_image(g, element="f32"), 4)
    negative = g.pick(g.binary("mul", x, -1.0, "RELU"), g.unary("relu", g.unary("neg", x)))
    slopes = g.weights(TensorType(g.pick((), (4,), (1, 1, 1, 4)), "f32"), -1, 1)
    return g.binary(g.pick("sub", "add"), g.unary("relu", x), g.binary("mul", negative, slopes))


@register_generator("requantization")
def build_requantization(g, _):
    x = add_image(g, element=g.pick("qi8", "qui8"))
    return g.transpose(g.quantize(g.dequantize(x), type_of(x)), (0, 2, 1, 3))


def add_bounded_indices(g, shape, count):
    return g.binary("floor_mod", g.input(TensorType(shape, "i32"), -20, 20), count)


def wrap_negative_indices(g, indices, count, shape):
    is_negative = g.binary("less", indices, g.full(shape, 0, type_of(indices)))
    return g.select(is_negative, g.binary("add", indices, count), indices)


@register_generator("corrected_indices")
def build_corrected_indices(g, _):
    x = add_bounded_indices(g, (2, 5, 1), 9)
    if g.chance(0.5):
        return wrap_negative_indices(g, g.pick(x, g.binary("div", x, 2)), 9, g.pick((), (2, 5, 3)))
    is_inexact = g.binary("not_equal", g.binary("floor_mod", x, 4), 0)
    needs_floor = g.binary("logical_and", g.binary("not_equal", g.unary("sign", x), 1), is_inexact)
    quotient = g.binary("div", x, 4)
    return g.select(needs_floor, g.binary("sub", quotient, 1), quotient)


@register_generator("take_along_axis")
def build_take_along_axis(g, _):
    shape = (g.pick(1, 1, 2), 4, g.between(1, 5))
    table = g.input(g.tensor((shape[0], 6, shape[2], *g.pick((), (3,))), g.pick(*ELEMENTS)))
    rows = wrap_negative_indices(g, add_bounded_indices(g, (1, 4, 1), 6), 6, shape)
    batches, _, columns = (g.ints(item[..., None]) for item in np.indices(shape))
    coordinates = g.concat([batches, g.reshape(rows, (*shape, 1)), columns], 3)
    return g.op("gather_nd", [table, coordinates], type_of(table).with_shape((*shape, *shape_of(table)[3:])))
