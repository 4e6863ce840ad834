"""Seeded graphs of many ops, with fan-out and mixed types. Accelerators fuse neighbours."""

import math

import numpy as np

from graphs import Graph
from tac.bindings import ir
from tac.ir.builder import replace_dimension
from tac.ir.types import TensorType, shape_of, to_mlir, type_of

_MAX_ELEMENTS = 2000


def _sample_axis(g, x):
    return g.between(0, len(shape_of(x)) - 1)


def _sample_other_operand(g, x, pool):
    """A value that broadcasts against `x`: an earlier one if any does, or else a constant or an input."""
    tensor = type_of(x)
    candidates = [
        other
        for other in pool
        if type_of(other)[1:] == tensor[1:]
        and len(shape_of(other)) <= tensor.rank
        and all(
            size in (1, dimension) for size, dimension in zip(shape_of(other)[::-1], tensor.shape[::-1], strict=False)
        )
    ]
    if g.chance(0.6):
        return g.pick(*candidates)
    sizes = [size if g.chance(0.5) else 1 for size in tensor.shape]
    return g.operand(tensor.with_shape(sizes[g.between(0, tensor.rank) :]), constant=0.7)


def build_reshape(g, x, pool):
    sizes, left = [1] * g.pick(1, 2, 3, 4, 4, 5, 6), type_of(x).elements
    for factor in range(2, left + 1):
        while left % factor == 0:
            sizes[g.between(0, len(sizes) - 1)] *= factor
            left //= factor
    return g.op("reshape", [x, g.ints(sizes)], type_of(x).with_shape(sizes))


def build_transpose(g, x, pool):
    return g.transpose(x, g.rng.permutation(type_of(x).rank).tolist())


def build_slice(g, x, pool):
    axis = _sample_axis(g, x)
    size, stride = shape_of(x)[axis], g.pick(1, 1, 2) if type_of(x).rank < 6 else 1
    start = g.between(0, size - 1)
    return g.slice_axis(x, axis, start, g.between(1, math.ceil((size - start) / stride)), stride)


def build_concatenation(g, x, pool):
    candidates = [other for other in pool if type_of(other) == type_of(x)]
    return g.concat([x, g.pick(*candidates, g.weights(type_of(x)))][:: g.pick(1, -1)], _sample_axis(g, x))


def build_pad(g, x, pool):
    return g.pad(x, [(g.between(0, 1), g.between(0, 2)) if g.chance(0.4) else (0, 0) for _ in shape_of(x)])


def build_gather(g, x, pool):
    axis = _sample_axis(g, x)
    return g.gather(x, g.operand(TensorType(g.pick((1,), (3,), (2, 2)), "i32"), 0, shape_of(x)[axis] - 1, 0.6), axis)


def build_broadcast(g, x, pool):
    shape = [g.pick(1, 3) if size == 1 else size for size in shape_of(x)]
    return g.op("broadcast_to", [x, g.ints(shape)], type_of(x).with_shape(shape))


def build_reverse(g, x, pool):
    return g.reverse(x, _sample_axis(g, x))


def build_unpack(g, x, pool):
    axis = _sample_axis(g, x)
    count, part = shape_of(x)[axis], type_of(x).with_shape(replace_dimension(shape_of(x), axis))
    return g.pick(*g.ops("unpack", [x], [part] * count, axis=axis, num=count)) if count <= 4 else x


def build_arithmetic(g, x, pool):
    op_names = ("add", "sub", "maximum", "minimum", *(() if type_of(x).quantization else ("mul",)))
    return g.binary(g.pick(*op_names), *[x, _sample_other_operand(g, x, pool)][:: g.pick(1, -1)])


def build_reduction(g, x, pool):
    op_names = {"f32": ("mean", "sum"), "i32": ("sum",)}.get(type_of(x).element, ())
    return g.reduce(g.pick("reduce_max", *op_names), x, [_sample_axis(g, x)])


def build_activation(g, x, pool):
    op_name = g.pick("abs", "logistic", "neg", "relu", "relu6", "tanh", "gelu", "softmax", "log_softmax")
    return g.unary(op_name, x, **{"softmax": {"beta": 1.0}, "gelu": {"approximate": False}}.get(op_name, {}))


def build_linear(g, x, pool):
    outputs = g.pick(1, 3, 4, 6)
    weights, bias = (type_of(x).with_shape(shape) for shape in ((outputs, shape_of(x)[-1]), (outputs,)))
    return g.linear(x, g.weights(weights, -0.5, 0.5), g.weights(bias))


def build_convolution(g, x, pool):
    if type_of(x).rank != 4:
        return x
    channels, width, stride = shape_of(x)[3], g.pick(1, 3), g.pick(1, 1, 2)
    op_name, shape = g.pick(
        ("conv_2d", (channels, width, width, channels)), ("depthwise_conv_2d", (1, width, width, channels))
    )
    options = {
        "stride_h": stride,
        "stride_w": stride,
        "dilation_h_factor": 1,
        "dilation_w_factor": 1,
        "padding": "SAME",
    }
    options |= {"fused_activation_function": g.pick("NONE", "RELU")} | (
        {} if op_name == "conv_2d" else {"depth_multiplier": 1}
    )
    result = type_of(x).with_shape((shape_of(x)[0], *(math.ceil(size / stride) for size in shape_of(x)[1:3]), channels))
    constants = [g.weights(result.with_shape(sizes), -0.5, 0.5) for sizes in (shape, (channels,))]
    return g.op(op_name, [x, *constants], result, **options)


def build_matmul(g, x, pool):
    shape = shape_of(x)
    if not 2 <= len(shape) <= 5:
        return x
    other = g.pick(*[other for other in pool if type_of(other) == type_of(x)])
    return g.op("batch_matmul", [x, other], type_of(x).with_shape((*shape[:-1], shape[-2])), adj_x=False, adj_y=True)


def build_mask(g, x, pool):
    condition = g.binary(g.pick("less", "equal"), g.input(type_of(x).with_dtype("i32"), 0, 2), 1)
    return g.select(condition, x, _sample_other_operand(g, x, pool)) if type_of(x).rank < 6 else x


def build_float_conversion(g, x, pool):
    return g.dequantize(x) if type_of(x).quantization else g.cast(g.cast(x, g.pick("i32", "i64")), "f32")


def build_unsupported_op(g, x, pool):
    """An op that no accelerator supports and no rule legalizes."""
    return g.cast(g.binary("bitwise_xor", x, 5), "f32")


def build_loop(g, x, pool):
    """`while` with a constant or an input-dependent trip count."""
    counter, symbols = TensorType((), "i32"), [f"loop_{len(g.created)}_{part}" for part in ("cond", "body")]
    for symbol in symbols:
        inner = Graph(g.between(0, 1 << 30), module=g.module, symbol=symbol)
        step, value = inner.input(counter), inner.input(type_of(x))
        if symbol == symbols[0]:
            inner.close(inner.binary("less", step, 3))
        else:
            inner.close(inner.binary("add", step, 1), inner.unary("tanh", inner.binary("add", value, 0.5)))
    names = {
        f"{part}_subgraph": ir.FlatSymbolRefAttr.get(s, g.context)
        for part, s in zip(("cond", "body"), symbols, strict=True)
    }
    return g.opaque("while", [g.operand(counter, 0, 2, 0.6), x], [to_mlir(counter, g.context), x.type], **names)[1]


def build_variable(g, x, pool):
    """A running sum that carries over from call to call."""
    resource = ir.Type.parse("tensor<!tf_type.resource>", g.context)
    names = {"container": "", "shared_name": f"sum_{len(g.created)}"}
    start = Graph(0, module=g.module, symbol=f"start_{len(g.created)}", private=False)
    start.opaque(
        "assign_variable", [*start.opaque("var_handle", [], [resource], **names), start.weights(type_of(x))], []
    )
    start.close()
    g.opaque("call_once", [], [], session_init_function=f"start_{len(g.created)}")
    (handle,) = g.opaque("var_handle", [], [resource], **names)
    total = g.binary("add", *g.opaque("read_variable", [handle], [x.type]), x)
    g.opaque("assign_variable", [handle, total], [])
    return total


_COMMON_BUILDERS = (
    build_reshape,
    build_reshape,
    build_transpose,
    build_slice,
    build_concatenation,
    build_pad,
    build_gather,
    build_broadcast,
    build_reverse,
    build_unpack,
    build_arithmetic,
    build_arithmetic,
    build_reduction,
)
BUILDERS_BY_ELEMENT = {
    "f32": (
        *_COMMON_BUILDERS,
        build_activation,
        build_activation,
        build_linear,
        build_convolution,
        build_convolution,
        build_matmul,
        build_mask,
    ),
    "i32": (*_COMMON_BUILDERS, build_mask, build_float_conversion, build_unsupported_op),
    "qi8": (*_COMMON_BUILDERS, build_float_conversion),
}


def build_random_graph(g, step_count, *, stateful=False):
    """The results of a graph of about `step_count` ops."""
    pool = [
        g.input(g.tensor(g.shape(g.pick(2, 3, 4, 4)), g.pick("f32", "f32", "i32", "qi8")))
        for _ in range(g.between(1, 2))
    ]
    results = []
    for _ in range(step_count):
        x = pool[-1] if g.chance(0.75) else g.pick(*pool)
        element = type_of(x).element
        value = g.pick(
            *BUILDERS_BY_ELEMENT[element], *((build_loop, build_variable) if stateful and element == "f32" else ())
        )(g, x, pool)
        if value not in pool:
            results.append(value)
            if shape_of(value) and np.prod(shape_of(value)) <= _MAX_ELEMENTS:
                pool.append(value)
    return [value for value in results if next(iter(value.uses), None) is None] or [g.binary("add", pool[0], pool[0])]
