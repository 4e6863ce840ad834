"""Seeded generators of fused recurrent ops."""

import numpy as np

from op_cases import RULE_GENERATORS, register_generator
from tac.ir.types import Quantization, TensorType, to_mlir
from tac.tflite.model import LSTM_INTERMEDIATES

RULE_GENERATORS |= {"decompose_lstm": [], "decompose_rnn": [], "decompose_svdf": []}
"""State shows only over several calls, so test/passes/test_state.py tests these."""


def create_tensor(*shape):
    return TensorType(shape, "f32")


def build_state(g, tensor):
    return g.opaque("variable", [], [to_mlir(tensor, g.context)], is_variable=True)[0]


def build_fused_op(g, op_name, operands, results, **options):
    operands = [g.none() if value is None else value for value in operands]
    return g.opaque(op_name, operands, [to_mlir(tensor, g.context) for tensor in results], **options)


class Layer:
    """Seeded dimensions and options, which the directions of one op share."""

    def __init__(self, g, op_name, storage):
        self.g, self.op_name, self.storage = g, op_name, storage or g.pick("f32", "f32", "f16", "i8")
        self.batch_size, self.depth = g.pick(1, 1, 2, 3), g.between(2, 9)
        self.leading_shape = (self.batch_size,)
        self.options = {
            "fused_activation_function": g.pick("TANH", "TANH", "RELU6", "RELU_N1_TO_1"),
            "asymmetric_quantize_inputs": self.storage == "i8" and g.chance(0.5),
        }
        if "sequence" in op_name:
            self.options["time_major"] = g.chance(0.5)
            self.leading_shape = (self.batch_size, g.between(1, 4))[:: -1 if self.options["time_major"] else 1]

    def build_input(self):
        return self.g.input(create_tensor(*self.leading_shape, self.depth))

    def build_weights(self, *shape):
        g = self.g
        if self.storage == "i8":
            quantization = Quantization.of([float(np.float32(g.rng.uniform(0.002, 0.006)))], [0])
            return g.constant(g.rng.integers(-127, 128, shape).astype(np.int8), quantization)
        weights = g.weights(TensorType(shape, self.storage), -0.7, 0.7)
        return g.dequantize(weights) if self.storage == "f16" else weights

    def build_bias(self, size):
        return self.g.weights(create_tensor(size), -1, 1)

    def build_op(self, operands, widths):
        if len(widths) == 2:
            self.options["merge_outputs"] = self.g.chance(0.5)
            widths = [sum(widths)] if self.options["merge_outputs"] else widths
        results = [create_tensor(*self.leading_shape, width) for width in widths]
        return build_fused_op(self.g, self.op_name, operands, results, **self.options)


@register_generator("lstm", "unidirectional_sequence_lstm", "bidirectional_sequence_lstm")
def build_lstm(g, op_name, storage=None):
    layer, is_bidirectional = Layer(g, op_name, storage), op_name.startswith("bi")
    cell_count, is_cifg, has_peepholes, has_projection = g.between(3, 9), *(g.chance(0.4) for _ in range(3))
    width = g.between(2, 7) if has_projection else cell_count
    is_diagonal = op_name.startswith("uni") and layer.storage == "f32" and not has_projection and g.chance(0.4)
    layer.options |= {"cell_clip": g.pick(0.0, 0.3, 10.0), "proj_clip": g.pick(0.0, 0.2)}
    if is_diagonal:
        layer.options["diagonal_recurrent_tensors"] = True

    def build_gates(build, *shape, count=4):
        return [None if is_cifg else build(*shape), *(build(*shape) for _ in range(count - 1))]

    def build_direction():
        return [
            *build_gates(layer.build_weights, cell_count, layer.depth),
            *build_gates(layer.build_weights, *((cell_count,) if is_diagonal else (cell_count, width))),
            *(build_gates(layer.build_weights, cell_count, count=3) if has_peepholes else [None] * 3),
            *build_gates(layer.build_bias, cell_count),
            layer.build_weights(width, cell_count) if has_projection else None,
            layer.build_bias(width) if has_projection and g.chance(0.5) else None,
        ]

    directions = range(1 + is_bidirectional)
    operands = [layer.build_input(), *(value for _ in directions for value in build_direction())]
    operands += [build_state(g, create_tensor(layer.batch_size, n)) for _ in directions for n in (width, cell_count)]
    if not is_bidirectional:
        operands += build_gates(layer.build_bias, cell_count) if g.chance(0.4) else [None] * 4
    elif g.chance(0.4):
        operands += [layer.build_input()]
        operands += [value for _ in directions for value in build_gates(layer.build_weights, cell_count, layer.depth)]
    else:
        operands += [layer.build_input() if g.chance(0.5) else None, *[None] * 8]
    return layer.build_op(operands, [width for _ in directions])


@register_generator("rnn", "unidirectional_sequence_rnn", "bidirectional_sequence_rnn")
def build_rnn(g, op_name, storage=None):
    layer, widths = Layer(g, op_name, storage), [g.between(2, 9) for _ in range(1 + op_name.startswith("bi"))]
    operands = [layer.build_input()]
    for width in widths:
        operands += [layer.build_weights(width, layer.depth), layer.build_weights(width, width)]
        operands += [layer.build_bias(width), build_state(g, create_tensor(layer.batch_size, width))]
    if len(widths) == 2 and g.chance(0.4):
        operands += [layer.build_input(), *(layer.build_weights(width, layer.depth) for width in widths)]
    elif len(widths) == 2:
        operands += [layer.build_input() if g.chance(0.5) else None, None, None]
    return layer.build_op(operands, widths)


@register_generator("svdf")
def build_svdf(g, op_name, storage=None):
    layer, rank, unit_count, memory_size = Layer(g, op_name, storage), *(g.between(1, limit) for limit in (3, 5, 4))
    layer.options["rank"], filter_count = rank, rank * unit_count
    operands = [
        layer.build_input(),
        layer.build_weights(filter_count, layer.depth),
        layer.build_weights(filter_count, memory_size),
        layer.build_bias(unit_count) if g.chance(0.7) else None,
        build_state(g, create_tensor(layer.batch_size, filter_count * memory_size)),
    ]
    return layer.build_op(operands, [unit_count])


def create_quantized(shape, dtype, scale, zero_point=0):
    return TensorType(shape, dtype, Quantization.of([float(np.float32(scale))], [zero_point]))


def build_integer_lstm(g):
    """With int8 activations and an int16 cell state, as LiteRT's converter quantizes it."""
    sequence, hidden = create_quantized((1, 6, 8), "i8", 0.02, 3), create_quantized((1, 8), "i8", 1 / 128, -2)
    operands = [g.input(sequence), *(g.weights(create_quantized((8, 8), "i8", 0.004), -0.5, 0.5) for _ in range(8))]
    operands += [None] * 3 + [g.weights(create_quantized((8,), "i32", 0.02 * 0.004), -1, 1) for _ in range(4)]
    operands += [None, None, build_state(g, hidden), build_state(g, create_quantized((1, 8), "i16", 2**-12))]
    options = dict.fromkeys(LSTM_INTERMEDIATES[:4], create_tensor(0)) | {LSTM_INTERMEDIATES[4]: hidden.with_shape([0])}
    options |= {"fused_activation_function": "TANH", "cell_clip": 10.0}
    operands += [None] * 4
    return build_fused_op(g, "unidirectional_sequence_lstm", operands, [hidden.with_shape((1, 6, 8))], **options)


def build_integer_svdf(g):
    operands = [
        g.input(create_quantized((2, 8), "i8", 0.02, 3)),
        g.weights(create_quantized((12, 8), "i8", 0.008), -1, 1),
        g.weights(create_quantized((12, 3), "i16", 2**-14), -1, 1),
        g.weights(create_quantized((6,), "i32", 2**-27), -1, 1),
        build_state(g, create_quantized((2, 36), "i16", 2**-13)),
    ]
    result = create_quantized((2, 6), "i8", 0.05, -20)
    return build_fused_op(g, "svdf", operands, [result], fused_activation_function="RELU", rank=2)
