"""Reductions, and the ops that are built on them."""

from __future__ import annotations

import math
from itertools import groupby

import numpy as np

from tac.bindings import ir
from tac.ir.ops import get_attribute, get_op_name
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.limits import Precision
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static_shape,
    rule,
)
from tac.rewrites.scaling import FP16_MIN_NORMAL, compute_row_scale

_MAX_AXIS_LENGTH = 4096
_MAX_FP16_TERM_COUNT = 1 << 14
"""fp16 holds a sum of this many terms of at most 1."""
_MAX_DYNAMIC_TERM_COUNT = 1 << 20
_L2_EPSILON = 1e-6
"""What LiteRT's kernel divides by at the least."""


@rule("mean")
def mean_to_pool(op: ir.Operation, build: Rewriter) -> Replacement:
    """`mean` over the static height and width of an f32 or quantized image becomes `average_pool_2d`."""
    value = op.operands[0]
    tensor, result = type_of(value), type_of(op.result)
    require(tensor.rank == 4, f"operand 0 has rank {tensor.rank}, not 4")
    require(
        sorted(axis % 4 for axis in require_constant_ints(op.operands[1], "the list of axes")) == [1, 2],
        "the axes are not 1 and 2",
    )
    require(tensor.element in ("f32", "qi8", "qui8", "qi16"), f"pooling does not take {tensor.element}")
    require(tensor[1:] == result[1:], "operand 0 and the result differ in quantization")
    batch, height, width, channels = shape_of(value)
    require(
        DYNAMIC not in (height, width) and (batch, channels) != (DYNAMIC, DYNAMIC),
        "operand 0 has a dynamic height or width",
    )
    pooled = build.op(
        "average_pool_2d",
        [value],
        tensor.with_shape((batch, 1, 1, channels)),
        filter_height=height,
        filter_width=width,
        stride_h=1,
        stride_w=1,
        padding="VALID",
        fused_activation_function="NONE",
    )
    return pooled if get_attribute(op, "keep_dims") else build.reshape(pooled, (batch, channels))


@rule("mean")
def mean_then_requantize(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `mean` that changes scale becomes one that keeps it, then `quantize`. Approximate if the new scale is finer."""
    tensor, result = type_of(op.operands[0]), type_of(op.result)
    before, after = tensor.quantization, result.quantization
    if not (before and after and before.is_per_tensor and after.is_per_tensor) or tensor[1:] == result[1:]:
        raise MatchFailure("operand 0 and the result do not differ in per-tensor scale")
    if before.scales[0] > after.scales[0]:
        build.approximate("the mean would be rounded at the input's coarser scale")
    return build.quantize(build.like(op, list(op.operands), tensor._replace(shape=result.shape)), result)


@rule("mean")
def mean_on_inner_axis(op: ir.Operation, build: Rewriter) -> Replacement:
    """`mean` over adjacent axes is done over the width of one image, or its height and width if they are long."""
    shape = require_static_shape(op.operands[0])
    axes = (
        sorted({axis % len(shape) for axis in require_constant_ints(op.operands[1], "the list of axes")})
        if shape
        else []
    )
    require(axes and axes == list(range(axes[0], axes[-1] + 1)), f"the axes {axes} are not adjacent")
    outer, count, inner = (
        math.prod(sizes) for sizes in (shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :])
    )
    value, reduced = build.reshape(op.operands[0], (1, outer, count, inner)), [2]
    if count > _MAX_AXIS_LENGTH:
        height = next(size for size in range(math.isqrt(count), 0, -1) if count % size == 0)
        value, reduced = (
            build.reshape(build.transpose(value, (0, 2, 1, 3)), (1, height, count // height, DYNAMIC)),
            [1, 2],
        )
    return build.reshape(build.reduce("mean", value, reduced, type_of(op.result)), require_static_shape(op.result))


@rule("mean", "sum", "reduce_all", "reduce_any", "reduce_max", "reduce_min", "reduce_prod")
def reduce_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A reduction above rank 4 merges its adjacent axes, after a `transpose` if they alternate too often."""
    value = op.operands[0]
    shape = require_static_shape(value)
    max_rank = build.limits.max_rank
    require(len(shape) > max_rank, f"operand 0 has rank {len(shape)}, which is within the limit")
    reduced = {axis % len(shape) for axis in require_constant_ints(op.operands[1], "the list of axes")}
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if len(list(groupby(axes, reduced.__contains__))) > max_rank:
        axes = sorted(range(len(shape)), key=reduced.__contains__)
        value = build.transpose(value, axes)
    groups = [
        (is_reduced, math.prod(shape[axis] for axis in run)) for is_reduced, run in groupby(axes, reduced.__contains__)
    ]
    groups[:0] = [(not any(is_reduced for is_reduced, _ in groups), 1)] * (max_rank - len(groups))
    merged = build.reshape(value, [size for _, size in groups])
    kept = build.reduce(
        get_op_name(op).removeprefix("tfl."),
        merged,
        [n for n, group in enumerate(groups) if group[0]],
        type_of(op.result),
    )
    return build.reshape(
        kept,
        [
            1 if axis in reduced else size
            for axis, size in enumerate(shape)
            if get_attribute(op, "keep_dims") or axis not in reduced
        ],
    )


@rule("cumsum")
def plain_cumsum(op: ir.Operation, build: Rewriter) -> Replacement:
    """Any `cumsum` becomes an inclusive, forward one on an inner axis at rank 4; on int32, shifted adds."""
    shape = require_static_shape(op.operands[0])
    require(type_of(op.result).element in ("f32", "i32"), f"the result is {type_of(op.result).element}, not f32 or i32")
    value, axis = build.view(op.operands[0], require_constant_ints(op.operands[1], "the axis")[0] % len(shape))
    length = shape_of(value)[axis]

    def shift_rows(rows: ir.Value, distance: int) -> ir.Value:
        edges = [(distance * (other == axis), 0) for other in range(type_of(rows).rank)]
        return build.slice_axis(build.pad(rows, edges), axis, 0, length)

    if get_attribute(op, "reverse"):
        value = build.reverse(value, axis)
    if get_attribute(op, "exclusive"):
        value = shift_rows(value, 1)
    if type_of(value).element == "f32":
        value = build.op("cumsum", [value, build.ints(axis)], type_of(value), exclusive=False, reverse=False)
    else:  # Going through floats would be exact only up to 2048 on a GPU that runs in fp16.
        for step in range(max((length - 1).bit_length(), 1)):
            value = build.binary("add", value, shift_rows(value, 1 << step))
    return build.reshape(build.reverse(value, axis) if get_attribute(op, "reverse") else value, shape)


@rule("softmax")
def plain_softmax(op: ir.Operation, build: Rewriter) -> Replacement:
    """`softmax` gets a rank from 2 to 4, and on f32 its beta becomes a `mul`."""
    value, beta, result = op.operands[0], get_attribute(op, "beta"), type_of(op.result)
    if beta != 1:
        require(result.element == "f32" and result.shape is not None, "beta is not 1, and the result is not ranked f32")
        value = build.binary("mul", value, beta)
        if 2 <= result.rank <= build.limits.max_rank:
            return build.like(op, [value], result, beta=1.0)
    shape = require_static_shape(value)
    require(shape and not 2 <= len(shape) <= build.limits.max_rank, f"beta is 1, and rank {len(shape)} is supported")
    viewed, _ = build.view(value, len(shape) - 1)
    return build.reshape(build.like(op, [viewed], result.with_shape(shape_of(viewed)), beta=1.0), shape)


def _require_last_f32_axis(value: ir.Value) -> int:
    require(type_of(value).element == "f32" and shape_of(value), "operand 0 is not f32 of rank 1 or more")
    return len(shape_of(value)) - 1


@rule("log_softmax")
def expand_log_softmax(op: ir.Operation, build: Rewriter) -> Replacement:
    """`log_softmax` becomes `y - log(sum(exp(y)))`, where `y = x - max(x)`, less a constant for long rows."""
    value = op.operands[0]
    axis = _require_last_f32_axis(value)
    shifted = build.binary("sub", value, build.reduce("reduce_max", value, [axis]))
    term_count = shape_of(value)[axis] if shape_of(value)[axis] != DYNAMIC else _MAX_DYNAMIC_TERM_COUNT
    if term_count > _MAX_FP16_TERM_COUNT:
        shifted = build.binary("sub", shifted, math.ceil(math.log(term_count / _MAX_FP16_TERM_COUNT)))
    exponents = shifted
    if term_count % build.limits.channel_alignment:  # The padding channels hold `-max(x)`, which can be positive.
        exponents = build.unary("neg", build.unary("abs", shifted))
    return build.binary("sub", shifted, build.unary("log", build.reduce("sum", build.unary("exp", exponents), [axis])))


@rule("l2_normalization")
def expand_l2_normalization(op: ir.Operation, build: Rewriter) -> Replacement:
    """`l2_normalization` becomes `x / max(sqrt(sum(x * x)), 1e-6)`, on scaled rows if the device computes in fp16."""
    value, activation = op.operands[0], get_attribute(op, "fused_activation_function")
    require(activation == "NONE", f"the op has the fused activation {activation}")
    axis = _require_last_f32_axis(value)
    reduction, gain, floor = "sum", 1.0, build.full((), _L2_EPSILON, type_of(value))
    if build.limits.precision is Precision.FP16:
        if shape_of(value)[axis] > _MAX_FP16_TERM_COUNT:
            reduction, gain = "mean", shape_of(value)[axis] ** -0.5
        scale = compute_row_scale(build, value, [axis])
        value = build.binary("div", value, scale)
        inverse = build.binary("div", build.full((), FP16_MIN_NORMAL, type_of(value)), scale)
        floor = build.binary("mul", inverse, gain * _L2_EPSILON / FP16_MIN_NORMAL)
    norm = build.unary("sqrt", build.reduce(reduction, build.binary("mul", value, value), [axis]))
    # `maximum` would drop a norm that is NaN, which makes the whole row NaN.
    result = build.binary("div", value, build.binary("add", norm, build.binary("sub", floor, norm, "RELU")))
    return result if gain == 1 else build.binary("mul", result, gain)


@rule("local_response_normalization")
def expand_local_response(op: ir.Operation, build: Rewriter) -> Replacement:
    """`local_response_normalization` gathers each channel's window, and scales it by its largest magnitude."""
    value = op.operands[0]
    radius, bias, alpha, beta = (get_attribute(op, name) for name in ("radius", "bias", "alpha", "beta"))
    channel_count = shape_of(value)[_require_last_f32_axis(value)]
    require(channel_count != DYNAMIC and shape_of(value).count(DYNAMIC) <= 1, "operand 0 has dynamic channels")
    require(alpha > 0 and bias > 0 and radius >= 0, f"alpha is {alpha} and bias is {bias}; both must be positive")
    radius = min(radius, channel_count - 1)
    window_size = 2 * radius + 1
    build.spend(4 * channel_count * window_size)
    rows = build.pad(build.reshape(value, (1, 1, DYNAMIC, channel_count)), [(0, 0)] * 3 + [(radius, radius)])
    indices = np.add.outer(np.arange(window_size), np.arange(channel_count)).ravel()
    windows = build.reshape(build.gather(rows, build.ints(indices), 3), (1, DYNAMIC, window_size, channel_count))
    # With s >= sqrt(bias / alpha) and u = x / s, the result is u * s**(1 - 2 * beta) * t**-beta * alpha**-beta.
    floor = math.sqrt(bias / alpha)
    scale = compute_row_scale(build, windows, [2], floor)
    scaled, bias_root = (
        build.binary("div", windows, scale),
        build.binary("div", build.full((), floor, type_of(scale)), scale),
    )
    total = build.binary(
        "add", build.reduce("sum", build.binary("mul", scaled, scaled), [2]), build.binary("mul", bias_root, bias_root)
    )
    gain = build.binary("mul", build.binary("pow", scale, 1 - 2 * beta), alpha**-beta)
    result = build.binary("mul", build.slice_axis(scaled, 2, radius, 1), build.binary("pow", total, -beta))
    return build.reshape(build.binary("mul", result, gain), shape_of(op.result))
