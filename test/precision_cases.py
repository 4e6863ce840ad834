"""Graphs that overflow fp16 in their own form. Each function takes a builder and the input's standard deviation."""

import numpy as np

from helpers import f32
from op_cases import RULE_GENERATORS, register_generator
from tac.ir.types import TensorType, shape_of, type_of
from tac.runtime.cpu import CpuModel

EPSILON = 1e-5


def run_calls_on_cpu(model, calls):
    return [CpuModel(model).run(inputs)["out0"] for inputs in calls]


def compute_error(expected_outputs, actual_outputs):
    """The largest difference relative to the largest expected magnitude, in the worst call."""
    errors = [
        np.abs(np.float64(actual).ravel() - np.float64(expected).ravel()).max() / max(np.abs(expected).max(), 1e-30)
        for expected, actual in zip(expected_outputs, actual_outputs, strict=True)
    ]
    return np.nan_to_num(errors, nan=np.inf).max()


def add_input(g, shape, deviation, mean=0.0):
    values = np.clip(g.rng.normal(mean, deviation, shape), -65504, 65504).astype(np.float16)
    return g.input(f32(*shape), values=values.astype(np.float32))


def add_weights(g, shape, deviation=1.0, mean=0.0):
    return g.constant(np.float32(g.rng.normal(mean, deviation, shape)))


def square(g, x):
    return g.binary("mul", x, x)


def reduce_and_drop_axes(g, name, x, axes):
    shape = [size for axis, size in enumerate(shape_of(x)) if axis not in axes]
    return g.op(name, [x, g.ints(axes)], type_of(x).with_shape(shape), keep_dims=False)


def compute_inverse_deviation(g, variance):
    return g.unary("rsqrt", g.binary("add", variance, EPSILON))


def apply_rms_norm(g, x):
    return g.binary("mul", x, compute_inverse_deviation(g, g.reduce("mean", square(g, x), [type_of(x).rank - 1])))


def apply_torch_layer_norm(g, x):
    row_shape = (*shape_of(x)[:2], 1)
    mean = reduce_and_drop_axes(g, "mean", x, [0, 2])
    variance = reduce_and_drop_axes(g, "mean", g.binary("squared_difference", x, g.reshape(mean, row_shape)), [0, 2])
    scale = compute_inverse_deviation(g, variance)
    offset = g.binary("sub", g.full((), 0, f32()), g.binary("mul", scale, mean))
    return g.binary("add", g.binary("mul", x, g.reshape(scale, row_shape)), g.reshape(offset, row_shape))


def build_torch_layer_norm(g, deviation):
    return apply_torch_layer_norm(g, add_input(g, (1, 6, 40), deviation))


def build_keras_layer_norm(g, deviation):
    x = add_input(g, (2, 3, 30), deviation)
    mean = g.reduce("mean", x, [2])
    variance = g.reduce("mean", g.binary("squared_difference", x, mean), [2])
    scale = g.binary("mul", compute_inverse_deviation(g, variance), add_weights(g, (30,), 0.1, 1))
    return g.binary(
        "add", g.binary("mul", x, scale), g.binary("sub", add_weights(g, (30,)), g.binary("mul", mean, scale))
    )


def build_moments_layer_norm(g, deviation):
    x = add_input(g, (4, 32), deviation)
    mean = g.reduce("mean", x, [1])
    variance = g.binary("sub", g.reduce("mean", g.unary("square", x), [1]), g.unary("square", mean))
    return g.binary("mul", g.binary("sub", x, mean), compute_inverse_deviation(g, g.binary("maximum", variance, 0)))


def build_unbiased_layer_norm(g, deviation):
    x = add_input(g, (1, 2, 3, 24), deviation)
    centered = g.binary("sub", x, g.binary("div", g.reduce("sum", x, [3]), 24))
    variance = g.binary("mul", g.reduce("sum", g.binary("pow", centered, 2), [3]), 1 / 23)
    return g.binary("div", centered, g.unary("sqrt", g.binary("add", variance, EPSILON)))


def build_layer_norm_with_outer_epsilon(g, deviation):
    x = add_input(g, (1, 5, 16), deviation)
    centered = g.binary("sub", x, g.reduce("mean", x, [2]))
    return g.binary("div", centered, g.binary("add", g.unary("sqrt", g.reduce("mean", square(g, centered), [2])), 1e-6))


def build_modulated_rms_norm(g, deviation):
    x, gain = add_input(g, (1, 5, 16), deviation), add_input(g, (1, 1, 16), 1)
    return g.binary("mul", x, g.binary("mul", compute_inverse_deviation(g, g.reduce("mean", square(g, x), [2])), gain))


def build_rms_norm(g, deviation):
    return apply_rms_norm(g, add_input(g, (1, 4, 18), deviation))


def build_channels_first_group_norm(g, deviation):
    x = add_input(g, (1, 8, 4, 4), deviation)
    groups = g.reshape(x, (1, 2, 4, 16))
    mean = g.reduce("mean", groups, [2, 3])
    variance = g.reduce("mean", square(g, g.binary("sub", groups, mean)), [2, 3])
    scale = g.binary("mul", compute_inverse_deviation(g, variance), add_weights(g, (1, 2, 4, 1), 0.1, 1))
    offset = g.binary("add", g.binary("mul", g.binary("mul", mean, -1), scale), add_weights(g, (1, 2, 4, 1)))
    return g.binary("add", g.binary("mul", x, g.reshape(scale, (1, 8, 1, 1))), g.reshape(offset, (1, 8, 1, 1)), "RELU")


def build_channels_last_group_norm(g, deviation):
    groups = g.reshape(add_input(g, (2, 4, 4, 6), deviation), (2, 4, 4, 2, 3))
    centered = g.binary("sub", groups, g.reduce("mean", groups, [1, 2, 4]))
    scale = compute_inverse_deviation(g, g.reduce("mean", square(g, centered), [1, 2, 4]))
    return g.reshape(g.binary("mul", centered, scale), (2, 4, 4, 6))


def build_instance_norm(g, deviation):
    x = add_input(g, (1, 5, 5, 3), deviation)
    centered = g.binary("sub", x, g.reduce("mean", x, [1, 2]))
    variance = g.reduce("mean", square(g, centered), [1, 2])
    return g.binary("mul", centered, g.binary("pow", g.binary("add", variance, EPSILON), -0.5))


def compute_norm(g, x):
    return g.unary("sqrt", reduce_and_drop_axes(g, "sum", square(g, g.unary("abs", x)), [1]))


def build_torch_l2_norm(g, deviation):
    x = add_input(g, (3, 96), deviation)
    return g.binary("div", x, g.binary("maximum", g.reshape(compute_norm(g, x), (3, 1)), 1e-12))


def build_tensorflow_l2_norm(g, deviation):
    x = add_input(g, (3, 96), deviation)
    return g.binary("mul", x, g.unary("rsqrt", g.binary("maximum", g.reduce("sum", g.unary("square", x), [1]), 1e-12)))


def build_l2_normalization_op(g, deviation):
    return g.unary("l2_normalization", add_input(g, (3, 96), deviation), fused_activation_function="NONE")


def build_cosine(g, deviation):
    x, y = (add_input(g, (3, 64), deviation, deviation / 2) for _ in range(2))
    norms = g.binary("maximum", g.binary("mul", compute_norm(g, x), compute_norm(g, y)), 1e-8)
    return g.binary("div", reduce_and_drop_axes(g, "sum", g.binary("mul", x, y), [1]), norms)


def build_euclidean_distance(g, deviation):
    x, y = (add_input(g, (3, 16), deviation / 32) for _ in range(2))
    return g.unary("sqrt", g.reduce("sum", g.binary("squared_difference", x, y), [1]))


def build_nearest_centroid(g, deviation):
    x, centroids = add_input(g, (1, 8, 1, 16), deviation), add_input(g, (1, 1, 5, 16), deviation)
    distances = reduce_and_drop_axes(g, "sum", square(g, g.binary("sub", x, centroids)), [3])
    return g.op("arg_min", [distances, g.ints(2)], f32(1, 8).with_dtype("i32"))


def build_scaled_sum(g, deviation):
    return g.binary("mul", g.reduce("sum", add_input(g, (1, 16, 16, 4), deviation / 4, deviation), [1, 2]), 1 / 300)


def build_masked_mean(g, deviation):
    x = add_input(g, (1, 64, 8), deviation / 4, deviation)
    mask = g.cast(g.input(f32(1, 64, 1).with_dtype("i1")), "f32")
    count = g.binary("maximum", g.reduce("sum", mask, [1]), 1e-9)
    return g.binary("div", g.reduce("sum", g.binary("mul", x, mask), [1]), count)


def build_local_response(g, deviation):
    x = add_input(g, (1, 2, 2, 12), deviation)
    return g.unary("local_response_normalization", x, radius=2, bias=2.0, alpha=1e-3, beta=0.75)


FUSED_NORMALIZATIONS = [
    build_torch_layer_norm,
    build_keras_layer_norm,
    build_moments_layer_norm,
    build_unbiased_layer_norm,
    build_rms_norm,
    build_channels_first_group_norm,
    build_channels_last_group_norm,
    build_instance_norm,
]
SAFE_FORMS = [
    *FUSED_NORMALIZATIONS,
    build_layer_norm_with_outer_epsilon,
    build_modulated_rms_norm,
    build_torch_l2_norm,
    build_tensorflow_l2_norm,
    build_l2_normalization_op,
    build_cosine,
    build_euclidean_distance,
    build_nearest_centroid,
    build_scaled_sum,
    build_masked_mean,
    build_local_response,
]


def register_builders(rule_name, *builders):
    """Inputs are finite and at most 65504: beyond that, the original's own squares overflow f32."""

    def generate(g, _):
        return g.pick(*builders)(g, g.pick(0, 1e-6, 30_000) if g.edge_values else g.pick(0.1, 1, 10))

    register_generator(rule_name)(generate)
    RULE_GENERATORS[rule_name] = [rule_name]


def build_fused_chain(g, deviation):
    x = add_input(g, (2, g.between(2, 9)), deviation)
    centered = g.binary("sub", x, g.reduce("mean", x, [1]))
    return g.binary("mul", centered, compute_inverse_deviation(g, g.reduce("mean", square(g, centered), [1])))


def build_long_attention(g, deviation):
    length, adj_y = g.between(641, 3000), g.chance(0.5)
    weights = g.unary("softmax", add_input(g, (1, 2, length), deviation), beta=1.0)
    values = add_input(g, (1, 3, length) if adj_y else (1, length, 3), 1)
    return g.op("batch_matmul", [weights, values], f32(1, 2, 3), adj_x=False, adj_y=adj_y)


def build_vocabulary_projection(g, _):
    depth = g.pick(512, 518)
    table = g.constant(np.resize(np.float32(g.rng.uniform(-0.1, 0.1, 1009)), (8192, depth)))
    token_ids = g.input(TensorType((2,), "i32"), values=g.rng.integers(0, 8192, 2, np.int32))
    embeddings = g.op("embedding_lookup", [token_ids, table], f32(2, depth))
    return g.linear(g.unary("tanh", embeddings), table, g.none() if g.chance(0.5) else g.weights(f32(8192), -1, 1))


def build_masked_attention(g, deviation):
    """Scores are finite: in a fully masked row the guard drops them, where the CPU's sum would keep a NaN."""
    scores, is_visible = add_input(g, (2, 3, 2), deviation), g.input(f32(g.pick(1, 2), 3, 2).with_dtype("i1"))
    depth = g.pick(-1e5, -1e9, float(np.finfo(np.float32).min), -np.inf)
    for _ in range(g.pick(1, 2)):
        if g.chance(0.7):
            scores = g.binary("add", scores, g.select(is_visible, g.full((), 0, f32()), g.full((), depth, f32())))
        else:
            scores = g.select(is_visible, scores, g.full((), max(depth, -1e38), f32()))
        is_visible = g.reverse(is_visible, 1)
    return g.unary("softmax", scores, beta=1.0)


def build_spectrum(g, deviation):
    """The transform of a signal with an infinity is unspecified."""
    length, sample_count = g.pick(4, 8, 16), g.between(3, 20)
    signal, shape = add_input(g, (2, 1, sample_count), min(deviation, 1)), (2, 1, length // 2 + 1)
    spectrum = g.op("rfft2d", [signal, g.ints([1, length])], TensorType(shape, "complex<f32>"))
    return g.op(g.pick("complex_abs", "real", "imag"), [spectrum], f32(*shape))


register_builders("spectrum_by_matmul", build_spectrum)
register_builders("fuse_normalization", *FUSED_NORMALIZATIONS)
register_builders("fuse_centered_normalization", *FUSED_NORMALIZATIONS)
register_builders("scale_normalization_input", *FUSED_NORMALIZATIONS)
register_builders("center_normalization_input", build_fused_chain)
register_builders("scale_normalized_expression", build_cosine, build_torch_l2_norm, build_modulated_rms_norm)
register_builders("scale_euclidean_norm", build_euclidean_distance, build_tensorflow_l2_norm)
register_builders("scale_ranked_distances", build_nearest_centroid)
register_builders("scaled_sum_to_mean", build_scaled_sum, build_masked_mean)
register_builders("split_vocabulary_projection", build_vocabulary_projection)
register_builders("split_long_weighted_sum", build_long_attention)
for _name in ("clamp_infinite_mask", "clamp_sum_of_masks", "floor_masked_scores"):
    register_builders(_name, build_masked_attention)
register_builders("expand_local_response", build_local_response)  # The CPU's running sum spreads a NaN further.
