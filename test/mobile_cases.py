"""Generators for the rules of the classic GPU delegate and of Qualcomm's NPU."""

import numpy as np

from op_cases import RULE_GENERATORS, build_symmetric_weights, register_generator, sample_broadcastable_shape
from tac.ir.builder import COMPARISONS, replace_dimension
from tac.ir.types import TensorType, shape_of, type_of

RULE_GENERATORS.update(
    add_without_broadcast_of_first=["broadcast_add"],
    compute_constant_condition=["constant_condition"],
    compute_constant_matrices=["constant_matrices"],
    dequantize_at_rank_4=["weight_only_matrix"],
    dequantize_weights=[],
    elementwise_in_one_batch=["batch_constant"],
    flatten_bias=["broadcast_bias"],
    floor_division_by_truncation=["integer_floor_division"],
    hide_scalar_reshape=["scalar_reshape"],
    isolate_from_classic_partition=["constant_condition", "constant_matrices", "sum", "split"],
    keep_fully_connected_rank=["flattening_fully_connected"],
    reshape_before_comparison=["reshaped_comparison"],
    reshape_before_conjunction=["reshaped_conjunction"],
    route_comparison_through_float=["shared_comparison"],
    squeeze_constant_matrix=["single_constant_matrix"],
    tile_outer_product=["outer_product"],
)


def create_f32(shape):
    return TensorType(tuple(shape), "f32")


@register_generator("broadcast_add", "outer_product")
def build_broadcast_pair(g, name):
    shape = tuple(g.between(2, 5) for _ in range(g.between(2, 4)))
    left = g.input(create_f32(replace_dimension(shape, -1, 1)))
    if name == "outer_product":
        operands = [left, g.operand(create_f32(replace_dimension(shape, 0, 1)))]
    else:
        operands = [left, g.operand(create_f32(g.pick(shape, replace_dimension(shape, 0, 1))), constant=0.5)]
    return g.binary("mul" if name == "outer_product" else "add", *operands[:: g.pick(1, -1)])


@register_generator("batch_constant")
def build_batch_constant(g, name):
    tensor = g.tensor([g.between(2, 4) for _ in range(g.between(0, 4))], g.pick("f32", "f32", "qi8"))
    constant = g.weights(
        tensor.with_shape(size if axis == 0 else g.pick(1, size) for axis, size in enumerate(tensor.shape))
    )
    return g.binary(g.pick("add", "sub", "mul", "maximum"), *[g.input(tensor), constant][:: g.pick(1, -1)])


@register_generator("constant_condition")
def build_constant_condition(g, name):
    tensor = create_f32(g.shape(4))
    mask = g.values(TensorType(sample_broadcastable_shape(g, (1, *tensor.shape[1:])), "i1"))
    condition = g.constant(np.broadcast_to(mask, tensor.shape) if g.chance(0.5) else mask)
    branches = [g.input(tensor), g.operand(tensor.with_shape(g.pick((), tensor.shape)), constant=0.7)]
    return g.select(condition, *branches[:: g.pick(1, -1)])


@register_generator("constant_matrices", "single_constant_matrix")
def build_constant_matrices(g, name):
    batch, (rows, depth, columns) = g.pick((3,), (1, 2), (2, 3)), g.shape(3)
    left, right = create_f32((*batch, rows, depth)), create_f32((*batch, depth, columns))
    if name == "single_constant_matrix":
        return g.matmul(g.input(left), g.weights(create_f32((1,) * g.between(1, 2) + (depth, columns)), -2, 2))
    if g.chance(0.5):
        return g.matmul(g.weights(left, -2, 2), g.input(right))
    return g.matmul(g.input(left), g.weights(right, -2, 2))


@register_generator("broadcast_bias", "flattening_fully_connected", "weight_only_matrix")
def build_linear_layer(g, name):
    x = g.input(create_f32(g.shape(g.between(3, 4))))
    shape = (g.between(2, 5), shape_of(x)[-1])
    if name == "weight_only_matrix":
        weights = g.dequantize(build_symmetric_weights(g, shape, "qi8", 0))
    else:
        weights = g.weights(create_f32(shape), -2, 2)
    bias = g.weights(create_f32((1,) * 3 * (name == "broadcast_bias") + shape[:1]), -2, 2)
    if name != "flattening_fully_connected":
        return g.linear(x, weights, bias)
    result = create_f32((type_of(x).elements // shape[1], shape[0]))
    options = {"fused_activation_function": "NONE", "keep_num_dims": False, "weights_format": "DEFAULT"}
    return g.op("fully_connected", [x, weights, bias], result, **options)


@register_generator("scalar_reshape")
def build_scalar_reshape(g, name):
    source, target = ((), (1,) * g.between(1, 4))[:: g.pick(1, -1)]
    return g.reshape(g.input(g.tensor(source, g.pick("f32", "qi8"))), target)


@register_generator("integer_floor_division")
def build_integer_floor_division(g, name):
    tensor = TensorType(g.shape(g.between(1, 3)), "i32")
    divisor = g.weights(tensor.with_shape(sample_broadcastable_shape(g, tensor.shape)), 1, 7)
    return g.binary(g.pick("floor_div", "floor_mod"), g.input(tensor), divisor)


@register_generator("reshaped_comparison", "shared_comparison")
def build_comparison_users(g, name):
    x = g.input(create_f32(g.shape(g.between(1, 3))))
    condition = g.binary(g.pick(*COMPARISONS), x, g.weights(create_f32(())))
    if name == "reshaped_comparison":
        return g.reshape(condition, (1, *shape_of(x)[::-1]))
    return [g.select(condition, g.input(type_of(x)), x) for _ in range(2)]


@register_generator("reshaped_conjunction")
def build_reshaped_conjunction(g, name):
    tensor = TensorType(g.shape(g.between(1, 3)), "i1")
    other = g.operand(tensor.with_shape(sample_broadcastable_shape(g, tensor.shape)))
    axis = g.between(0, tensor.rank)
    shape = (*tensor.shape[:axis], 1, *(size for size in tensor.shape[axis:] if size != 1), 1)
    return g.reshape(g.binary("logical_and", g.input(tensor), other), shape)
