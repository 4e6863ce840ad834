"""Seeded attention blocks, rotary embeddings and unrolled recurrences, in the forms that converters write."""

from functools import partial, reduce

import numpy as np

from helpers import f32
from op_cases import RULE_GENERATORS, register_generator, sample_activation
from tac.ir.builder import replace_dimension
from tac.ir.types import Quantization, TensorType, shape_of, type_of
from tac.rewrites.selections import build_split

RULE_GENERATORS |= {
    "activate_before_split": ["unrolled_lstm"],
    "batch_projections_over_time": ["unrolled_lstm", "unrolled_gru"],
    "flatten_attention": ["attention_block"],
    "fuse_tanh_gelu": ["tanh_gelu"],
    "merge_heads_by_convolution": ["output_projection"],
    "merge_rotated_channels": ["rotated_halves", "partial_rotation"],
    "merge_sibling_slices": ["time_steps"],
    "move_forget_gate_first": ["batched_lstm"],
    "reassociate_gated_updates": ["unrolled_gru"],
    "rotate_before_split": ["split_rotation"],
    "rotate_channels_by_gather": ["channel_rotation"],
    "stack_head_projections": ["head_projections"],
}


def add_weights(g, channel_count, depth, element="f32"):
    """`element` is f32, f16 (behind a dequantize) or qi8 (with one scale, or one for each channel)."""
    if element != "qi8":
        weights = g.weights(TensorType((channel_count, depth), element), -0.5, 0.5)
        return weights if element == "f32" else g.dequantize(weights)
    count = g.pick(1, channel_count)
    scales = np.float32(g.rng.uniform(0.002, 0.004, count)).tolist()
    stored = g.rng.integers(-127, 128, (channel_count, depth), np.int8)
    return g.constant(stored, Quantization.of(scales, [0] * count, 0 if count > 1 else None))


def add_bias(g, channel_count):
    return g.weights(f32(channel_count), -1, 1) if g.chance(0.6) else g.none()


def project(g, x, channel_count, element="f32"):
    return g.linear(x, add_weights(g, channel_count, shape_of(x)[-1], element), add_bias(g, channel_count))


def split_heads(g, x, head_size, permutation=(0, 2, 1, 3)):
    return g.transpose(g.reshape(x, (*shape_of(x)[:2], -1, head_size)), permutation)


def merge_heads(g, x):
    return g.reshape(g.transpose(x, (0, 2, 1, 3)), (shape_of(x)[0], shape_of(x)[2], -1))


def split_channels(g, x, sizes, use_slices):
    axis = type_of(x).rank - 1
    if use_slices:
        return [g.slice_axis(x, axis, sum(sizes[:index]), size) for index, size in enumerate(sizes)]
    return build_split(g, x, axis, sizes)


@register_generator("head_projections")
def build_head_projections(g, _):
    x, head_size = g.input(f32(g.pick(1, 1, 2), g.pick(1, 3, 6), 8)), g.pick(2, 4)
    element = "f32" if g.edge_values else g.pick("f32", "f16", "qi8")
    sizes = [head_size * count for count in g.pick((2, 2, 2), (3, 3, 3), (4, 2, 2), (2, 1, 1))]
    if len(set(sizes)) == 1 and g.chance(0.4):  # The queries, keys and values of each head are adjacent.
        stacked = g.reshape(project(g, x, sum(sizes), element), (*shape_of(x)[:2], -1, 3 * head_size))
        parts = [g.reshape(part, (*shape_of(x)[:2], -1)) for part in split_channels(g, stacked, [head_size] * 3, True)]
    elif g.chance(0.4):
        parts = split_channels(g, project(g, x, sum(sizes), element), sizes, g.chance(0.5))
    else:
        parts = [project(g, x, size, element) for size in sizes]
    queries, keys, values = (g.binary("mul", part, 0.3) if g.chance(0.3) else part for part in parts)
    if shape_of(x)[1] == 6:  # Interleaved windows.
        queries, keys, values = (
            g.reshape(g.transpose(g.reshape(part, (-1, 3, 2, size)), (0, 2, 1, 3)), (-1, 3, size))
            for part, size in zip((queries, keys, values), sizes, strict=True)
        )
    if g.chance(0.25):
        return [
            g.unary("abs", g.reshape(part, (*shape_of(part)[:2], -1, head_size))) for part in (queries, keys, values)
        ]
    heads = [
        split_heads(g, queries, head_size),
        split_heads(g, keys, head_size, (0, 2, 3, 1)),
        split_heads(g, values, head_size),
    ]
    return [g.unary("abs", g.reshape(item, (-1, *shape_of(item)[2:])) if g.chance(0.3) else item) for item in heads]


@register_generator("output_projection")
def build_output_projection(g, _):
    batch_size, head_count, length, head_size = shape = g.pick(1, 2), g.pick(2, 4), g.pick(2, 5), g.pick(3, 4)
    source_shape = g.pick(
        shape,
        (1, batch_size * head_count, length, head_size),
        (batch_size * head_count, length, head_size),
        (1, batch_size * head_count // 2, 2 * length, head_size),
    )
    tensor = g.tensor(source_shape, g.pick("f32", "f32", "qi8"))
    x, result = merge_heads(g, g.reshape(g.input(tensor), shape)), g.tensor((batch_size, length, 6), tensor.element)
    weights, bias = (
        add_weights(g, 6, head_count * head_size, "qi8" if tensor.quantization else g.pick("f32", "f16")),
        add_bias(g, 6),
    )
    if tensor.quantization:
        own = type_of(weights).quantization
        scales = [float(np.float32(scale * tensor.quantization.scales[0])) for scale in own.scales]
        bias = g.constant(g.rng.integers(-999, 999, 6, np.int32), Quantization.of(scales, own.zero_points, own.axis))
    options = {
        "fused_activation_function": sample_activation(g, tensor),
        "keep_num_dims": True,
        "weights_format": "DEFAULT",
    }
    return g.op("fully_connected", [x, weights, bias], result, **options)


def repeat_heads(g, x, count):
    batch_size, head_count, *matrix = shape_of(x)
    tiled = g.tile(g.reshape(x, (batch_size, head_count, 1, -1)), (1, 1, count, 1))
    return g.reshape(tiled, (batch_size, head_count * count, *matrix))


def multiply_at_rank_3(g, left, right):
    product = g.matmul(*(g.reshape(value, (-1, *shape_of(value)[2:])) for value in (left, right)))
    return g.reshape(product, (*shape_of(left)[:3], -1))


def attend(g, queries, keys, values, apply_mask):
    count = shape_of(queries)[1] // shape_of(keys)[1]
    keys = g.transpose(g.binary("mul", repeat_heads(g, keys, count), 0.5), (0, 1, 3, 2))
    probabilities = g.unary("softmax", apply_mask(multiply_at_rank_3(g, queries, keys)), beta=1.0)
    if g.chance(0.3):
        grouped = g.reshape(probabilities, (*shape_of(values)[:2], -1, shape_of(values)[2]))
        return g.reshape(g.matmul(grouped, values), shape_of(queries))
    return multiply_at_rank_3(g, probabilities, repeat_heads(g, values, count))


def sample_mask(g, shape):
    """A function that applies one mask to the scores of any number of layers."""
    mask_shape = [size if g.chance(0.6) else 1 for size in shape[:3]] + [shape[3]]
    if g.chance(0.4):
        bias = g.operand(f32(*mask_shape[g.pick(0, 0, 2) :]), -3, 3, constant=0.5)
        return lambda scores: g.binary("add", g.binary("mul", scores, 0.5), bias)
    is_visible = g.input(TensorType(tuple(mask_shape), "i1"))
    visibility = np.tri(*shape[2:], g.pick(0, shape[3]), dtype=bool)
    is_visible = g.binary("logical_and", g.constant(visibility[None, None]), is_visible)
    lowest, zero = g.full((), np.finfo(np.float32).min, f32()), g.full((), 0, f32())
    if g.chance(0.3):
        return lambda scores: g.select(is_visible, scores, lowest)
    mask = g.select(is_visible, zero, lowest)
    is_row_masked = g.binary("less_equal", g.reduce("reduce_max", mask, [3]), lowest)
    return lambda scores: g.select(is_row_masked, zero, g.binary("add", scores, mask))


@register_generator("attention_block")
def build_attention_blocks(g, _):
    batch_size, key_heads, group_size, length = g.pick(1, 1, 2), g.pick(1, 2), g.pick(1, 2, 3), g.pick(1, 3, 4)
    x = g.input(f32(batch_size, key_heads * group_size, length, 4), -2, 2)
    apply_mask = sample_mask(g, (*shape_of(x)[:3], 5))
    for _ in range(g.pick(1, 2)):
        x = attend(
            g,
            x,
            g.input(f32(batch_size, key_heads, 5, 4), -2, 2),
            g.input(f32(batch_size, key_heads, 5, 4)),
            apply_mask,
        )
    return x


@register_generator("tanh_gelu")
def build_tanh_gelu(g, _):
    def multiply(*factors):
        return reduce(partial(g.binary, "mul"), factors)

    x = g.input(f32(*g.shape(g.pick(1, 2, 3))))
    if g.chance(0.5):
        argument = multiply(x, 0.79788456, g.binary("add", multiply(x, 0.044715, x), 1.0))
    else:
        cube = g.binary("pow", x, 3.0) if g.chance(0.5) else multiply(x, x, x)
        argument = multiply(g.binary("add", x, multiply(cube, 0.044715)), 0.7978845608)
    gate = g.binary("add", g.unary("tanh", argument), 1.0)
    return multiply(x, 0.5, gate) if g.chance(0.5) else multiply(gate, 0.5, x)


def negate(g, x):
    return g.unary("neg", x) if g.chance(0.5) else g.binary("mul", x, -1.0)


@register_generator("channel_rotation")
def build_channel_rotation(g, _):
    half = g.pick(2, 3, 4)
    x = g.input(f32(*g.shape(g.pick(1, 2, 3)), 2 * half))
    axis = type_of(x).rank - 1
    if g.chance(0.5):
        return g.concat([negate(g, g.slice_axis(x, axis, half, half)), g.slice_axis(x, axis, 0, half)], axis)
    even, odd = (g.slice_axis(x, axis, start, half, 2) for start in (0, 1))
    return g.concat([g.reshape(part, (-1, half, 1)) for part in (negate(g, odd), even)], 2)


@register_generator("rotated_halves")
def build_rotated_halves(g, _):
    shape, constant = (*g.shape(3), g.pick(2, 3, 4)), g.pick(0, 1)
    first, second = split_channels(g, g.input(f32(*shape[:3], 2 * shape[3])), [shape[3]] * 2, use_slices=True)
    cos, sin = (g.operand(f32(*replace_dimension(shape, 1, 1)), -1, 1, constant) for _ in range(2))
    terms = [g.binary("mul", second, cos), g.binary("mul", sin, first)][:: g.pick(1, -1)]
    return g.concat(
        [g.binary("sub", g.binary("mul", first, cos), g.binary("mul", second, sin)), g.binary("add", *terms)], 3
    )


@register_generator("partial_rotation")
def build_partial_rotation(g, _):
    x, constant = g.input(f32(*g.shape(3), 20)), g.pick(0, 1)
    start, passed_size = g.pick(0, 8), g.pick(2, 8)
    rotated, passed = g.slice_axis(x, 3, start, 4), g.slice_axis(x, 3, start + 4, passed_size)
    cos, sin = (g.operand(f32(1, 1, shape_of(x)[2], 4), -1, 1, constant) for _ in range(2))
    swapped = g.binary("mul", g.gather(rotated, g.ints([1, 0, 3, 2]), 3), g.constant(np.float32([-1, 1, -1, 1])))
    return g.concat([g.binary("add", g.binary("mul", rotated, cos), g.binary("mul", swapped, sin)), passed], 3)


@register_generator("split_rotation")
def build_split_rotation(g, _):
    sizes, constant = g.pick((2, 2, 2), (4, 1, 1), (1, 3), (1, 2, 1)), g.pick(0, 1)
    parts = build_split(g, g.input(f32(g.pick(1, 2), sum(sizes), 3, 4)), 1, sizes)
    cos, sin = (g.operand(f32(*g.pick((1, 1, 3, 4), (3, 4))), -1, 1, constant) for _ in range(2))
    start = g.between(0, len(sizes) - 2)
    for index in (start, start + 1):
        rotated = g.binary("mul", g.gather(parts[index], g.ints([2, 3, 0, 1]), 3), sin)
        parts[index] = g.binary("add", g.binary("mul", parts[index], cos), rotated)
    return parts


def sample_time_steps(g, width, element="f32"):
    """The [batch, width] steps of a batch-major or time-major sequence."""
    batch_size, step_count, axis = g.pick(1, 1, 3), g.pick(2, 4), g.pick(0, 1)
    x = g.input(g.tensor((batch_size, step_count, width) if axis else (step_count, batch_size, width), element))
    if g.chance(0.4):
        return g.ops(
            "unpack", [x], [type_of(x).with_shape((batch_size, width))] * step_count, num=step_count, axis=axis
        )
    steps = [
        g.slice_axis(x, axis, index, 1) if g.chance(0.5) else g.gather(x, g.ints([index]), axis)
        for index in range(step_count)
    ]
    return [g.reshape(step, (batch_size, width)) for step in steps]


@register_generator("time_steps")
def build_time_steps(g, _):
    steps, count = sample_time_steps(g, 6, g.pick("f32", "qi8", "i32")), g.pick(1, 2, 3)
    parts = [part for step in steps for part in split_channels(g, step, [6 // count] * count, g.chance(0.5))]
    return g.concat(parts[::-1], 1)


@register_generator("unrolled_lstm")
def build_unrolled_lstm(g, _):
    steps, size, use_slices = sample_time_steps(g, 5), g.pick(3, 4), g.chance(0.5)
    weights = add_weights(g, 4 * size, 5, "f32" if g.edge_values else g.pick("f32", "f16", "qi8"))
    recurrent_weights, bias = add_weights(g, 4 * size, size), add_bias(g, 4 * size)
    cell, state = g.input(f32(shape_of(steps[0])[0], size), -1, 1), None
    for step in steps:
        gates = g.linear(step, weights, add_bias(g, 4 * size) if state is None and g.chance(0.5) else bias)
        gates = gates if state is None else g.binary("add", gates, g.linear(state, recurrent_weights, g.none()))
        names = ("logistic", "logistic", "tanh", "logistic")
        input_gate, forget_gate, candidate, output_gate = map(
            g.unary, names, split_channels(g, gates, [size] * 4, use_slices)
        )
        cell = g.binary("add", g.binary("mul", forget_gate, cell), g.binary("mul", input_gate, candidate))
        state = g.binary("mul", output_gate, g.unary("tanh", cell))
    return state


@register_generator("batched_lstm")
def build_batched_lstm(g, _):
    batch_size, step_count, size = g.pick(1, 2), g.pick(1, 3), g.pick(2, 4)
    element = "f32" if g.edge_values else g.pick("f32", "f16", "qi8")
    steps = build_split(g, project(g, g.input(f32(batch_size, step_count, 5)), 4 * size, element), 1, [1] * step_count)
    weights, bias = add_weights(g, 4 * size, size), add_bias(g, 4 * size)
    cell, state = (g.input(f32(batch_size, size), -1, 1) for _ in range(2))
    for step in steps:
        gates = g.binary("add", g.reshape(step, (batch_size, -1)), g.linear(state, weights, bias))
        gates = g.unary("logistic", g.binary("mul", gates, g.weights(f32(4 * size), 1, 2)))
        input_gate, forget_gate, candidate, output_gate = build_split(g, gates, 1, [size] * 4)
        cell = g.binary("add", g.binary("mul", forget_gate, cell), g.binary("mul", input_gate, candidate))
        state = g.binary("mul", output_gate, g.unary("tanh", cell))
    return state


@register_generator("unrolled_gru")
def build_unrolled_gru(g, _):
    steps, size, is_torch = sample_time_steps(g, 5), g.pick(3, 4), g.chance(0.5)
    weights, recurrent_weights, bias = (
        add_weights(g, 3 * size, 5),
        add_weights(g, 3 * size, size),
        add_bias(g, 3 * size),
    )
    states = [g.unary("tanh", g.input(f32(shape_of(steps[0])[0], size), -2, 2))]
    for step in steps:
        inputs = split_channels(g, g.linear(step, weights, bias), [size] * 3, use_slices=is_torch)
        hidden = split_channels(g, g.linear(states[-1], recurrent_weights, g.none()), [size] * 3, use_slices=True)
        update, reset = (g.unary("logistic", g.binary("add", inputs[index], hidden[index])) for index in (0, 1))
        candidate = g.unary("tanh", g.binary("add", inputs[2], g.binary("mul", reset, hidden[2])))
        if is_torch:
            terms = g.binary("mul", g.binary("sub", states[-1], candidate), update), candidate
        else:
            complement = g.binary("sub", g.full((), 1, f32()), update)
            terms = g.binary("mul", update, states[-1]), g.binary("mul", complement, candidate)
        states.append(g.binary("add", *terms))
    return g.concat(states[1:], 1)
