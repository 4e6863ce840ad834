"""A seeded generator of batch_type graphs for each op, over types, ranks, broadcasts and attributes."""

import math

import numpy as np

from tac.bindings import ir
from tac.ir.builder import COMPARISONS, replace_dimension
from tac.ir.types import Quantization, TensorType, shape_of, type_of

GENERATORS = {}
RULE_GENERATORS = {}
"""Generator names by rule name; by default, those of its root ops. A rule with an empty list is tested separately."""
REAL = ("f32", "f32", "f32", "qi8", "qui8")
NUMBERS = (*REAL, "i32", "i64")
ANY = (*NUMBERS, "i1", "qi16", "f16")
RANKS = (0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6)
ACTIVATIONS = ("NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def register_generator(*kinds):
    def register(generator):
        GENERATORS.update(dict.fromkeys(kinds, generator))
        return generator

    return register


def sample_tensor_type(g, elements=ANY, lowest=0, highest=6):
    rank = g.pick(*[rank for rank in RANKS if lowest <= rank <= highest])
    return g.tensor(g.shape(rank), g.pick(*elements))


def sample_activation(g, tensor):
    """Whether a fused activation propagates NaN depends on the element's SIMD lane, so float edge values get none."""
    return "NONE" if g.edge_values and tensor.element == "f32" else g.pick(*ACTIVATIONS)


def sample_axis(g, rank):
    return g.between(0, rank - 1)


def sample_signed_index(g, axis, rank):
    return axis - rank if g.chance(0.3) else axis


def sample_broadcastable_shape(g, shape):
    """A shape that broadcasts to `shape`."""
    if g.chance(0.3):
        return shape
    sizes = [size if g.chance(0.6) else 1 for size in shape]
    return tuple(sizes[g.between(0, len(sizes)) :] if g.chance(0.5) else sizes)


def get_fixed_output_type(like, scale, lowest):
    """The output type that a quantized softmax, logistic or tanh must have."""
    if not like.quantization:
        return like
    return like._replace(quantization=Quantization.of([scale], [lowest + (128 if like.dtype == "ui8" else 0)]))


@register_generator(
    "abs", "ceil", "cos", "elu", "exp", "floor", "gelu", "hard_swish", "leaky_relu", "log", "logistic", "neg"
)
@register_generator(
    "relu", "relu6", "relu_n1_to_1", "relu_0_to_1", "round", "rsqrt", "sign", "sin", "sqrt", "square", "tanh"
)
@register_generator("zeros_like")
def build_unary(g, op_name):
    tensor = sample_tensor_type(g, NUMBERS)
    x = g.operand(tensor, 0.3 if op_name in ("log", "rsqrt", "sqrt") else None, constant=0.05)
    attributes = {"leaky_relu": {"alpha": g.pick(0.2, 1.5, -0.5)}, "gelu": {"approximate": g.chance(0.5)}}.get(
        op_name, {}
    )
    result = {
        "logistic": get_fixed_output_type(tensor, 1 / 256, -128),
        "tanh": get_fixed_output_type(tensor, 1 / 128, 0),
    }.get(op_name, tensor)
    return g.op(op_name, [x], result, **attributes)


@register_generator(
    "add", "sub", "mul", "div", "floor_div", "floor_mod", "maximum", "minimum", "pow", "squared_difference"
)
@register_generator("atan2", "logical_and", "logical_or", "bitwise_xor", "right_shift", *COMPARISONS)
def build_binary(g, op_name):
    elements = (
        ("i32",)
        if op_name in ("bitwise_xor", "right_shift")
        else ("i1",)
        if op_name.startswith("logical")
        else (*NUMBERS, "i1")
        if op_name in COMPARISONS
        else NUMBERS
    )
    tensor = sample_tensor_type(g, elements)
    shapes = [
        sample_broadcastable_shape(g, tensor.shape) if g.chance(0.3) else tensor.shape,
        sample_broadcastable_shape(g, tensor.shape),
    ]
    shapes = shapes[::-1] if g.chance(0.3) else shapes
    if tensor.quantization and op_name in ("div", "floor_div", "floor_mod"):
        tensor = tensor.with_dtype("f32")
    left = g.operand(
        tensor.with_shape(shapes[0]), 0.5 if op_name == "pow" else None, constant=0.25 * (op_name != "bitwise_xor")
    )
    if (
        tensor.quantization and op_name in COMPARISONS
    ):  # An accelerator that computes in float decides ties by rounding.
        right = g.operand(g.tensor(shapes[1], tensor.element, 0.03 * math.pi / 3))
        return g.binary(op_name, left, right)
    low = (
        0.6
        if op_name in ("div", "floor_div", "floor_mod", "right_shift") or (op_name == "pow" and tensor.dtype != "f32")
        else None
    )
    right = left if low is None and g.chance(0.07) else g.operand(tensor.with_shape(shapes[1]), low, 3, constant=0.4)
    result = tensor.with_shape(np.broadcast_shapes(shape_of(left), shape_of(right)))
    if op_name in ("add", "sub", "mul", "div"):
        result = g.tensor(result.shape, tensor.element, 0.05)
        return g.op(op_name, [left, right], result, fused_activation_function=sample_activation(g, tensor))
    if op_name == "squared_difference":
        result = g.tensor(result.shape, tensor.element, 0.2)
    return g.op(op_name, [left, right], result.with_dtype("i1") if op_name in COMPARISONS else result)


@register_generator("logical_not")
def build_logical_not(g, op_name):
    return g.unary(op_name, g.input(sample_tensor_type(g, ("i1",))))


@register_generator("add_n")
def build_add_n(g, op_name):
    tensor = sample_tensor_type(g, ("f32", "f32", "i32"))
    return g.op(op_name, [g.input(tensor), *(g.operand(tensor) for _ in range(g.between(1, 3)))], tensor)


@register_generator("prelu")
def build_prelu(g, op_name):
    tensor = sample_tensor_type(g, REAL, 1)
    alpha = g.pick(tensor.shape[-1:], tensor.shape[1:], sample_broadcastable_shape(g, tensor.shape))
    return g.op(op_name, [g.input(tensor), g.operand(tensor.with_shape(alpha), -1, 1, constant=0.8)], tensor)


@register_generator("cast")
def build_cast(g, op_name):
    elements = ("f32", "f32", "i32", "i32", "i64", "i64", "i1", "i1", "ui8", "i8", "i16", "f16")
    tensor = sample_tensor_type(g, elements)
    target = g.pick(*elements)
    return g.op(op_name, [g.input(tensor, 0 if target == "ui8" else None)], tensor.with_dtype(target))


@register_generator("quantize", "dequantize")
def build_conversion(g, op_name):
    tensor = sample_tensor_type(g, ("qi8", "qi8", "qui8", "qi16"))
    if op_name == "dequantize":
        x = g.dequantize(g.operand(tensor.with_dtype("f16") if g.chance(0.2) else tensor))
        return g.binary("add", x, g.input(type_of(x)))
    return g.quantize(g.input(g.tensor(tensor.shape, g.pick("f32", "f32", "qi8", "qui8"), 0.02)), tensor)


@register_generator("select", "select_v2")
def build_select(g, op_name):
    tensor = sample_tensor_type(g)
    if op_name == "select":
        shapes = [g.pick(tensor.shape, tensor.shape, tensor.shape[:1], ()), tensor.shape, tensor.shape]
    else:
        shapes = [sample_broadcastable_shape(g, tensor.shape) for _ in range(3)]
        tensor = tensor.with_shape(np.broadcast_shapes(*shapes))
    types = [TensorType(shapes[0], "i1"), tensor.with_shape(shapes[1]), tensor.with_shape(shapes[2])]
    return g.op(op_name, [g.operand(item) for item in types], tensor)


@register_generator("mean", "sum", "reduce_max", "reduce_min", "reduce_prod", "reduce_all", "reduce_any")
def build_reduction(g, op_name):
    tensor = sample_tensor_type(g, ("i1",) if op_name in ("reduce_all", "reduce_any") else NUMBERS, 1)
    if op_name == "reduce_prod":
        tensor = tensor.with_dtype("f32")
    axes = [axis for axis in range(tensor.rank) if g.chance(0.4)] or [sample_axis(g, tensor.rank)]
    keep_dims = g.chance(0.5)
    shape = [1 if axis in axes else size for axis, size in enumerate(tensor.shape) if keep_dims or axis not in axes]
    result = (
        g.tensor(shape, tensor.element, 0.1)
        if op_name in ("mean", "sum") and g.chance(0.5)
        else tensor.with_shape(shape)
    )
    encoded = [sample_signed_index(g, axis, tensor.rank) for axis in axes]
    return g.op(
        op_name,
        [g.input(tensor), g.ints(encoded[0] if len(axes) == 1 and g.chance(0.5) else encoded)],
        result,
        keep_dims=keep_dims,
    )


@register_generator("arg_max", "arg_min")
def build_arg_extremum(g, op_name):
    tensor = sample_tensor_type(g, (*REAL, "i32", "i1"), 1)
    axis = sample_axis(g, tensor.rank)
    result = TensorType(replace_dimension(tensor.shape, axis), g.pick("i32", "i32", "i64"))
    return g.op(op_name, [g.input(tensor), g.ints(sample_signed_index(g, axis, tensor.rank))], result)


@register_generator("topk_v2")
def build_top_k(g, op_name):
    tensor = sample_tensor_type(g, NUMBERS, 1)
    tensor = tensor.with_shape(replace_dimension(tensor.shape, -1, g.pick(3, 8, 21, 72)))
    k = g.between(1, tensor.shape[-1])
    result = tensor.with_shape(replace_dimension(tensor.shape, -1, k))
    values = g.values(tensor)
    values[values != values] = 0  # The CPU kernel defines no order for NaN.
    return g.ops(op_name, [g.input(tensor, values=values), g.ints(k)], [result, result.with_dtype("i32")])


@register_generator("cumsum")
def build_cumsum(g, op_name):
    tensor = sample_tensor_type(g, ("f32", "f32", "f32", "i32", "i64"), 1)
    axis = sample_signed_index(g, sample_axis(g, tensor.rank), tensor.rank)
    return g.op(op_name, [g.input(tensor), g.ints(axis)], tensor, exclusive=g.chance(0.3), reverse=g.chance(0.3))


@register_generator("softmax", "log_softmax", "l2_normalization")
def build_normalization(g, op_name):
    tensor = sample_tensor_type(g, REAL, 1)
    result, attributes = {
        "softmax": (get_fixed_output_type(tensor, 1 / 256, -128), {"beta": g.pick(1.0, 1.0, 0.5, 2.0)}),
        "log_softmax": (get_fixed_output_type(tensor, 16 / 256, 127), {}),
        "l2_normalization": (get_fixed_output_type(tensor, 1 / 128, 0), {"fused_activation_function": "NONE"}),
    }[op_name]
    return g.op(op_name, [g.input(tensor)], result, **attributes)


@register_generator("local_response_normalization")
def build_local_response(g, op_name):
    return g.unary(
        op_name, g.input(sample_tensor_type(g, ("f32",), 4, 4)), radius=g.between(0, 3), bias=1.5, alpha=0.3, beta=0.75
    )


@register_generator("reshape", "squeeze", "expand_dims")
def build_reshape(g, op_name):
    tensor = sample_tensor_type(g)
    x, shape = g.input(tensor), tensor.shape
    if op_name == "squeeze":
        return g.op(op_name, [x], tensor.with_shape(size for size in shape if size != 1))
    if op_name == "expand_dims":
        axis = g.between(0, len(shape))
        return g.op(op_name, [x, g.ints(axis)], tensor.with_shape((*shape[:axis], 1, *shape[axis:])))
    sizes = [1] * g.between(min(1, len(shape)), 4)
    for size in shape:
        sizes[sample_axis(g, len(sizes))] *= size
    return g.op(op_name, [x, g.ints(sizes)], tensor.with_shape(sizes))


@register_generator("transpose")
def build_transpose(g, op_name):
    tensor = sample_tensor_type(g, ANY, 1)
    order = g.rng.permutation(tensor.rank).tolist()
    return g.op(op_name, [g.input(tensor), g.ints(order)], tensor.with_shape(tensor.shape[axis] for axis in order))


@register_generator("reverse_v2")
def build_reverse(g, op_name):
    tensor = sample_tensor_type(g, ANY, 1)
    first = sample_axis(g, tensor.rank)
    axes = [
        sample_signed_index(g, axis, tensor.rank) for axis in range(first, min(first + g.pick(1, 1, 2), tensor.rank))
    ]
    return g.op(op_name, [g.input(tensor), g.ints(axes)], tensor)


@register_generator("slice")
def build_slice(g, op_name):
    tensor = sample_tensor_type(g, ANY, 1)
    begin = [g.between(0, size - 1) if g.chance(0.5) else 0 for size in tensor.shape]
    sizes = [
        g.between(1, size - start) if g.chance(0.5) else size - start
        for size, start in zip(tensor.shape, begin, strict=True)
    ]
    encoded = [
        -1 if start + size == full_size and g.chance(0.3) else size
        for start, size, full_size in zip(begin, sizes, tensor.shape, strict=True)
    ]
    dtype = g.pick(np.int32, np.int32, np.int32, np.int64)
    return g.op(
        op_name,
        [g.input(tensor), *(g.constant(np.array(item, dtype)) for item in (begin, encoded))],
        tensor.with_shape(sizes),
    )


@register_generator("strided_slice")
def build_strided_slice(g, op_name):
    tensor = sample_tensor_type(g, ANY, 1, 5)
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    has_masks, rows, index = g.chance(0.4), [], []

    def add(item, row, *flags):
        for flag in flags:
            masks[flag] |= 1 << len(rows)
        rows.append(row)
        index.append(item)

    skipped = g.between(1, tensor.rank) if has_masks and g.chance(0.25) else 0
    if skipped:
        add(..., (0, 0, 1), "ellipsis_mask")
    for size in tensor.shape[skipped:]:
        if has_masks and tensor.rank < 4 and g.chance(0.1):
            add(None, (0, 0, 1), "new_axis_mask")
        start = g.between(0, size - 1)
        stop, stride = g.between(start + 1, size), g.pick(1, 1, 2, 3)
        if has_masks and g.chance(0.3):
            add(start, (start, start + 1, 1), "shrink_axis_mask")
        elif has_masks and g.chance(0.3):
            add(slice(stop - 1, None, -stride), (stop - 1, 0, -stride), "end_mask")
        elif g.chance(0.3):
            add(slice(None, None, stride), (0, 0, stride), "begin_mask", "end_mask")
        else:
            start, stop = (
                sample_signed_index(g, start, size),
                stop + g.pick(0, 0, 100) if stop == size else sample_signed_index(g, stop, size),
            )
            add(slice(start, stop, stride), (start, stop, stride))
    result = tensor.with_shape(np.empty(tensor.shape)[tuple(index)].shape)
    return g.op(op_name, [g.input(tensor), *map(g.ints, zip(*rows, strict=True))], result, **masks, offset=False)


@register_generator("concatenation", "pack")
def build_concatenation(g, op_name):
    tensor, count = sample_tensor_type(g, ANY, op_name != "pack", 5), g.pick(1, 2, 2, 3, 5, 11)
    axis = g.between(0, tensor.rank - (op_name != "pack"))
    if op_name == "pack":
        result = tensor.with_shape((*tensor.shape[:axis], count, *tensor.shape[axis:]))
        parts = [g.operand(tensor, constant=0.2) for _ in range(count)]
        parts[-1] = g.pick(parts[0], parts[-1], parts[-1])
        return g.op(op_name, parts, result, axis=sample_signed_index(g, axis, result.rank), values_count=count)
    parts = [
        g.operand(tensor.with_shape(replace_dimension(tensor.shape, axis, g.pick(1, 1, 3, 4))), constant=0.2)
        for _ in range(count)
    ]
    parts += parts[:1] if g.chance(0.2) else []
    result = tensor.with_shape(replace_dimension(tensor.shape, axis, sum(shape_of(part)[axis] for part in parts)))
    return g.op(
        op_name, parts, result, axis=sample_signed_index(g, axis, tensor.rank), fused_activation_function="NONE"
    )


@register_generator("split", "split_v", "unpack")
def build_split(g, op_name):
    tensor, count = sample_tensor_type(g, ANY, 1), g.pick(1, 2, 2, 3, 9)
    axis = sample_axis(g, tensor.rank)
    encoded = sample_signed_index(g, axis, tensor.rank)
    sizes = {"split": [g.between(1, 4)] * count, "unpack": [1] * count}.get(op_name) or [
        g.between(1, 4) for _ in range(count)
    ]
    x = g.input(tensor.with_shape(replace_dimension(tensor.shape, axis, sum(sizes))))
    if op_name == "unpack":
        return g.ops(
            op_name, [x], [tensor.with_shape(replace_dimension(tensor.shape, axis))] * count, axis=encoded, num=count
        )
    results = [tensor.with_shape(replace_dimension(tensor.shape, axis, size)) for size in sizes]
    sizes[0] = g.pick(sizes[0], sizes[0], -1)
    operands = [g.ints(encoded), x] if op_name == "split" else [x, g.ints(sizes), g.ints(encoded)]
    return g.ops(op_name, operands, results, num_splits=count)


@register_generator("pad", "padv2", "mirror_pad")
def build_pad(g, op_name):
    tensor = sample_tensor_type(g, (*NUMBERS, "i1"), 1, 5)
    mode = g.pick("REFLECT", "SYMMETRIC")
    max_amounts = [min(2, size - (mode == "REFLECT")) if op_name == "mirror_pad" else 2 for size in tensor.shape]
    amounts = [[g.between(0, limit), g.between(0, limit)] if g.chance(0.6) else [0, 0] for limit in max_amounts]
    result = tensor.with_shape(size + sum(amount) for size, amount in zip(tensor.shape, amounts, strict=True))
    operands = [g.input(tensor), g.constant(np.array(amounts, g.pick(np.int32, np.int32, np.int32, np.int64)))]
    if op_name == "mirror_pad":
        return g.op(op_name, operands, result, mode=ir.Attribute.parse(f"#tfl<mirror_pad_attr {mode}>", g.context))
    return g.op(
        op_name, operands + ([g.operand(tensor.with_shape(()), constant=0.9)] if op_name == "padv2" else []), result
    )


@register_generator("tile", "broadcast_to")
def build_tile(g, op_name):
    tensor = sample_tensor_type(g, ANY, 1)
    if op_name == "broadcast_to":
        return g.op(
            op_name,
            [
                g.operand(tensor.with_shape(sample_broadcastable_shape(g, tensor.shape)), constant=0.2),
                g.ints(tensor.shape),
            ],
            tensor,
        )
    multiples = [g.pick(1, 1, 2, 3) for _ in tensor.shape]
    encoded = g.constant(np.array(multiples, g.pick(np.int32, np.int32, np.int64)))
    return g.op(op_name, [g.input(tensor), encoded], tensor.with_shape(np.multiply(tensor.shape, multiples)))


@register_generator("fill")
def build_fill(g, op_name):
    tensor = sample_tensor_type(g, ("f32", "i32", "i1", "qi8"), 1)
    return g.op(op_name, [g.ints(tensor.shape), g.operand(tensor.with_shape(()))], tensor)


@register_generator("shape")
def build_shape_arithmetic(g, op_name):
    tensor = sample_tensor_type(g, REAL, 2, 4)
    x = g.input(tensor)
    first = g.slice_axis(g.op(op_name, [x], TensorType((tensor.rank,), "i32")), 0, 0, 1)
    flat = (tensor.shape[0], tensor.elements // tensor.shape[0])
    return g.op("reshape", [x, g.concat([first, g.ints([-1])], 0)], tensor.with_shape(flat))


def build_indices(g, shape, size, constant=0.4):
    return g.operand(TensorType(tuple(shape), g.pick("i32", "i32", "i32", "i64")), 0, size - 1, constant)


@register_generator("gather")
def build_gather(g, op_name):
    tensor = sample_tensor_type(g, ANY, 1, 5)
    axis = sample_axis(g, tensor.rank)
    batch_dims = g.between(0, axis) if g.chance(0.2) else 0
    index_shape = g.shape(g.pick(0, 1, 1, 1, 2, 3))
    operands = [g.operand(tensor), build_indices(g, tensor.shape[:batch_dims] + index_shape, tensor.shape[axis])]
    result = tensor.with_shape(replace_dimension(tensor.shape, axis, *index_shape))
    return g.op(op_name, operands, result, axis=sample_signed_index(g, axis, tensor.rank), batch_dims=batch_dims)


@register_generator("gather_nd")
def build_gather_nd(g, op_name):
    tensor, outer = sample_tensor_type(g, ANY, 1, 5), g.shape(g.between(0, 3))
    depth = g.between(1, tensor.rank)
    encoded = np.stack([g.rng.integers(0, size, outer) for size in tensor.shape[:depth]], -1)
    if g.chance(0.2):  # The identity, as in attention masks.
        outer = tensor.shape[:depth]
        encoded = np.stack(np.indices(outer), -1)
    encoded = encoded.astype(g.pick(np.int32, np.int32, np.int64))
    operand = (
        g.constant(encoded)
        if g.chance(0.5)
        else g.input(TensorType(encoded.shape, f"i{8 * encoded.itemsize}"), values=encoded)
    )
    return g.op(op_name, [g.operand(tensor, constant=0.2), operand], tensor.with_shape(outer + tensor.shape[depth:]))


@register_generator("embedding_lookup")
def build_embedding_lookup(g, op_name):
    table, count = (
        g.tensor((g.pick(5, 40), *g.shape(g.pick(1, 1, 1, 2, 3))), g.pick("f32", "f32", "qi8", "i32")),
        g.pick(1, 3, 8),
    )
    result = table.with_shape((count, *table.shape[1:]))
    if table.quantization:
        values = build_symmetric_weights(g, table.shape, "qi8", 0)
        result = (
            result.with_dtype("f32")
            if g.chance(0.7) or type_of(values).quantization.axis == 0
            else type_of(values).with_shape(result.shape)
        )
    else:
        values = g.operand(table, constant=0.8)
    return g.op(op_name, [g.input(TensorType((count,), "i32"), 0, table.shape[0] - 1), values], result)


@register_generator("one_hot")
def build_one_hot(g, op_name):
    operand, depth, element = (
        sample_tensor_type(g, ("i32", "i32", "i64"), 0, 4),
        g.pick(3, 4, 9),
        TensorType((), g.pick("f32", "f32", "i32")),
    )
    axis = g.pick(operand.rank, operand.rank, g.between(0, operand.rank))
    result = element.with_shape((*operand.shape[:axis], depth, *operand.shape[axis:]))
    operands = [g.input(operand, -1, depth), g.ints(depth), g.weights(element), g.weights(element)]
    return g.op(op_name, operands, result, axis=-1 if axis == operand.rank and g.chance(0.7) else axis)


@register_generator("dynamic_update_slice")
def build_dynamic_update_slice(g, op_name):
    tensor = sample_tensor_type(g, ("f32", "f32", "i32", "i1", "qi8"), 1, 5)
    update = [g.between(1, size) if g.chance(0.5) else size for size in tensor.shape]
    start = np.array([g.between(0, size - part) for size, part in zip(tensor.shape, update, strict=True)], np.int32)
    operand = g.constant(start) if g.chance(0.4) else g.input(TensorType(start.shape, "i32"), values=start)
    return g.op(
        op_name, [g.operand(tensor, constant=0.2), g.operand(tensor.with_shape(update), constant=0.2), operand], tensor
    )


@register_generator("scatter_nd")
def build_scatter_nd(g, op_name):
    tensor, outer = sample_tensor_type(g, ("f32", "f32", "i32"), 1, 4), g.shape(g.between(1, 2))
    depth = g.between(1, tensor.rank)
    encoded = np.stack([g.rng.integers(0, size, outer) for size in tensor.shape[:depth]], -1).astype(np.int32)
    operand = g.constant(encoded) if g.chance(0.7) else g.input(TensorType(encoded.shape, "i32"), values=encoded)
    return g.op(
        op_name, [operand, g.input(tensor.with_shape(outer + tensor.shape[depth:])), g.ints(tensor.shape)], tensor
    )


def build_symmetric_weights(g, shape, element, axis, per_axis=0.6):
    if element != "qi8":
        return g.weights(g.tensor(shape, element, 0.004), -0.5, 0.5)
    is_per_axis = g.chance(per_axis) and shape[axis] > 1
    scales = np.float32(g.rng.uniform(0.002, 0.004, shape[axis] if is_per_axis else 1)).tolist()
    quantization = Quantization.of(scales, [0] * len(scales), axis if is_per_axis else None)
    return g.constant(g.rng.integers(-127, 128, shape).astype(np.int8), quantization)


def build_weights_and_bias(g, tensor, shape, axis):
    """In one of the forms that converters give: plain, dynamic-range, fp16, or non-constant."""
    form = g.pick("plain", "plain", "plain", "hybrid", "fp16", "runtime") if tensor.element == "f32" else "plain"
    if form == "hybrid" and g.edge_values:  # Quantizing a non-finite input at run time is undefined behaviour.
        form = "plain"
    if form == "fp16":
        weights = g.dequantize(g.weights(TensorType(shape, "f16"), -0.5, 0.5))
    elif form == "runtime":
        weights = g.input(TensorType(shape, "f32"), -0.5, 0.5)
    else:
        # The CPU's dynamic-range depthwise kernel reads a scale for each channel, whether or not there is one.
        per_axis = 1 if form == "hybrid" and axis == 3 else 0.6
        weights = build_symmetric_weights(g, shape, "qi8" if form == "hybrid" else tensor.element, axis, per_axis)
    if not tensor.quantization:
        return weights, g.none() if g.chance(0.2) else g.operand(TensorType((shape[axis],), "f32"), -2, 2, constant=0.9)
    scales = [
        float(np.float32(scale * tensor.quantization.scales[0])) for scale in type_of(weights).quantization.scales
    ]
    quantization = Quantization.of(scales, [0] * len(scales), 0 if len(scales) > 1 else None)
    return weights, g.constant(g.rng.integers(-4000, 4000, shape[axis]).astype(np.int32), quantization)


def sample_window(g, tensor, can_dilate=True):
    """Kernel sizes, result sizes and the attributes that relate them."""
    sizes = tensor.shape[1:-1]
    padding, kernel, results, attributes = g.pick("SAME", "VALID"), [], [], {}
    is_dilated = can_dilate and g.chance(0.25)
    for name, size in zip("dhw"[-len(sizes) :], sizes, strict=True):
        stride, dilation, width = (
            1 if is_dilated else g.pick(1, 1, 2, 3),
            g.pick(1, 2) if is_dilated else 1,
            g.pick(1, 2, 3),
        )
        attributes |= {f"stride_{name}": stride} | ({f"dilation_{name}_factor": dilation} if can_dilate else {})
        kernel.append(width)
        results.append(math.ceil((size - (width - 1) * dilation * (padding == "VALID")) / stride))
    return kernel, results, attributes | {"padding": padding, "fused_activation_function": sample_activation(g, tensor)}


def sample_image_type(g, channels, spatial=2, elements=REAL):
    return g.tensor((g.pick(1, 1, 2), *(g.between(5, 8) for _ in range(spatial)), channels), g.pick(*elements))


@register_generator("conv_2d", "depthwise_conv_2d", "conv_3d")
def build_convolution(g, op_name):
    groups, inputs, outputs = (
        g.pick(1, 1, 1, 2, 3) if op_name == "conv_2d" else 1,
        g.pick(1, 3, 4, 8),
        g.pick(1, 2, 4, 5),
    )
    tensor = (
        sample_image_type(g, groups * inputs, 3, ("f32",))
        if op_name == "conv_3d"
        else sample_image_type(g, groups * inputs)
    )
    kernel, sizes, attributes = sample_window(g, tensor)
    if op_name == "depthwise_conv_2d":
        attributes["depth_multiplier"] = g.pick(1, 1, 2, 3)
        shape, axis = (1, *kernel, inputs * attributes["depth_multiplier"]), 3
    else:
        shape, axis = (
            ((*kernel, inputs, outputs), 4) if op_name == "conv_3d" else ((groups * outputs, *kernel, inputs), 0)
        )
    result = g.tensor((tensor.shape[0], *sizes, shape[axis]), tensor.element, 0.06)
    weights, bias = build_weights_and_bias(g, tensor, shape, axis)
    if op_name == "depthwise_conv_2d" and type_of(bias).dtype == "none":  # The CPU kernel can crash without one.
        bias = g.full([shape[axis]], 0, tensor)
    return g.op(op_name, [g.input(tensor), weights, bias], result, **attributes)


@register_generator("transpose_conv")
def build_transpose_conv(g, op_name):
    tensor, outputs = sample_image_type(g, g.pick(1, 3, 4)), g.pick(1, 3, 4)
    kernel, strides, padding = (
        [g.between(1, 4), g.between(1, 4)],
        [g.between(1, 3), g.between(1, 3)],
        g.pick("SAME", "VALID"),
    )
    sizes = [
        size * stride - g.pick(0, 0, stride - 1)
        if padding == "SAME"
        else (size - 1) * stride + width + g.pick(0, 0, stride - 1)
        for size, stride, width in zip(tensor.shape[1:3], strides, kernel, strict=True)
    ]
    result = g.tensor((tensor.shape[0], *sizes, outputs), tensor.element, 0.06)
    weights, bias = build_weights_and_bias(g, tensor, (outputs, *kernel, tensor.shape[3]), 0)
    attributes = {
        "padding": padding,
        "stride_h": strides[0],
        "stride_w": strides[1],
        "fused_activation_function": sample_activation(g, tensor),
    }
    return g.op(op_name, [g.ints(result.shape), weights, g.input(tensor), bias], result, **attributes)


@register_generator("conv_3d_transpose")
def build_conv_3d_transpose(g, op_name):
    tensor, outputs, padding = (
        g.tensor((g.pick(1, 2), 2, 3, 4, g.pick(1, 3)), "f32"),
        g.pick(1, 4),
        g.pick("SAME", "VALID"),
    )
    kernel, strides = [g.between(1, 3) for _ in "dhw"], [g.between(1, 2) for _ in "dhw"]
    sizes = [
        size * s + (padding == "VALID") * (k - s) for size, s, k in zip(tensor.shape[1:4], strides, kernel, strict=True)
    ]
    result = tensor.with_shape((tensor.shape[0], *sizes, outputs))
    weights, bias = (
        g.weights(tensor.with_shape((*kernel, outputs, tensor.shape[4])), -2, 2),
        g.weights(tensor.with_shape([outputs]), -2, 2),
    )
    attributes = {f"stride_{name}": stride for name, stride in zip("dhw", strides, strict=True)}
    attributes |= {f"dilation_{name}_factor": 1 for name in "dhw"} | {
        "padding": padding,
        "fused_activation_function": "NONE",
    }
    return g.op(op_name, [g.ints(result.shape), weights, g.input(tensor), bias], result, **attributes)


@register_generator("complex_abs", "real", "imag")
def build_spectrum(g, op_name):
    frames, length = g.between(1, 5), g.pick(8, 32)
    signal = g.input(TensorType((frames, 1, length + g.pick(0, 0, -3, 2)), "f32"))
    bins = g.op("rfft2d", [signal, g.ints([1, length])], TensorType((frames, 1, length // 2 + 1), "complex<f32>"))
    return g.op(op_name, [g.reshape(bins, (frames, -1))], TensorType((frames, length // 2 + 1), "f32"))


@register_generator("average_pool_2d", "max_pool_2d")
def build_pool(g, op_name):
    tensor = sample_image_type(g, g.pick(1, 3, 8))
    kernel, sizes, attributes = sample_window(g, tensor, can_dilate=False)
    result = tensor.with_shape((tensor.shape[0], *sizes, tensor.shape[3]))
    return g.op(op_name, [g.input(tensor)], result, filter_height=kernel[0], filter_width=kernel[1], **attributes)


@register_generator("fully_connected")
def build_fully_connected(g, op_name):
    tensor, outputs, keep_dims = sample_tensor_type(g, REAL, 1), g.pick(1, 3, 4, 8), g.chance(0.5)
    depth = math.prod(tensor.shape[-1 if keep_dims or g.chance(0.7) else -2 :])
    shape = (*tensor.shape[:-1], outputs) if keep_dims else (tensor.elements // depth, outputs)
    operands = [g.operand(tensor, constant=0.05), *build_weights_and_bias(g, tensor, (outputs, depth), 0)]
    attributes = {"keep_num_dims": keep_dims, "weights_format": "DEFAULT", "asymmetric_quantize_inputs": g.chance(0.3)}
    return g.op(
        op_name,
        operands,
        g.tensor(shape, tensor.element, 0.06),
        fused_activation_function=sample_activation(g, tensor),
        **attributes,
    )


@register_generator("batch_matmul")
def build_batch_matmul(g, op_name):
    tensor, depth = sample_tensor_type(g, ("f32", "f32", "f32", "qi8"), 2, 5), g.pick(1, 3, 4, 8)
    *batch, rows, columns = tensor.shape
    batches = [
        tuple(batch) if g.chance(0.75) else sample_broadcastable_shape(g, batch),
        tuple(batch) if g.chance(0.5) else sample_broadcastable_shape(g, batch),
    ]
    adj_x, adj_y = g.chance(0.25), g.chance(0.35)
    left = g.operand(tensor.with_shape((*batches[0], *((depth, rows) if adj_x else (rows, depth)))), constant=0.15)
    shape = (*batches[1], *((columns, depth) if adj_y else (depth, columns)))
    # The CPU's dynamic-range kernels disagree on transposed operands, and are undefined on non-finite inputs.
    if tensor.element == "f32" and not (adj_x or adj_y or g.edge_values) and g.chance(0.15):
        right = g.constant(g.rng.integers(-127, 128, shape).astype(np.int8), Quantization.of([0.0078125], [0]))
    else:
        right = g.operand(tensor.with_shape(shape), -1, 1)
    result = g.tensor((*np.broadcast_shapes(*batches), rows, columns), tensor.element, 0.06)
    return g.op(op_name, [left, right], result, adj_x=adj_x, adj_y=adj_y, asymmetric_quantize_inputs=False)


@register_generator("resize_bilinear", "resize_nearest_neighbor")
def build_resize(g, op_name):
    tensor, style = sample_image_type(g, g.pick(1, 3, 8)), g.pick("plain", "align_corners", "half_pixel_centers")
    sizes = [g.pick(1, 3, 2 * size, 2 * size, 11) for size in tensor.shape[1:3]]
    result = tensor.with_shape((tensor.shape[0], *sizes, tensor.shape[3]))
    attributes = {name: style == name for name in ("align_corners", "half_pixel_centers")}
    return g.op(op_name, [g.input(tensor), g.ints(sizes)], result, **attributes)


@register_generator("space_to_depth", "depth_to_space")
def build_depth_to_space(g, op_name):
    depth_type, block = sample_tensor_type(g, (*REAL, "i32"), 4, 4), g.pick(1, 2, 2, 3)
    batch, height, width, channels = depth_type.shape
    types = [
        depth_type.with_shape((batch, height * block, width * block, channels)),
        depth_type.with_shape((batch, height, width, channels * block**2)),
    ]
    source, result = types if op_name == "space_to_depth" else types[::-1]
    return g.op(op_name, [g.input(source)], result, block_size=block)


@register_generator("space_to_batch_nd", "batch_to_space_nd")
def build_batch_to_space(g, op_name):
    batch_type = sample_tensor_type(g, REAL, 3, 4)
    batch, *sizes, channels = batch_type.shape
    blocks = [g.pick(1, 2, 3) for _ in sizes]
    edges = [
        [g.between(0, 1), g.between(0, 1)] if size * block > 2 else [0, 0]
        for size, block in zip(sizes, blocks, strict=True)
    ]
    full_size = [size * block - sum(edge) for size, block, edge in zip(sizes, blocks, edges, strict=True)]
    types = [
        batch_type.with_shape((batch, *full_size, channels)),
        batch_type.with_shape((batch * math.prod(blocks), *sizes, channels)),
    ]
    source, result = types if op_name == "space_to_batch_nd" else types[::-1]
    return g.op(op_name, [g.input(source), g.ints(blocks), g.ints(edges)], result)
