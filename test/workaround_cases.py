"""Generators for the GPU's value-dependent defects, and for the rules that avoid them."""

import numpy as np

from helpers import f32
from op_cases import RULE_GENERATORS, register_generator
from tac.ir.types import TensorType, shape_of
from tac.rewrites.convolution import UNIT_CONVOLUTION

RULE_GENERATORS["square_constant_base"] = ["constant_base_pow"]
RULE_GENERATORS["power_of_magnitude"] = ["signed_pow"]
RULE_GENERATORS["max_pool_to_maximum"] = ["max_pool_2d", "masked_max_pool"]
RULE_GENERATORS["clamp_update_starts"] = ["negative_start_update"]
RULE_GENERATORS["multiply_by_reciprocal"] = RULE_GENERATORS["reset_padding_channels"] = ["non_finite_padding"]


def build_window_op(g, name, value):
    """An op with a 3x3 window and no padding."""
    batch, height, width, channels = shape_of(value)
    result, options = f32(batch, height - 2, width - 2, channels), {"fused_activation_function": "NONE"}
    if name.endswith("pool_2d"):
        options |= {"filter_height": 3, "filter_width": 3, "stride_h": 1, "stride_w": 1, "padding": "VALID"}
        return g.op(name, [value], result, **options)
    weights = g.weights(f32(channels, 3, 3, channels)), g.weights(f32(channels))
    return g.op(name, [value, *weights], result, **UNIT_CONVOLUTION | options | {"padding": "VALID"})


@register_generator("constant_base_pow")
def build_constant_base_pow(g, _):
    tensor = f32(*g.shape(g.between(1, 4)))
    return g.op("pow", [g.full(g.pick((), (1,)), g.pick(0.5, 1.5, 2, 3), tensor), g.input(tensor)], tensor)


@register_generator("non_finite_padding")
def build_non_finite_padding(g, _):
    tensor = f32(*g.shape(g.between(1, 3)), g.pick(3, 5, 6))
    value = g.input(tensor, values=g.rng.uniform(0.5, 2, tensor.shape).astype(np.float32))
    divisors = g.constant(g.rng.uniform(0.5, 2, tensor.shape[-1:]).astype(np.float32))
    value = g.binary("div", value, divisors, g.pick("NONE", "RELU6")) if g.chance(0.6) else g.unary("log", value)
    value = g.unary("neg", value) if g.chance(0.5) else value
    weights = g.constant(g.rng.uniform(-1, 1, (4, tensor.shape[-1])).astype(np.float32))
    return g.linear(value, weights, g.none()) if g.chance(0.5) else g.reduce("sum", value, [tensor.rank - 1])


@register_generator("signed_pow")
def build_signed_pow(g, _):
    tensor = f32(*g.shape(g.between(1, 4)))
    exponents = np.asarray(g.rng.integers(1, 6, g.pick((), tensor.shape[-1:], tensor.shape)), np.float32)
    exponent = g.input(tensor, values=exponents) if exponents.shape == tensor.shape else g.constant(exponents)
    return g.op("pow", [g.input(tensor), exponent], tensor)


@register_generator("masked_max_pool")
def build_masked_max_pool(g, _):
    tensor = f32(1, g.between(3, 6), g.between(3, 6), g.pick(1, 4))
    is_kept = g.input(tensor.with_dtype("i1"), values=g.rng.random(tensor.shape) < 0.05)
    return build_window_op(g, "max_pool_2d", g.select(is_kept, g.input(tensor), g.full((), -30000, tensor)))


@register_generator("negative_start_update")
def build_negative_start_update(g, _):
    starts = g.input(TensorType((4,), "i32"), values=g.rng.integers(-2, 4, 4, np.int32))
    return g.op("dynamic_update_slice", [g.input(f32(1, 2, 5, 4)), g.input(f32(1, 2, 2, 4)), starts], f32(1, 2, 5, 4))


@register_generator("padded_window")
def build_padded_window(g, _):
    value, fill_value = g.input(f32(1, 4, 5, 4)), g.pick(0, 0, 1, -np.inf)
    name = "max_pool_2d" if np.isinf(fill_value) else g.pick("average_pool_2d", "conv_2d", "max_pool_2d")
    value = g.unary("relu", value) if g.chance(0.4) else value
    amounts = g.ints([(0, 0), (1, 1), (1, 1), (0, 0)])
    operands = [value, amounts, g.full((), fill_value, f32())] if fill_value else [value, amounts]
    return build_window_op(g, name, g.op("padv2" if fill_value else "pad", operands, f32(1, 6, 7, 4)))


@register_generator("gated_split")
def build_gated_split(g, _):
    """A gated linear unit, on the halves or on two of the thirds of a tensor."""
    count, part = g.pick(2, 2, 3), f32(*g.pick((1,), (1, 3), (1, 2, 3)), 8)
    whole = g.unary("tanh", g.input(f32(*part.shape[:-1], 8 * count)))
    gate, *_, value = g.ops("split", [g.ints(part.rank - 1), whole], [part] * count, num_splits=count)
    gate, value = (gate, value) if g.chance(0.75) else (value, gate)
    gate = g.binary("mul", gate, g.unary("logistic", gate)) if g.chance(0.5) else g.unary("gelu", gate)
    return g.binary(g.pick("mul", "sub"), gate, value)


RULE_GENERATORS["copy_reduced_sum"] = ["reduced_sum"]


@register_generator("reduced_sum")
def build_reduced_sum(g, _):
    tensor = f32(*g.shape(g.between(2, 4)))
    total = g.binary("add", g.input(tensor), g.input(tensor))
    return g.reduce(g.pick("reduce_max", "reduce_min", "sum"), total, [tensor.rank - 1])
