"""Generators of the StableHLO ops that .tflite files hold, and of other window reductions."""

import numpy as np

from graphs import Graph
from op_cases import RULE_GENERATORS, register_generator
from tac.bindings import ir
from tac.ir.functions import get_defined_functions
from tac.ir.ops import to_attribute
from tac.ir.types import TensorType, shape_of, to_mlir, type_of
from tac.rewrites.reduce_window import get_identity

RULE_GENERATORS |= {
    "stablehlo_binary_to_tfl": ["stablehlo_binary"],
    "stablehlo_bitwise_to_arithmetic": ["stablehlo_bitwise"],
    "stablehlo_pad_to_tfl": ["stablehlo_pad", "stablehlo_pad", "dilate"],
    "stablehlo_scatter_to_update_slice": ["stablehlo_scatter"],
    "padded_average_pool_to_conv": ["padded_average_pool"],
}
_TFL_NAMES = {"multiply": "mul", "and": "logical_and", "or": "logical_or"}


def add_op(g, name, operands, result, **options):
    """Lists become the arrays of int64 that the reader makes."""
    for key, value in options.items():
        if isinstance(value, list):
            options[key] = ir.DenseI64ArrayAttr.get([int(item) for item in value], g.context)
    return g.opaque(name, operands, [to_mlir(result, g.context)], **options)[0]


def add_body(g, combiner, element):
    """A function that combines two scalars by the StableHLO op `combiner`, or with None returns the second."""
    symbol = f"body{len(get_defined_functions(g.module.operation))}"
    body, scalar = Graph(0, module=g.module, symbol=symbol), TensorType((), element)
    arguments = [body.input(scalar), body.input(scalar)]
    body.close(add_op(body, f"stablehlo_{combiner}", arguments, scalar) if combiner else arguments[1])
    # An output that is named like an input is that tensor. The writer would otherwise add an op that copies it.
    names = {"inputs": "current,update", "outputs": "result" if combiner else "update"}
    body.function.attributes["tf.entry_function"] = to_attribute(names, g.context)
    return ir.FlatSymbolRefAttr.get(symbol, g.context)


def add_scatter(g, operands, combiner, window_axes, inserted_axes, indexed_axes, vector_axis):
    return add_op(
        g,
        "stablehlo_scatter",
        operands,
        type_of(operands[0]),
        update_window_dims=window_axes,
        inserted_window_dims=inserted_axes,
        scatter_dims_to_operand_dims=indexed_axes,
        index_vector_dim=vector_axis,
        update_computation_subgraph=add_body(g, combiner, type_of(operands[0]).element),
    )


def add_reduce_window(g, value, initial_value, combiner, sizes, strides, edges, dilations=None, steps=None):
    ones = [1] * len(sizes)
    dilations, steps = dilations or ones, steps or ones
    lengths = (np.array(shape_of(value)) - 1) * steps + 1 + np.sum(edges, 1)
    shape = np.maximum((lengths - (np.array(sizes) - 1) * dilations - 1) // strides + 1, 0)
    return add_op(
        g,
        "stablehlo_reduce_window",
        [value, initial_value],
        type_of(value).with_shape(shape),
        window_dimensions=sizes,
        window_strides=strides,
        window_dilations=dilations,
        base_dilations=steps,
        padding=np.ravel(edges).tolist(),
        body_subgraph=add_body(g, combiner, type_of(value).element),
    )


def sample_tensor(g, *elements):
    return TensorType(g.shape(g.pick(1, 2, 3, 4, 4, 5)), g.pick(*elements))


@register_generator("stablehlo_binary")
def build_binary(g, _):
    name = g.pick("add", "multiply", "maximum", "minimum", "and")
    tensor = sample_tensor(g, *(["i1"] if name == "and" else ["f32", "f32", "i32"]))
    return g.op(f"stablehlo.{name}", [g.input(tensor), g.operand(tensor)], tensor)


@register_generator("stablehlo_bitwise")
def build_bitwise(g, _):
    name, tensor = g.pick("and", "shift_left"), sample_tensor(g, "i32")
    counts = np.broadcast_to(g.rng.integers(0, 31, g.pick((), tensor.shape)), tensor.shape)
    return g.op(f"stablehlo.{name}", [g.input(tensor), g.ints(2**counts - 1 if name == "and" else counts)], tensor)


@register_generator("stablehlo_pad", "dilate")
def build_pad(g, name):
    tensor = sample_tensor(g, "f32", "f32", "i32")
    value, fill = g.input(tensor), g.pick(g.full((), 0, tensor), g.operand(tensor.with_shape(()), constant=0.7))
    gaps = np.array([g.pick(0, 0, 1, 2) for _ in tensor.shape])
    shape = np.array(tensor.shape) + (np.array(tensor.shape) - 1) * gaps
    if name == "dilate":
        return add_op(g, name, [value, g.ints(gaps + 1), fill], tensor.with_shape(shape))
    lows, highs = ([g.pick(0, 0, 1, 3, -((size - 1) // 2)) for size in shape] for _ in "lh")
    options = {"edge_padding_low": lows, "edge_padding_high": highs, "interior_padding": list(gaps)}
    return add_op(g, name, [value, fill], tensor.with_shape(shape + lows + highs), **options)


@register_generator("stablehlo_gather", "stablehlo_scatter")
def build_indexing(g, name):
    tensor = sample_tensor(g, "f32", "f32", "i32")
    indexed_axes = g.rng.permutation(tensor.rank)[: g.pick(1, 1, 2, 3)].tolist()
    window = [
        g.pick(1, 1, g.between(1, size)) if axis in indexed_axes else g.pick(size, size, size, g.between(1, size))
        for axis, size in enumerate(tensor.shape)
    ]
    collapsed_axes = [axis for axis, size in enumerate(window) if size == 1 and g.chance(0.7)]
    kept_sizes = [size for axis, size in enumerate(window) if axis not in collapsed_axes]
    batch_shape = g.pick([], [1], [3], [7], [2, 3]) if kept_sizes else g.pick([1], [3], [2, 3])
    rank = len(batch_shape) + len(kept_sizes)
    window_axes = sorted(g.rng.permutation(rank)[: len(kept_sizes)].tolist())
    sizes = iter(batch_shape), iter(kept_sizes)
    windows = tensor.with_shape(next(sizes[axis in window_axes]) for axis in range(rank))
    vector_axis = g.between(0, len(batch_shape))
    index_shape = (*batch_shape[:vector_axis], len(indexed_axes), *batch_shape[vector_axis:])
    bounds = () if g.edge_values and g.chance(0.3) else g.pick((0, 1), (-2, max(tensor.shape) + 1))
    operands = [g.input(tensor), g.operand(TensorType(index_shape, g.pick("i32", "i32", "i64")), *bounds)]
    if name == "stablehlo_scatter":
        combiner = g.pick(None, None, None, "add", "add", "multiply", "maximum", "minimum")
        operands.append(g.input(windows))
        return add_scatter(g, operands, combiner, window_axes, collapsed_axes, indexed_axes, vector_axis)
    options = {"offset_dims": window_axes, "collapsed_slice_dims": collapsed_axes, "start_index_map": indexed_axes}
    return add_op(g, name, operands, windows, **options, slice_sizes=window, index_vector_dim=vector_axis)


@register_generator("stablehlo_reduce_window", "reduce_window")
def build_reduce_window(g, name):
    """Whether the kernel's extremum of a window is NaN depends on where the NaN is, so those get infinities instead."""
    tensor = sample_tensor(g, "f32", "f32", "f32", "i32", "i1")
    combiners = ("and", "or") if tensor.dtype == "i1" else ("add", "add", "add", "multiply", "maximum", "minimum")
    combiner, values = g.pick(*combiners), g.values(tensor)
    if combiner in ("maximum", "minimum") and tensor.dtype == "f32":
        values = np.where(np.isnan(values), -np.inf, values)
    value = g.input(tensor, values=values)
    identity = g.full((), get_identity(_TFL_NAMES.get(combiner, combiner), tensor.element), tensor)
    initial_value = identity if g.chance(0.8) else g.operand(tensor.with_shape(()), -2, 2)
    sizes = [g.pick(1, 1, size, g.between(1, size)) for size in tensor.shape]
    strides = [g.pick(1, 1, 1, 2, 3) for _ in sizes]
    dilations = [g.pick(1, 2) if 2 * size - 1 <= limit else 1 for size, limit in zip(sizes, tensor.shape, strict=True)]
    if name == "reduce_window":
        shape = (np.array(tensor.shape) - (np.array(sizes) - 1) * dilations - 1) // strides + 1
        parameters = [g.constant(np.array(items, np.int64)) for items in (sizes, strides, dilations)]
        function = 1 + ("add", "multiply", "minimum", "maximum", "and", "or").index(combiner)
        return add_op(g, name, [value, initial_value, *parameters], tensor.with_shape(shape), reduce_function=function)
    if g.chance(0.2):  # A scan.
        axis, side = g.between(0, tensor.rank - 1), g.pick((1, 0), (0, 1))
        sizes = [size if other == axis else 1 for other, size in enumerate(tensor.shape)]
        return add_reduce_window(
            g, value, identity, combiner, sizes, [1] * len(sizes), np.outer(np.array(sizes) - 1, side)
        )
    edges = [g.pick((0, 0), (0, 0), (1, 1), (2, 0), (-1, 3) if size > 1 else (0, 2)) for size in tensor.shape]
    steps = [g.pick(1, 1, 1, 1, 2) for _ in sizes]
    return add_reduce_window(g, value, initial_value, combiner, sizes, strides, edges, dilations, steps)


@register_generator("padded_average_pool")
def build_padded_average_pool(g, _):
    """The CPU's convolution and pooling clamp NaN to opposite ends of the range, so the image is finite."""
    image = g.input(TensorType((g.pick(1, 2), 5, 6, g.pick(1, 3, 8)), "f32"), -2, 2)
    padded = g.pad(image, [(0, 0), (1, 1), (g.between(0, 2), 1), (0, 0)])
    sizes, strides = g.rng.integers(1, 4, (2, 2)).tolist()
    shape = (shape_of(image)[0], *((np.array(shape_of(padded)[1:3]) - sizes) // strides + 1), shape_of(image)[3])
    options = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), (*sizes, *strides), strict=True))
    activation = g.pick("NONE", "RELU")
    result = type_of(image).with_shape(shape)
    return g.op("average_pool_2d", [padded], result, **options, padding="VALID", fused_activation_function=activation)
