"""Normalizations in the one form that the GPU compiles to a single kernel, which computes in f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tac.analysis.normalization import Normalization, match_fused_normalization, match_normalization
from tac.bindings import ir
from tac.ir.builder import replace_dimension
from tac.ir.matchers import get_activation, get_real_constant, get_scalar
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import DYNAMIC, shape_of
from tac.rewriter.limits import Precision
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.rewrites.arithmetic import apply_activation
from tac.support.arrays import Array

_ChainBuilder: TypeAlias = Callable[[Rewriter, ir.Value, float], ir.Value]
_LAST_PRODUCERS = ("div", "mul", "pow", "rsqrt", "sqrt", "sub")
"""The last op of a normalization has an operand from one of these."""


@rule("add", "div", "mul", "sub")
def fuse_normalization(op: ir.Operation, build: Rewriter) -> Replacement:
    """A layer, RMS, group or instance normalization in any form becomes the chain that compiles to one f32 kernel.

    An RMS normalization is the layer normalization of `concat(x, -x)`, whose mean is 0.
    """
    return _build_fused(op, build, _build_fused_chain)


@rule("add", "div", "mul", "sub", operand_producers=[{0: _LAST_PRODUCERS}, {1: _LAST_PRODUCERS}])
def fuse_centered_normalization(op: ir.Operation, build: Rewriter) -> Replacement:
    """A normalization is fused for speed alone. No range analysis bounds its input's mean, so that is subtracted."""
    build.allow_rounding_change()
    return _build_fused(op, build, _build_centered_chain)


def _build_fused(op: ir.Operation, build: Rewriter, build_chain: _ChainBuilder) -> ir.Value:
    require(build.limits.fuses_normalization, "the device has no fused normalization kernel")
    normalization = match_normalization(op)
    if normalization is None:
        raise MatchFailure("the op does not complete a normalization that is unfused")
    result = build.reshape(_build_normalized(build, normalization, build_chain), shape_of(op.result))
    for name, array, identity in (("mul", normalization.scale, 1), ("add", normalization.offset, 0)):
        if not np.allclose(array, identity, rtol=1e-7, atol=0):
            build.spend(4 * array.size)
            is_per_channel = array.size == math.prod(array.shape[-1:])
            constant = build.constant(
                np.asarray(array.reshape(array.shape[-1:]) if is_per_channel else array, np.float32)
            )
            result = build.binary(
                name, result, constant if is_per_channel else build.with_rank(constant, len(shape_of(result)))
            )
    return apply_activation(build, result, get_activation(op))


@rule("mul", operand_producers={1: ("rsqrt",)})
def center_normalization_input(op: ir.Operation, build: Rewriter) -> Replacement:
    """A fused normalization of `x` becomes one of `x/2 - mean(x/2)`.

    The kernel computes the variance in one pass, which loses accuracy when the mean is far above the standard
    deviation. Halving keeps the difference within fp16's range.
    """
    chain = match_fused_normalization(op)
    if chain is None:
        raise MatchFailure("the op does not complete a fused normalization")
    rows = chain.mean.operands[0]
    require(not has_zero_mean(rows), "the input's rows have a mean of 0 already")
    return _build_centered_chain(build, rows, get_scalar(chain.add_epsilon.operands[1]) or 0.0)


def has_zero_mean(rows: ir.Value) -> bool:
    """Whether `rows` is the input that one of this module's rules builds for the fused kernel to have no mean."""
    op = get_producer(rows)
    name = None if op is None else get_op_name(op)
    if op is None or name not in ("tfl.mul", "tfl.sub") or get_activation(op) != "NONE":
        return False
    source = get_producer(op.operands[name == "tfl.sub"])
    if source is None or name == "tfl.sub":
        return source is not None and get_op_name(source) == "tfl.mean" and source.operands[0] == op.operands[0]
    signs = get_real_constant(op.operands[1])
    is_doubled = get_op_name(source) == "tfl.tile" and shape_of(source.result) == _get_doubled_shape(source.operands[0])
    return is_doubled and signs is not None and np.array_equal(signs, _create_signs(shape_of(source.operands[0])[-1]))


def _get_doubled_shape(rows: ir.Value) -> tuple[int, ...]:
    return (*shape_of(rows)[:-1], *(2 * size for size in shape_of(rows)[-1:]))


def _create_signs(size: int) -> Array:
    return np.repeat(np.array([1, -1], np.float32), size)


def _build_normalized(build: Rewriter, normalization: Normalization, build_chain: _ChainBuilder) -> ir.Value:
    """The input with zero mean and unit variance in each row, in its own element order."""
    shape, axes = normalization.shape, normalization.axes
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    row_size = math.prod(shape[axis] for axis in axes)
    value, order = normalization.input, [*kept, *axes]
    moved = [axis for axis in order if shape[axis] != 1]
    if moved != sorted(moved):
        value = build.transpose(build.reshape(value, shape), order)
    rows = _view_as_rows(build, value, row_size)
    if normalization.is_centered:
        rows = build_chain(build, rows, normalization.epsilon)
    else:
        last = len(shape_of(rows)) - 1
        build.spend(8 * row_size)
        # A `concatenation` would need a second dispatch, to copy its repeated operand.
        mirrored = build.binary("mul", build.tile(rows, [1] * last + [2]), build.constant(_create_signs(row_size)))
        size = replace_dimension(shape_of(rows), last, row_size)
        rows = build.slice(_build_fused_chain(build, mirrored, normalization.epsilon), [0] * len(size), size)
    if moved == sorted(moved):
        return rows
    return build.transpose(build.reshape(rows, shape_of(value)), np.argsort(order).tolist())


def _view_as_rows(build: Rewriter, value: ir.Value, row_size: int) -> ir.Value:
    shape = shape_of(value)
    if 2 <= len(shape) <= build.limits.max_rank and shape[-1] == row_size:
        return value
    require(shape.count(DYNAMIC) <= 1, f"the input has {shape.count(DYNAMIC)} dynamic dimensions")
    return build.reshape(value, (1, DYNAMIC, row_size))


def _build_centered_chain(build: Rewriter, rows: ir.Value, epsilon: float) -> ir.Value:
    if build.limits.precision is Precision.FP16:
        rows, epsilon = build.binary("mul", rows, 0.5), epsilon / 4
    centered = build.binary("sub", rows, build.reduce("mean", rows, [len(shape_of(rows)) - 1]))
    return _build_fused_chain(build, centered, epsilon)


def _build_fused_chain(build: Rewriter, rows: ir.Value, epsilon: float) -> ir.Value:
    last = [len(shape_of(rows)) - 1]
    difference = build.binary("sub", rows, build.reduce("mean", rows, last))
    variance = build.reduce("mean", build.binary("mul", difference, difference), last)
    return build.binary("mul", difference, build.unary("rsqrt", build.binary("add", variance, epsilon)))
