"""The graphs of `fuzz_rewrites.py`: the rules' own test patterns, between random ops, at varied scales and offsets."""

import math

import numpy as np

import generator_path  # noqa: F401
import random_graphs
from affine_cases import add_layer
from attention_cases import sample_mask
from cases import GENERATORS, RULE_GENERATORS
from graphs import Graph
from helpers import f32
from layout_cases import apply_random_op, apply_random_view
from precision_cases import SAFE_FORMS, reduce_and_drop_axes
from tac.ir.builder import replace_dimension
from tac.ir.ops import is_used
from tac.ir.types import TensorType, shape_of, type_of
from tac.rewrites.optimizations import OPTIMIZING

_MAX_ELEMENTS, _MAX_CHANNELS = 1500, 130
_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")
_OPS_WITHOUT_ACTIVATION = ("concatenation", "l2_normalization")
"""They have the attribute, but their CPU kernels reject any value other than NONE."""
_OPTIMIZER_PATTERNS = sorted(
    {name for stage in OPTIMIZING for rule in stage for name in RULE_GENERATORS.get(rule.name, ())}
)
_SINGLE_OP_PATTERNS = (
    "arg_max arg_min topk_v2 cumsum softmax log_softmax l2_normalization mean sum reduce_max strided_slice pack split "
    "unpack padv2 mirror_pad tile gather gather_nd conv_2d depthwise_conv_2d transpose_conv average_pool_2d "
    "max_pool_2d fully_connected batch_matmul resize_bilinear space_to_depth depth_to_space prelu select_v2 add_n "
    "masked_scores floor_masked_scores spectrum_by_matmul"
).split()


class FuzzGraph(Graph):
    """Varies what any generator builds: the scale of its data, its fused activations, and its inputs' producers."""

    def __init__(self, seed):
        super().__init__(seed)
        self._activation_probability = self.pick(0, 0, 0.05, 0.2)
        self._scaling_probability = self.pick(0, 0.1, 0.3, 0.5)
        self.producer_probability = 0

    def sample_scale(self):
        return 10 ** self.rng.uniform(-3, 2.5) if self.chance(self._scaling_probability) else 1

    def _vary_distribution(self, array):
        """Scale an f32 array. Sometimes also make it positive, or offset it by several times its spread."""
        if self.chance(self._scaling_probability):
            array = self.pick(np.abs(array), array + self.pick(1, 4, -4, 20) * np.abs(array).max(initial=0))
        return np.asarray(array * self.sample_scale(), np.float32)

    def tensor(self, shape, element, scale=0.03):
        """Quantized types become f32: the GPU computes those in float, so the CPU is no reference for them."""
        return TensorType(tuple(shape), "f32" if element.startswith("q") else element)

    def values(self, tensor, low=None, high=None):
        array = super().values(tensor, low, high)
        if tensor.element != "f32":
            return array
        is_positive = low is not None and low >= 0
        return np.asarray(array * self.sample_scale(), np.float32) if is_positive else self._vary_distribution(array)

    def input(self, tensor, low=None, high=None, values=None):
        if tensor.element != "f32" or not tensor.rank or not tensor.elements:
            return super().input(tensor, low, high, values)
        if values is None and low is None and self.chance(self._scaling_probability):
            return self._add_standardized_input(tensor)
        value = super().input(tensor, low, high, values)
        if self.chance(self.producer_probability):
            probability, self.producer_probability = self.producer_probability, 0
            value = apply_shape_preserving_ops(self, value, [value])
            self.producer_probability = probability
        return value

    def _add_standardized_input(self, tensor):
        """`(x - mean) / deviation`, as a model computes it for pixels, audio samples or sensor readings."""
        deviation = sample_factors(self, self.pick((), tensor.shape[-1:]))
        mean = np.asarray(deviation * self.pick(0, 2, 2, 10, 30), np.float32)
        value = super().input(tensor, values=np.float32(self.rng.normal(mean, deviation, tensor.shape)))
        return apply_inverse_scale(self, self.binary("sub", value, self.constant(mean)), deviation)

    def ops(self, kind, operands, results, /, **attributes):
        has_activation = attributes.get("fused_activation_function") == "NONE" and kind not in _OPS_WITHOUT_ACTIVATION
        if has_activation and self.chance(self._activation_probability):
            attributes["fused_activation_function"] = self.pick(*_ACTIVATIONS)
        return super().ops(kind, operands, results, **attributes)


def sample_factors(g, shape):
    """Scale factors from 1e-4 to 1e3, which in some arrays differ by orders of magnitude."""
    exponents = g.rng.uniform(-4, 3) + g.pick(0.2, 0.2, 3) * g.rng.uniform(-1, 1, shape)
    return np.asarray(10 ** np.clip(exponents, -4, 3), np.float32)


def apply_inverse_scale(g, x, factors):
    if g.chance(0.5):
        return g.binary("div", x, g.constant(factors))
    return g.binary("mul", x, g.constant(np.asarray(1 / factors, np.float32)))


def sample_channel_shape(g, x):
    """The shape of a scalar, or of a vector along one axis of `x`: usually the last."""
    shape = shape_of(x)
    axis = g.pick(len(shape) - 1, len(shape) - 1, g.between(0, len(shape) - 1))
    vector_shape = replace_dimension((1,) * len(shape), axis, shape[axis])
    return g.pick((), vector_shape, vector_shape[axis:], vector_shape[axis:])


def sample_axes(g, x):
    rank = type_of(x).rank
    subset = sorted(g.rng.permutation(rank)[: g.between(1, max(rank - 1, 1))].tolist())
    return g.pick([rank - 1], [rank - 1], subset, list(range(g.between(0, rank - 1), rank)))


def build_positive(g, x):
    """A positive value with the shape of `x`."""
    form = g.pick("abs", "square", "maximum", "logistic", "input")
    if form == "input":
        return g.input(type_of(x), 0.5, 2)
    if form == "maximum":
        return g.binary("maximum", x, g.pick(1e-3, 0.5))
    return g.binary("add", g.unary(form, x), g.pick(1e-3, 0.1, 1))


def apply_affine_op(g, x, pool):
    op_name, tensor = g.pick("add", "sub", "mul", "mul", "div"), f32(*sample_channel_shape(g, x))
    constant = g.weights(tensor, 0.5, 2) if op_name == "div" or g.chance(0.5) else g.weights(tensor)
    return g.binary(op_name, constant, x) if op_name != "div" and g.chance(0.2) else g.binary(op_name, x, constant)


def apply_square_layer(g, x, pool):
    channel_count = shape_of(x)[-1]
    if channel_count > _MAX_CHANNELS:
        return x
    if type_of(x).rank == 4 and g.chance(0.5) and shape_of(result := add_layer(g, x)) == shape_of(x):
        return result
    bound = 2 / math.sqrt(channel_count)
    bias = g.weights(f32(channel_count)) if g.chance(0.7) else g.none()
    return g.linear(x, g.weights(f32(channel_count, channel_count), -bound, bound), bias)


def apply_rescaled_layer(g, x, pool):
    """A layer with very large or very small weights, and the inverse scale on its operand or on its result."""
    channel_count = shape_of(x)[-1]
    if channel_count > _MAX_CHANNELS:
        return x
    factors = sample_factors(g, g.pick((), (channel_count,)))
    weights = g.rng.uniform(g.pick(-1, -1, 0), 1, (channel_count, channel_count)) / math.sqrt(channel_count)
    if g.chance(0.5):
        return g.linear(apply_inverse_scale(g, x, factors), g.constant(np.float32(weights * factors)), g.none())
    return apply_inverse_scale(g, g.linear(x, g.constant(np.float32((weights * factors).T)), g.none()), factors)


def apply_saturating_function(g, x, pool):
    """A function with a bounded result, of an operand that may be large."""
    scaled, op_name = g.binary("mul", x, g.pick(10, 100, 3000)), g.pick("logistic", "tanh", "relu6", "softmax")
    return g.unary(op_name, scaled, **({"beta": 1.0} if op_name == "softmax" else {}))


def apply_positive_function(g, x, pool):
    positive, op_name = build_positive(g, x), g.pick("div", "div", "log", "rsqrt", "sqrt", "pow")
    if op_name == "div":
        return g.binary("div", g.pick(x, g.weights(f32(*sample_channel_shape(g, x)))), positive)
    return g.binary("pow", positive, g.pick(-1, -0.5, 0.3, 1.5, 2)) if op_name == "pow" else g.unary(op_name, positive)


def apply_gate(g, x, pool):
    source = g.pick(x, apply_square_layer(g, x, pool), g.reduce("mean", x, sample_axes(g, x)))
    if g.chance(0.2):
        return g.binary("mul", x, g.binary("mul", g.binary("add", source, 3, "RELU6"), 1 / 6))
    gate = g.unary("logistic", source)
    gated = g.binary("mul", *[x, gate][:: g.pick(1, -1)])
    if g.chance(0.6):
        return gated
    candidate = g.unary("tanh", apply_square_layer(g, x, pool))
    return g.binary("add", gated, g.binary("mul", g.binary("sub", g.full((), 1, f32()), gate), candidate))


def compute_mean(g, x, axes):
    count, form = math.prod(shape_of(x)[axis] for axis in axes), g.pick("mean", "mean", "mul", "div", "reshape")
    if form == "reshape":
        shape = [1 if axis in axes else size for axis, size in enumerate(shape_of(x))]
        return g.reshape(reduce_and_drop_axes(g, "mean", x, axes), shape)
    if form == "mean":
        return g.reduce("mean", x, axes)
    return g.binary(form, g.reduce("sum", x, axes), count if form == "div" else 1 / count)


def compute_square(g, x):
    return g.pick(g.unary("square", x), g.binary("mul", x, x), g.binary("pow", x, 2))


def apply_normalization(g, x, pool):
    """A layer, RMS or L2 normalization over any axes."""
    axes, form, epsilon = sample_axes(g, x), g.pick("layer", "layer", "rms", "l2"), g.pick(1e-12, 1e-6, 1e-5, 1e-3)
    mean = compute_mean(g, x, axes)
    centered = g.binary("sub", x, mean) if form == "layer" else x
    is_difference = form == "layer" and g.chance(0.3)
    squares = g.binary("squared_difference", x, mean) if is_difference else compute_square(g, centered)
    variance = g.reduce("sum", squares, axes) if form == "l2" else compute_mean(g, squares, axes)
    if g.chance(0.15):
        return g.binary("div", centered, g.binary(g.pick("add", "maximum"), g.unary("sqrt", variance), epsilon))
    variance = g.binary(g.pick("add", "add", "add", "maximum"), variance, epsilon)
    if g.chance(0.3):
        return g.binary("div", centered, g.unary("sqrt", variance))
    scale = g.unary("rsqrt", variance) if g.chance(0.8) else g.binary("pow", variance, -0.5)
    if g.chance(0.3):
        scale = g.binary("mul", scale, g.weights(f32(*sample_channel_shape(g, x)), 0.5, 2))
    if form == "layer" and g.chance(0.3):
        offset = g.binary("sub", g.weights(f32(*sample_channel_shape(g, x))), g.binary("mul", mean, scale))
        return g.binary("add", g.binary("mul", x, scale), offset)
    return g.binary("mul", centered, scale)


def apply_in_other_layout(g, x, pool):
    """Ops between a transpose or a reshape, often to rank 5, and its inverse."""
    if g.chance(0.6):
        permutation = g.rng.permutation(type_of(x).rank).tolist()
        result = apply_shape_preserving_ops(g, g.transpose(x, permutation), pool)
        return g.transpose(result, np.argsort(permutation).tolist())
    view = g.pick(g.with_rank(x, 5), random_graphs.build_reshape(g, x, pool))
    return g.reshape(apply_shape_preserving_ops(g, view, pool), shape_of(x))


def apply_residual(g, x, pool):
    return g.binary(g.pick("add", "add", "sub", "mul"), x, apply_shape_preserving_ops(g, x, pool))


def apply_activation(g, x, pool):
    if g.chance(0.6):
        return random_graphs.build_activation(g, x, pool)
    op_name = g.pick("hard_swish", "elu", "sin", "square", "exp", "relu_0_to_1", "relu_n1_to_1", "leaky_relu")
    operand = g.binary("minimum", x, 5) if op_name == "exp" else x
    return g.unary(op_name, operand, **({"alpha": 0.2} if op_name == "leaky_relu" else {}))


_SHAPE_PRESERVING_STEPS = (
    *[apply_affine_op] * 4,
    *[apply_square_layer] * 3,
    *[apply_positive_function] * 2,
    *[apply_activation] * 2,
    apply_rescaled_layer,
    apply_saturating_function,
    apply_gate,
    apply_normalization,
    apply_in_other_layout,
    apply_residual,
)


def apply_shape_preserving_ops(g, x, pool):
    for _ in range(g.pick(1, 1, 2, 3)):
        x = g.pick(*_SHAPE_PRESERVING_STEPS)(g, x, pool)
    return x


def apply_layer(g, x, pool):
    return add_layer(g, x) if shape_of(x)[-1] <= _MAX_CHANNELS else x


def apply_reduction(g, x, pool):
    op_name, axes = g.pick("mean", "sum", "sum", "reduce_max", "reduce_min"), sample_axes(g, x)
    return g.reduce(op_name, x, axes) if g.chance(0.5) else reduce_and_drop_axes(g, op_name, x, axes)


def apply_weighted_average(g, x, pool):
    axes, weights = sample_axes(g, x), g.cast(g.input(type_of(x).with_dtype("i1")), "f32")
    weights = g.pick(weights, build_positive(g, x))
    count = g.binary(g.pick("add", "maximum"), g.reduce("sum", weights, axes), g.pick(1e-9, 1e-3, 1))
    return g.binary("div", g.reduce("sum", g.binary("mul", x, weights), axes), count)


def apply_higher_rank_operand(g, x, pool):
    """A broadcast that raises the rank of `x`, by one leading dimension."""
    shape = (g.pick(1, 1, 2), *(g.pick(1, size) for size in shape_of(x)))
    return g.binary(g.pick("add", "mul", "sub", "maximum"), x, g.operand(f32(*shape), constant=0.8))


def apply_self_attention(g, x, pool):
    if not 2 <= type_of(x).rank <= 4 or max(shape_of(x)[-2:]) > 16:
        return x
    queries, keys, values = (g.with_rank(apply_square_layer(g, x, pool), 4) for _ in range(3))
    scores = g.binary("mul", g.matmul(queries, g.transpose(keys, (0, 1, 3, 2))), 0.3)
    return g.matmul(g.unary("softmax", sample_mask(g, shape_of(scores))(scores), beta=1.0), values)


def apply_ranking(g, x, pool):
    axis = g.between(0, type_of(x).rank - 1)
    result = TensorType(replace_dimension(shape_of(x), axis), "i32")
    return g.op(g.pick("arg_max", "arg_min"), [x, g.ints(axis)], result)


_STEPS = (
    *_SHAPE_PRESERVING_STEPS,
    *[apply_layer] * 4,
    *[apply_in_other_layout, apply_normalization, apply_reduction] * 2,
    apply_weighted_average,
    apply_higher_rank_operand,
    apply_self_attention,
    apply_ranking,
    lambda g, x, pool: apply_random_view(g, x),
    lambda g, x, pool: apply_random_op(g, x),
    *random_graphs.BUILDERS_BY_ELEMENT["f32"],
)


def build_pattern(g):
    """The results of a pattern that a rule matches, or else one input."""
    g.producer_probability, source = g.pick(0, 0.5, 1), g.pick(*["input", "optimizer"] * 3, "safe_form", "op")
    if source == "input":
        shape = (*g.shape(g.pick(1, 2, 2, 3, 3, 3, 4)), g.pick(1, 2, 3, 4, 5, 6, 7, 8, 10, 16, 30, 64, 130))
        results = g.input(f32(*shape))
    elif source == "safe_form":
        results = g.pick(*SAFE_FORMS)(g, g.pick(1, g.sample_scale()))
    else:
        name = g.pick(*(_OPTIMIZER_PATTERNS if source == "optimizer" else _SINGLE_OP_PATTERNS))
        results = GENERATORS[name](g, name)
    g.producer_probability = 0
    return results if isinstance(results, list) else [results]


def _is_step_operand(value):
    tensor = type_of(value)
    return tensor.element == "f32" and 1 <= tensor.rank <= 5 and 0 < (tensor.elements or 0) <= _MAX_ELEMENTS


def build_results(g):
    """The values without a use, and sometimes others too."""
    values = build_pattern(g)
    pool = list(filter(_is_step_operand, values))
    step_count = g.between(0, 3) if len(g.created) > 8 else g.between(2, 6)
    for _ in range(step_count if pool else 0):
        value = g.pick(*_STEPS)(g, pool[-1] if g.chance(0.8) else g.pick(*pool), pool)
        if value not in values:
            values.append(value)
            pool += [value] * _is_step_operand(value)
    return [value for value in values if not is_used(value) or g.chance(0.1)]
