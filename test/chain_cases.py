"""Seeded generators of the short chains of ops that some rules match."""

import numpy as np

from graphs import Graph
from op_cases import (
    NUMBERS,
    REAL,
    RULE_GENERATORS,
    build_symmetric_weights,
    register_generator,
    sample_axis,
    sample_broadcastable_shape,
    sample_tensor_type,
)
from random_graphs import build_loop, build_random_graph
from tac.bindings import ir
from tac.ir.builder import replace_dimension
from tac.ir.types import TensorType, shape_of, to_mlir, type_of
from tac.rewrites.library import SPLITTING

CHAINS = {}
RULE_GENERATORS |= {
    "absorb_broadcast": ["tiled_operand"],
    "clamp_infinite_mask": ["masked_scores"],
    "clamp_sum_of_masks": ["masked_scores"],
    "close_float_island": ["qdq_region"],
    "compute_in_float": ["add", "conv_2d", "fully_connected", "tanh"],
    "dequantize_later": ["qdq_region"],
    "drop_exact_round_trip": ["round_trip"],
    "fix_computed_shape": ["shape"],
    "floor_masked_scores": ["masked_scores"],
    "fold_constants": ["constant_expression", "broadcast_to"],
    "fold_empty_result": ["empty_slice"],
    "fold_indices": ["constant_expression"],
    "infer_shape": ["dynamic_result_shape"],
    "inline_composite": ["composite"],
    "inline_constant_branch": ["branch"],
    "keep_zeros_of_mask": ["masked_scores"],
    "lower_version": ["high_version"],
    "mean_then_requantize": ["spatial_mean"],
    "mean_to_pool": ["spatial_mean"],
    "merge_casts": ["int64_arithmetic", "cast_chain"],
    "copy_repeated_operand": ["repeated_operand", "pack"],
    "copy_shared_operand": ["shared_operand"],
    "merge_reshapes": ["layouts"],
    "merge_transposes": ["layouts", "transpose"],
    "narrow_axes": ["int64_axes"],
    "narrow_before_cast": ["int64_arithmetic"],
    "narrow_int64": ["int64_arithmetic", "gather", "arg_max"],
    "quantize_earlier": ["qdq_region"],
    "scale_weights_separately": ["dequantized_weights"],
    "slice_at_computed_start": ["dynamic_start_slice"],
    "slice_of_concat": ["slice_of_concatenation"],
    "squared_difference_to_mul": ["squared_difference"],
    "sub_to_add": ["sub"],
    "unroll_while": ["counted_loop"],
    "add_zero_bias": [],
    "densify_weights": ["sparse_weights"],
    "not_equal_to_equal": ["not_equal"],
    "reduce_range_before_cast": ["cast", "cast_chain"],
    "square_to_mul": ["square"],
    **{rule.name: [] for rule in SPLITTING},
}


def register_chain(generator):
    """Register `build_NAME` as the generator NAME."""
    name = generator.__name__.removeprefix("build_")
    CHAINS[name] = register_generator(name)(generator)
    return generator


def build_consumer(g, value):
    """Add a user of `value`, since a model output cannot be replaced by a constant or an existing tensor."""
    return g.concat([value, g.input(type_of(value))], 0) if type_of(value).rank else g.reshape(value, [1])


@register_chain
def build_mixed(g, _):
    return build_random_graph(g, g.between(2, 9))


@register_chain
def build_stateful(g, _):
    return build_random_graph(g, g.between(8, 25), stateful=True)


@register_chain
def build_layouts(g, _):
    x = g.input(sample_tensor_type(g, NUMBERS, 2, 4))
    for _ in range(3):
        order = g.rng.permutation(type_of(x).rank).tolist()
        result = type_of(x).with_shape(shape_of(x)[axis] for axis in order)
        x = g.op(*g.pick(("transpose", [x, g.ints(order)]), ("reshape", [x, g.ints(result.shape)])), result)
    return x


@register_chain
def build_int64_arithmetic(g, _):
    tensor = sample_tensor_type(g, ("i32", "i32", "i1", "ui8"), 1, 4)
    x = g.op("cast", [g.input(tensor)], tensor.with_dtype("i64"))
    for _ in range(g.between(0, 3)):
        x = g.binary(g.pick("add", "mul", "sub", "maximum"), x, g.weights(type_of(x)))
    return g.op("cast", [x], tensor.with_dtype(g.pick("i32", "i32", "f32")))


@register_chain
def build_cast_chain(g, _):
    tensor = sample_tensor_type(g, ("f32", "f32", "i32", "i8", "i1"), 1, 4)
    x = g.input(tensor, *((-4e9, 4e9) if tensor.dtype == "f32" and g.chance(0.5) else ()))
    if tensor.dtype == "f32" and g.chance(0.5):
        x = g.binary("minimum", g.binary("maximum", x, -100), 300)
    for dtype in g.pick("i64", "i64", "i32", "i16"), g.pick("i32", "i32", "ui8", "i8"):
        x = g.op("cast", [x], tensor.with_dtype(dtype))
    return x


@register_chain
def build_repeated_operand(g, _):
    x = g.input(sample_tensor_type(g, NUMBERS, 1, 4))
    return g.binary(g.pick("equal", "not_equal", "less_equal", "maximum", "sub"), x, x)


@register_chain
def build_shared_operand(g, _):
    x = g.unary("abs", g.input(sample_tensor_type(g, ("f32",), 1, 4)))
    return [x, g.binary(g.pick("add", "mul"), x, 1.5)]


def build_sparse_matrix(g, array):
    """A constant that stores the nonzero elements of the f32 matrix `array` in CSR form."""
    rows, columns = np.nonzero(array)
    segments = np.searchsorted(rows, np.arange(len(array) + 1))
    dimensions = (
        f"<format = DENSE, dense_size = {len(array)}, segments = [], indices = []>, "
        f"<format = SPARSE_CSR, dense_size = 0, segments = {segments.tolist()}, "
        f"indices = {columns.tolist()}>"
    )
    sparsity = f"#tfl.sparsity_parameter<traversal_order = [0, 1], block_map = [], dim_metadata = {dimensions}>"
    tensor = TensorType(array.shape, "f32")
    return g.op(
        "pseudo_sparse_const",
        [],
        tensor,
        compressed_data=ir.DenseElementsAttr.get(array[rows, columns], context=g.context),
        s_param=ir.Attribute.parse(sparsity, g.context),
        value=ir.Attribute.parse(f"dense<0.0> : {to_mlir(tensor, g.context)}", g.context),
    )


@register_chain
def build_sparse_weights(g, _):
    array = np.float32(g.rng.uniform(-1, 1, (4, 8)) * (g.rng.random((4, 8)) < 0.4))
    weights = build_sparse_matrix(g, array)
    x = g.input(TensorType((2, 8), "f32"), -2, 2)  # The sparse kernel skips inf * 0.
    return g.linear(x, g.unary("densify", weights) if g.chance(0.5) else weights, g.none())


@register_chain
def build_int64_axes(g, _):
    x = g.input(sample_tensor_type(g, ("f32",), 1, 4))
    axis = sample_axis(g, type_of(x).rank)
    return g.op(
        "arg_max", [x, g.constant(np.array(axis, np.int64))], TensorType(replace_dimension(shape_of(x), axis), "i32")
    )


@register_chain
def build_tiled_operand(g, _):
    tensor = sample_tensor_type(g, REAL, 1, 4)
    return g.binary(
        "add",
        g.input(tensor),
        g.broadcast(g.input(tensor.with_shape(sample_broadcastable_shape(g, tensor.shape))), tensor.shape),
    )


@register_chain
def build_slice_of_concatenation(g, _):
    tensor = sample_tensor_type(g, NUMBERS, 1, 4)
    axis = sample_axis(g, tensor.rank)
    start = g.between(0, 2 * tensor.shape[axis])
    return g.slice_axis(
        g.concat([g.input(tensor) for _ in range(3)], axis), axis, start, g.between(1, tensor.shape[axis])
    )


@register_chain
def build_dynamic_start_slice(g, _):
    tensor = sample_tensor_type(g, ("f32", "i32"), 1, 4)
    sizes = [g.between(1, size) for size in tensor.shape]
    start = np.array(
        [g.between(0, dimension - size) for dimension, size in zip(tensor.shape, sizes, strict=True)], np.int32
    )
    return g.op(
        "slice",
        [g.input(tensor), g.input(TensorType(start.shape, "i32"), values=start), g.ints(sizes)],
        tensor.with_shape(sizes),
    )


@register_chain
def build_constant_expression(g, _):
    tensor = sample_tensor_type(g, ("f32", "i32"), 1, 4)
    return build_consumer(g, g.unary("abs", g.binary("mul", g.weights(tensor), g.weights(tensor))))


@register_chain
def build_empty_slice(g, _):
    x = g.input(sample_tensor_type(g, REAL, 1, 4))
    return g.concat([x, g.slice_axis(x, 0, 0, 0)], 0)


@register_chain
def build_dynamic_result_shape(g, _):
    x = g.input(sample_tensor_type(g, ("f32",), 1, 4))
    return g.op("abs", [g.op("tanh", [x], type_of(x).with_shape([-1] * type_of(x).rank))], type_of(x))


@register_chain
def build_high_version(g, _):
    return g.unary("tanh", g.input(sample_tensor_type(g, ("f32",))), **{"tfl.op_version": 3})


@register_chain
def build_dequantized_weights(g, _):
    return build_consumer(
        g, g.dequantize(build_symmetric_weights(g, (g.between(2, 5), g.between(2, 9)), "qi8", g.pick(0, 1), 1))
    )


@register_chain
def build_masked_scores(g, _):
    tensor = sample_tensor_type(g, ("f32",), 2, 4)
    scores, is_unmasked = g.input(tensor), g.input(tensor.with_dtype("i1"))
    form, mask_value = g.pick("add", "mul", "select"), g.pick(-1e5, -1e9, float(np.finfo(np.float32).min), -np.inf)
    for _ in range(g.pick(1, 1, 2)):  # With a second mask, some scores get the mask value twice.
        if form == "select":
            scores = g.select(is_unmasked, scores, g.full((), max(mask_value, -1e38), tensor))
        elif form == "add":
            scores = g.binary(
                "add", scores, g.select(is_unmasked, g.full((), 0, tensor), g.full((), mask_value, tensor))
            )
        else:
            scores = g.binary("add", scores, g.binary("mul", g.cast(is_unmasked, "f32"), max(mask_value, -1e38)))
        is_unmasked = g.unary("logical_not", is_unmasked) if g.chance(0.3) else g.reverse(is_unmasked, 0)
    return g.unary("softmax", scores, beta=1.0)


@register_chain
def build_qdq_region(g, _):
    tensor = sample_tensor_type(g, ("qi8",), 1, 4)
    x, kind = (
        g.dequantize(g.input(tensor)),
        g.pick(
            *"abs add div elu exp hard_swish maximum mean minimum mul neg relu relu6 reverse square sub sum".split()
        ),
    )
    if kind in ("add", "div", "maximum", "minimum", "mul", "sub"):
        constant = g.pick(1e-3, 1e3, -1e4, -1e9) if g.edge_values else 1.5
        is_constant = kind == "div" or g.chance(0.5)
        x = g.binary(kind, x, constant if is_constant else g.dequantize(g.input(g.tensor(tensor.shape, "qi8", 0.02))))
    elif kind in ("mean", "sum"):
        x = g.reduce(kind, x, [sample_axis(g, tensor.rank)])
    else:
        x = g.reverse(x, 0) if kind == "reverse" else g.unary(kind, x)
    return g.quantize(x, g.tensor(shape_of(x), "qi8", 0.05))


@register_chain
def build_round_trip(g, _):
    tensor = sample_tensor_type(g, ("qi8", "qui8"), 1, 4)
    return build_consumer(g, g.dequantize(g.quantize(g.reverse(g.dequantize(g.input(tensor)), 0), tensor)))


@register_chain
def build_spatial_mean(g, _):
    tensor = sample_tensor_type(g, REAL, 4, 4)
    result = (
        g.tensor((tensor.shape[0], tensor.shape[3]), tensor.element, 0.04)
        if g.chance(0.5)
        else tensor.with_shape(tensor.shape[::3])
    )
    return g.op("mean", [g.input(tensor), g.ints(g.pick([1, 2], [-2, 1]))], result, keep_dims=False)


@register_chain
def build_counted_loop(g, _):
    return build_loop(g, g.input(sample_tensor_type(g, ("f32",), 1, 4)), [])


def _define_unary_function(g, symbol, tensor, kind):
    inner = Graph(0, module=g.module, symbol=symbol)
    inner.close(inner.unary(kind, inner.input(tensor)))
    return ir.FlatSymbolRefAttr.get(symbol, g.context)


@register_chain
def build_branch(g, _):
    x = g.input(tensor := sample_tensor_type(g, ("f32",), 1, 4))
    branches = {
        f"{side}_subgraph": _define_unary_function(g, side, tensor, kind)
        for side, kind in (("then", "tanh"), ("else", "abs"))
    }
    return g.opaque("if", [g.operand(TensorType((), "i1"), constant=0.7), x], [x.type], **branches)


@register_chain
def build_composite(g, _):
    x = g.input(tensor := sample_tensor_type(g, ("f32",), 1, 4))
    return g.opaque(
        "stablehlo_composite",
        [x],
        [x.type],
        name="test.squash",
        decomposition=_define_unary_function(g, "squash", tensor, "tanh"),
    )
