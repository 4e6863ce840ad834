"""Synthetic models for the benchmark. In most, three of five operators need a rewrite for the GPU."""

import numpy as np

import generator_path  # noqa: F401
from graphs import Graph
from tac.ir.types import Quantization, TensorType, shape_of, type_of


def _build_block(graph, x):
    """Five operators on [1, n]; the GPU rejects the first, the second and the fourth."""
    tensor = type_of(x)
    x = graph.op("expand_dims", [x, graph.ints(0)], tensor.with_shape((1, *tensor.shape)))
    x = graph.unary("tanh", graph.op("squeeze", [x], tensor))
    return graph.binary("add", graph.unary("softmax", x, beta=float(graph.pick(0.5, 2.0))), graph.weights(tensor))


def _create_input(graph, width=16):
    return graph.input(TensorType((1, width), "f32"))


def build_chain(graph, op_count):
    x = _create_input(graph)
    for _ in range(op_count // 5):
        x = _build_block(graph, x)
    return [x]


def build_fan_out(graph, op_count):
    x = _create_input(graph)
    return [graph.concat([_build_block(graph, x) for _ in range(op_count // 5)], 0)]


def build_alternating(graph, op_count):
    """Every other op is one that no rule can legalize, so there are half as many partitions as operators."""
    x = graph.input(TensorType((1, 16), "i32"))
    for _ in range(op_count // 2):
        x = graph.binary("bitwise_xor", graph.binary("add", x, 3), 5)
    return [x]


def build_weights(graph, megabytes):
    """Layers of 16 MB, or one smaller."""
    width = min(2048, int((megabytes << 18) ** 0.5))
    x, matrix = _create_input(graph, width), np.float32(graph.rng.normal(0, width**-0.5, (width, width)))
    for layer in range(max(megabytes // 16, 1)):
        matrix[0, 0] = layer  # Equal weights would be stored once.
        x = _build_block(graph, graph.linear(x, graph.constant(matrix), graph.none()))
    return [x]


def build_per_axis(graph, channels):
    x, outputs = _create_input(graph, 256), []
    for _ in range(8):
        scales = Quantization.of(np.float32(graph.rng.uniform(0.001, 0.01, channels)).tolist(), [0] * channels, 0)
        table = graph.constant(graph.rng.integers(-127, 128, (channels, shape_of(x)[1]), np.int8), scales)
        outputs.append(_build_block(graph, graph.linear(x, table, graph.none())))
    return outputs


BUILDERS = {
    builder.__name__.removeprefix("build_"): builder
    for builder in (build_chain, build_fan_out, build_alternating, build_weights, build_per_axis)
}


def build_workload(name):
    """`name` is a builder's and its size, as in chain-10000."""
    builder, _, size = name.rpartition("-")
    graph = Graph(0)
    graph.close(*BUILDERS[builder](graph, int(size)))
    return graph.module
