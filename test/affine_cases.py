"""Graphs for the rules that remove identities and fold scales and offsets into layers."""

import numpy as np

from chain_cases import build_consumer
from op_cases import RULE_GENERATORS, register_generator, sample_tensor_type
from tac.ir.types import Quantization, TensorType, shape_of, type_of
from tac.rewrites.convolution import UNIT_CONVOLUTION

RULE_GENERATORS |= {
    "remove_neutral_operand": ["neutral_operand"],
    "remove_copy": ["plain_copy"],
    "remove_constant_select": ["constant_select"],
    "fuse_activation": ["separate_activation"],
    "fold_into_previous_layer": ["scaled_layer_result"],
    "fold_into_next_layer": ["scaled_layer_input"],
    "separate_from_layer": ["harmful_layer_constant"],
    "share_affine_result": ["post_normalization_residual"],
}


def add_channel_constant(g, value, low=0.5, high=2.0):
    return g.weights(TensorType(g.pick((), shape_of(value)[-1:]), "f32"), low, high)


def add_arithmetic(g, value):
    op_name, constant = g.pick("add", "sub", "mul", "div"), add_channel_constant(g, value)
    return (
        g.binary(op_name, constant, value) if op_name != "div" and g.chance(0.3) else g.binary(op_name, value, constant)
    )


def add_layer(g, value, activation="NONE"):
    *outer, channel_count = shape_of(value)
    op_name = g.pick("conv_2d", "depthwise_conv_2d", "fully_connected") if len(outer) == 3 else "fully_connected"
    size, output_count = g.pick(1, 3), channel_count if op_name == "depthwise_conv_2d" else g.pick(2, 5)
    options = {**UNIT_CONVOLUTION, "padding": "SAME"}
    shape, options = {
        "conv_2d": ((output_count, size, size, channel_count), options),
        "depthwise_conv_2d": ((1, size, size, channel_count), {**options, "depth_multiplier": 1}),
        "fully_connected": ((output_count, channel_count), {"keep_num_dims": True, "weights_format": "DEFAULT"}),
    }[op_name]
    has_bias = op_name != "fully_connected" or g.chance(0.5)
    bias = g.weights(TensorType((output_count,), "f32"), -1, 1) if has_bias else g.none()
    operands = [value, g.weights(TensorType(shape, "f32"), -1, 1), bias]
    return g.op(
        op_name, operands, TensorType((*outer, output_count), "f32"), fused_activation_function=activation, **options
    )


def add_finite_input(g):
    """A sum of products over infinities is NaN in one order and infinite in another."""
    tensor = sample_tensor_type(g, ("f32",), 2, 4)
    return g.input(tensor, values=g.rng.uniform(-2, 2, tensor.shape).astype(np.float32))


@register_generator("neutral_operand")
def build_neutral_operand(g, _):
    tensor = sample_tensor_type(g, ("f32", "f32", "qi8", "i1"), 1, 4)
    neutral = {"logical_and": 1, "logical_or": 0} if tensor.dtype == "i1" else {"add": 0, "sub": 0, "mul": 1}
    op_name, value = g.pick(*neutral), g.input(tensor)
    like = tensor._replace(quantization=Quantization.of([1 / 64], [0])) if tensor.quantization else tensor
    constant = g.full(g.pick((), tensor.shape, (1, *tensor.shape[1:])), neutral[op_name], like)
    result = g.tensor(tensor.shape, "qi8", 0.05) if tensor.quantization and g.chance(0.5) else tensor
    options = {} if tensor.dtype == "i1" else {"fused_activation_function": g.pick("NONE", "NONE", "RELU6")}
    value = g.op(op_name, [value, constant], result, **options)
    # x + 0 keeps the sign of a zero, which `abs` hides.
    return g.unary("abs", value) if tensor.element == "f32" and op_name == "add" else build_consumer(g, value)


@register_generator("plain_copy")
def build_plain_copy(g, _):
    tensor = sample_tensor_type(g, ("f32", "qi8", "i32"), 1, 4)
    value, op_name = g.input(tensor), g.pick("pad", "slice", "tile")
    operands = {
        "pad": [[(0, 0)] * tensor.rank],
        "slice": [[0] * tensor.rank, tensor.shape],
        "tile": [[1] * tensor.rank],
    }
    return build_consumer(g, g.op(op_name, [value, *map(g.ints, operands[op_name])], tensor))


@register_generator("constant_select")
def build_constant_select(g, _):
    tensor = sample_tensor_type(g, ("f32", "i32"), 1, 4)
    condition = g.constant(np.full(tensor.shape, g.chance(0.5)))
    return build_consumer(g, g.select(condition, g.input(tensor), g.input(tensor.with_shape(tensor.shape[-1:]))))


@register_generator("separate_activation")
def build_separate_activation(g, _):
    value = add_finite_input(g)
    value = (
        add_layer(g, value)
        if g.chance(0.6)
        else g.binary(g.pick("add", "sub", "mul"), value, add_channel_constant(g, value))
    )
    return g.unary(g.pick("relu", "relu6", "relu_n1_to_1"), value)


@register_generator("scaled_layer_result")
def build_scaled_layer_result(g, _):
    value = add_layer(g, add_finite_input(g))
    return add_arithmetic(g, g.reshape(value, (-1, shape_of(value)[-1])) if g.chance(0.3) else value)


@register_generator("scaled_layer_input")
def build_scaled_layer_input(g, _):
    value = add_finite_input(g)
    for _ in range(g.pick(1, 2)):
        value = add_arithmetic(g, value)
    return [add_layer(g, value, g.pick("NONE", "RELU")) for _ in range(g.pick(1, 2))]


@register_generator("harmful_layer_constant")
def build_harmful_layer_constant(g, _):
    value = add_finite_input(g)
    if g.chance(0.5):
        return g.binary("mul", add_layer(g, value), 100, g.pick("RELU6", "RELU_N1_TO_1"))
    return add_layer(g, g.binary("add", value, 20) if g.chance(0.5) else g.binary("mul", value, 1e-5))


@register_generator("post_normalization_residual")
def build_post_normalization_residual(g, _):
    value = add_finite_input(g)
    axes = [type_of(value).rank - 1]
    difference = g.binary("sub", value, g.reduce("mean", value, axes))
    variance = g.reduce("mean", g.binary("mul", difference, difference), axes)
    normalized = g.binary("mul", difference, g.unary("rsqrt", g.binary("add", variance, 1e-3)))
    layers = [add_layer(g, normalized) for _ in range(g.pick(1, 3))]
    residual = g.binary("mul", normalized, add_channel_constant(g, value))
    return [*layers, g.binary("add", residual, add_channel_constant(g, value, -1, 1))]
