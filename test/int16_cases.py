"""Generators of the ops of 16x8 models."""

import numpy as np

from op_cases import RULE_GENERATORS, register_generator
from tac.ir.types import Quantization, TensorType, shape_of, type_of
from tac.rewrites.convolution import UNIT_CONVOLUTION

RULE_GENERATORS |= {"compute_int16_in_float": ["int16_op"], "drop_int16_round_trip": ["int16_round_trip"]}
NO_ACTIVATION = {"fused_activation_function": "NONE"}


def create_int16_type(shape, magnitude):
    return TensorType(tuple(shape), "i16", Quantization.of([float(np.float32(magnitude / 32768))], [0]))


def add_weights_and_bias(g, value, shape):
    scales = np.float32(g.rng.uniform(0.5, 1, shape[0]) / 127 / np.sqrt(np.prod(shape[1:])))
    bias_scales = scales * np.float32(type_of(value).quantization.scales[0])
    weights, bias = g.rng.integers(-127, 128, shape, np.int8), g.rng.integers(-(10**6), 10**6, shape[0], np.int64)
    return [
        g.constant(array, Quantization.of(factors.tolist(), [0] * shape[0], 0))
        for array, factors in ((weights, scales), (bias, bias_scales))
    ]


def add_conv(g, value, magnitude):
    result = create_int16_type((*shape_of(value)[:3], 4), magnitude)
    operands = [value, *add_weights_and_bias(g, value, (4, 3, 3, shape_of(value)[3]))]
    options = UNIT_CONVOLUTION | {"padding": "SAME", "fused_activation_function": g.pick("NONE", "RELU")}
    return g.op("conv_2d", operands, result, **options)


@register_generator("int16_op")
def build_int16_op(g, _):
    """Results saturate, and with edge values the scales are far apart."""
    magnitude = g.pick(2**-6, 2, 3000) if g.edge_values else 2
    tensor, result = (create_int16_type((1, 3, 4, 4), magnitude * factor) for factor in (1, g.pick(0.6, 1.7)))
    name = g.pick("conv_2d", "add", "sub", "relu", "mean", "quantize", "requantize", "dequantize", "pad")
    if name == "quantize":
        return g.quantize(g.input(tensor.with_dtype("f32"), -magnitude, magnitude), result)
    value = g.input(tensor, *(() if g.edge_values else (-2, 2)))
    return {
        "conv_2d": lambda: add_conv(g, value, magnitude),
        "relu": lambda: g.op(name, [value], result),
        "mean": lambda: g.reduce(name, value, [1, 2], result),
        "requantize": lambda: g.quantize(value, result),
        "dequantize": lambda: g.dequantize(value),
        "pad": lambda: g.pad(value, [(0, 0), (1, 0), (0, 2), (0, 0)]),
    }.get(name, lambda: g.op(name, [value, g.operand(tensor)], result, **NO_ACTIVATION))()


@register_generator("int16_round_trip")
def build_round_trip(g, _):
    tensor = create_int16_type((2, 6), 1)
    value, high = g.input(tensor.with_dtype("f32"), -3000, 3000), g.pick(32767, 32767, 40_000)
    saturated = g.binary("maximum", g.binary("minimum", value, high / 16), -2048)
    steps = g.cast(g.unary("round", g.binary("mul", saturated, 16)), "i32")
    stored = g.op("tfl_opaque.cast", [g.binary("minimum", g.binary("maximum", steps, -32768), 32767)], tensor)
    stored = g.pick(lambda: stored, lambda: g.transpose(stored, (1, 0)), lambda: g.concat([stored, stored], 0))()
    return g.op("tfl_opaque.cast", [stored], type_of(stored).with_dtype("f32"))
