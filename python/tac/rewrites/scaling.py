"""Sums of squares and scaled sums, in forms whose intermediates stay within fp16's range for any finite input.

A tensor that is squared is first divided by the largest magnitude of each row. That scale is then carried through the
expression symbolically, and either cancels or is multiplied back in at the end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tac.analysis.normalization import match_fused_normalization, match_normalization
from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.matchers import (
    RESHAPES,
    SUMS,
    get_activation,
    get_power,
    get_real_constant,
    get_reduced_axes,
    get_scalar,
    match_producer,
    skip_reshapes,
)
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_constant_ints, rule
from tac.rewrites.arithmetic import apply_activation
from tac.support.arrays import FP16_MAX

FP16_MIN_NORMAL = 2.0**-14
_SCALED_ROW_PEAK = 32
"""Differences of such values have squares well within fp16's range."""
_MIN_OVERFLOWING_ROOT = 2.0**64
"""Its square is infinite in f32. In fp16 it is infinite itself."""
_MAX_F32_EXPONENT = 127
_MAX_MEAN_AMPLIFICATION = 1024
"""A mean is subnormal in fp16 long before the sum is. Up to this factor, its rounding error stays below 2^-15."""
_SCALED_TERM_PEAK = 4096
_MAX_DEPTH = 10
_BINARY = ("tfl.add", "tfl.div", "tfl.maximum", "tfl.mul", "tfl.sub")
_SHAPE_OPS = (*RESHAPES, "tfl.broadcast_to")
_Squared = tuple[ir.Value, ...]
"""The tensor under a square: one value, or the two operands of a difference."""


def multiply(build: Builder, value: ir.Value, factor: float) -> ir.Value:
    """`value * factor` on f32, computed now if `value` is a constant."""
    if factor == 1:
        return value
    array = get_real_constant(value)
    return (
        build.binary("mul", value, factor) if array is None else build.constant(np.asarray(array * np.float32(factor)))
    )


def compute_row_scale(build: Builder, value: ir.Value, axes: list[int], floor: float = FP16_MIN_NORMAL) -> ir.Value:
    """The largest magnitude along `axes`, but at least `floor`. It is finite, so that an infinity stays one."""
    return build.binary("minimum", _compute_row_peak(build, value, axes, floor), max(FP16_MAX, floor))


def _compute_row_peak(build: Builder, value: ir.Value, axes: list[int], floor: float = FP16_MIN_NORMAL) -> ir.Value:
    return build.binary("maximum", build.reduce("reduce_max", build.unary("abs", value), axes), floor)


def _build_power_of_two(build: Builder, exponent: ir.Value) -> ir.Value:
    base = build.binary("add", build.binary("mul", exponent, 0), 2)  # The GPU miscomputes a constant base.
    return build.binary("pow", base, exponent)


@rule("add", "div", "mul", "sub")
def scale_normalization_input(op: ir.Operation, build: Rewriter) -> Replacement:
    """A normalization keeps its ops, on rows that are scaled by a power of two, which is bit-exact in f32."""
    normalization = match_normalization(op)
    if normalization is None or normalization.epsilon_op is None:
        raise MatchFailure("the op does not complete an unfused normalization with one epsilon")
    rows, epsilon_op = build.reshape(normalization.input, normalization.shape), normalization.epsilon_op
    floor = max(_SCALED_ROW_PEAK * FP16_MIN_NORMAL, math.sqrt(normalization.epsilon) / 2)
    peak = _compute_row_peak(build, rows, list(normalization.axes), floor)
    logarithm = build.binary("mul", build.unary("log", peak), -1 / math.log(2))
    factor = _build_power_of_two(
        build, build.unary("floor", build.binary("add", logarithm, math.log2(_SCALED_ROW_PEAK)))
    )
    require(type_of(factor).elements == type_of(epsilon_op.result).elements, "the variance is broadcast")
    # Epsilon is scaled like the variance, in steps that are normal numbers in fp16.
    reduced = build.binary("mul", factor, math.sqrt(FP16_MIN_NORMAL))
    epsilon = build.binary(
        "mul", build.binary("mul", reduced, reduced), (get_scalar(epsilon_op.operands[1]) or 0.0) / FP16_MIN_NORMAL
    )
    scaled, clones = build.binary("mul", rows, factor), dict[ir.Value, ir.Value]()

    def get_clone(value: ir.Value) -> ir.Value:
        is_input = skip_reshapes(value) == normalization.input
        return build.reshape(scaled, shape_of(value)) if is_input else clones.get(value, value)

    for item in normalization.ops:
        operands = list(map(get_clone, item.operands))
        if item == epsilon_op:
            total = build.like(item, [operands[0], build.reshape(epsilon, shape_of(item.result))], type_of(item.result))
            clones[item.result] = _replace_zeros(build, total, FP16_MIN_NORMAL / 2)
        else:
            clones[item.result] = build.like(item, operands, type_of(item.result))
    return clones[op.result]


@rule("div", "mul")
def scale_normalized_expression(op: ir.Operation, build: Rewriter) -> Replacement:
    """A quotient by Euclidean norms, such as an L2 normalization or a cosine, is computed on scaled rows."""
    return apply_activation(build, build_scaled_expression(build, op), get_activation(op))


@rule("pow", "rsqrt", "sqrt")
def scale_euclidean_norm(op: ir.Operation, build: Rewriter) -> Replacement:
    """`sqrt(sum(x * x))` becomes `m * sqrt(sum((x/m) * (x/m)))`, where `m` is the row's largest magnitude."""
    require(get_power(op) in (0.5, -0.5), "the op is not a square root")
    return build_scaled_expression(build, op)


@rule("arg_max", "arg_min", operand_producers={0: ("mean", "mul", "neg", "sum")})
def scale_ranked_distances(op: ir.Operation, build: Rewriter) -> Replacement:
    """Squared distances that are only ranked are scaled by a power of two, which keeps the winner in fp16's range."""
    value, selects_smallest = op.operands[0], get_op_name(op) == "tfl.arg_min"
    source = get_producer(value)
    if source is not None and (negated := _match_negation(source)) is not None:
        source, selects_smallest = get_producer(negated), not selects_smallest
    squared = _match_sum_of_squares(source) if source is not None else None
    if source is None or squared is None:
        raise MatchFailure("operand 0 is not a sum of squares")
    axes, shape = list(get_reduced_axes(source) or ()), shape_of(source.operands[0])
    ranked_axis = require_constant_ints(op.operands[1], "the axis")[0] % len(shape_of(value))
    if not get_attribute(source, "keep_dims"):
        ranked_axis = [axis for axis in range(len(shape)) if axis not in axes][ranked_axis]
    difference = _build_squared_operand(build, squared)
    # The winner's largest component is within a factor of sqrt(N) of the extreme one.
    peaks = _compute_row_peak(build, difference, axes)
    extreme = build.reduce("reduce_min" if selects_smallest else "reduce_max", peaks, [ranked_axis])
    logarithm = build.binary("mul", build.unary("log", extreme), 1 / math.log(2))
    exponent = build.unary("floor", build.binary("sub", logarithm, 0.5))
    scale = _build_power_of_two(build, build.binary("minimum", exponent, _MAX_F32_EXPONENT))
    scaled = build.binary("div", difference, scale)
    # A component that exceeds the limit belongs to a row that cannot win, with or without the clamp.
    limit = 4 * math.sqrt(_count_reduced_elements(source))
    scaled = build.binary("minimum", build.unary("abs", scaled), limit)
    distances = build.reduce("mean", build.binary("mul", scaled, scaled), axes)
    # Infinite distances tie with one another, above all finite ones. No scale can order them.
    is_infinite = build.binary("greater_equal", peaks, _MIN_OVERFLOWING_ROOT)
    distances = build.select(is_infinite, build.full((), 2 * limit**2, type_of(value)), distances)
    distances = build.reshape(distances, shape_of(value))
    is_negated = selects_smallest != (get_op_name(op) == "tfl.arg_min")
    return build.like(
        op, [build.unary("neg", distances) if is_negated else distances, op.operands[1]], type_of(op.result)
    )


@rule("div", "mul", operand_producers=[{0: ("sum", *RESHAPES)}, {1: ("sum", *RESHAPES)}])
def scaled_sum_to_mean(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `sum` that is then scaled down by a constant, or divided by another sum, becomes a `mean`.

    Where the mean could underflow although the result does not, it is taken of scaled rows.
    """
    require(type_of(op.result).element == "f32", "the op is not on f32")
    is_division = get_op_name(op) == "tfl.div"
    total, other = op.operands
    if not is_division and get_real_constant(total) is not None:
        total, other = other, total
    source, constant = get_producer(skip_reshapes(total)), get_real_constant(other)
    if source is None or get_op_name(source) != "tfl.sum" or not get_reduced_axes(source):
        raise MatchFailure("no operand is a sum over constant axes")
    count = _count_reduced_elements(source)
    require(count > 1 and shape_of(total).count(DYNAMIC) <= 1, "the sum has one term, or a dynamic shape")
    if constant is None:
        require(is_division and _is_count(other), "operand 1 is neither a constant nor a sum")
        is_scaled = count > _MAX_MEAN_AMPLIFICATION
        (mean, scale), (divisor, divisor_scale) = (
            _build_mean(build, item, count, is_scaled) for item in (total, other)
        )
        if scale is None or divisor_scale is None:
            return build.like(op, [mean, divisor], type_of(op.result))
        quotients = build.binary("div", mean, divisor), build.binary("div", scale, divisor_scale)
        return build.binary("mul", *quotients, get_activation(op))
    with np.errstate(divide="ignore"):
        factor = count * (1 / constant.astype(np.float64) if is_division else constant.astype(np.float64))
    require((np.abs(factor) < min(count, FP16_MAX)).all(), "the constant does not scale the sum down")
    mean, scale = _build_mean(build, total, count, bool((np.abs(factor) > _MAX_MEAN_AMPLIFICATION).any()))
    if scale is not None:
        mantissa = build.binary("mul", mean, build.constant(np.asarray(factor / _SCALED_TERM_PEAK, np.float32)))
        return build.binary("mul", mantissa, scale, get_activation(op))
    if np.allclose(factor, 1, rtol=2e-7, atol=0) and shape_of(total) == shape_of(op.result):
        return apply_activation(build, mean, get_activation(op))
    return build.binary("mul", mean, build.constant(np.asarray(factor, np.float32)), get_activation(op))


def _is_count(value: ir.Value) -> bool:
    """Whether the value is a sum, possibly with a lower bound or an epsilon."""
    op = get_producer(skip_reshapes(value))
    if op is not None and get_op_name(op) in ("tfl.add", "tfl.maximum") and get_scalar(op.operands[1]) is not None:
        op = get_producer(skip_reshapes(op.operands[0]))
    return op is not None and get_op_name(op) == "tfl.sum" and bool(get_reduced_axes(op))


def _build_mean(
    build: Rewriter, value: ir.Value, count: int, is_scaled: bool, floor: float = FP16_MIN_NORMAL
) -> tuple[ir.Value, ir.Value | None]:
    """`value / count`, for a value for which `_is_count` holds, and no scale.

    With `is_scaled`, that times `_SCALED_TERM_PEAK / scale`, and `scale`: each row's peak, but at least `floor`.
    """
    op = value.owner.operation
    if get_op_name(op) == "tfl.sum":
        (terms, axes), scale, keep_dims = op.operands, None, bool(get_attribute(op, "keep_dims"))
        if is_scaled:
            require(shape_of(value).count(DYNAMIC) <= 1, "a sum has several dynamic dimensions")
            scale = compute_row_scale(build, terms, list(get_reduced_axes(op) or ()), floor)
            terms = multiply(build, build.binary("div", terms, scale), _SCALED_TERM_PEAK)
            scale = build.reshape(scale, shape_of(value))
        mean = build.op("mean", [terms, axes], type_of(value), keep_dims=keep_dims)
        return multiply(build, mean, _count_reduced_elements(op) / count), scale
    if get_op_name(op) in RESHAPES:
        mean, scale = _build_mean(build, op.operands[0], count, is_scaled, floor)
        return build.reshape(mean, shape_of(value)), None if scale is None else build.reshape(scale, shape_of(value))
    require(get_activation(op) == "NONE", "the divisor has a fused activation")
    epsilon = get_scalar(op.operands[1]) or 0.0
    require(math.isfinite(epsilon), f"the divisor's bound is {epsilon}")
    mean, scale = _build_mean(build, op.operands[0], count, is_scaled, max(floor, abs(epsilon)))
    number = epsilon / count * (_SCALED_TERM_PEAK if is_scaled else 1)
    bound = build.full(shape_of(op.operands[1]), number, type_of(value))
    bound = bound if scale is None else build.binary("div", bound, scale)
    return _replace_zeros(build, build.binary(get_op_name(op).removeprefix("tfl."), mean, bound), number), scale


def _replace_zeros(build: Builder, value: ir.Value, epsilon: float) -> ir.Value:
    """Keep a divisor nonzero where its positive `epsilon` underflows in fp16. In f32 it is nonzero anyway."""
    if not 0 < epsilon < FP16_MIN_NORMAL:
        return value
    is_zero = build.cast(build.binary("equal", value, 0), "f32")
    return build.binary("add", value, build.binary("mul", is_zero, FP16_MIN_NORMAL))


def _count_reduced_elements(op: ir.Operation) -> int:
    sizes = [shape_of(op.operands[0])[axis] for axis in get_reduced_axes(op) or ()]
    require(DYNAMIC not in sizes, "a reduced dimension is dynamic")
    return math.prod(sizes)


def _match_negation(op: ir.Operation) -> ir.Value | None:
    is_negation = get_op_name(op) == "tfl.neg" or (get_op_name(op) == "tfl.mul" and get_scalar(op.operands[1]) == -1)
    is_match = is_negation and get_activation(op) == "NONE" and shape_of(op.operands[0]) == shape_of(op.result)
    return op.operands[0] if is_match else None


def _get_squared_key(value: ir.Value) -> _Squared:
    difference = match_producer(value, "tfl.sub")
    return (value,) if difference is None else tuple(difference.operands)


def _match_sum_of_squares(op: ir.Operation) -> _Squared | None:
    """The tensor that the op sums the squares of, unless that is scaled already."""
    if get_op_name(op) not in SUMS or type_of(op.result).element != "f32" or not get_reduced_axes(op):
        return None
    square = get_producer(op.operands[0])
    if square is not None and get_op_name(square) == "tfl.squared_difference":
        return tuple(square.operands)
    if square is None or get_power(square) != 2 or _is_scaled(square.operands[0]):
        return None
    source = get_producer(square.operands[0])
    is_magnitude = source is not None and get_op_name(source) == "tfl.abs"
    return _get_squared_key(source.operands[0] if source is not None and is_magnitude else square.operands[0])


def _is_scaled(value: ir.Value) -> bool:
    """Whether the value is a bounded quotient, as this module builds."""
    op = get_producer(value)
    while op is not None and (get_op_name(op) == "tfl.abs" or get_op_name(op) in ("tfl.mul", "tfl.minimum")):
        if get_op_name(op) != "tfl.abs" and get_scalar(op.operands[1]) is None:
            return False
        if get_op_name(op) == "tfl.minimum":
            magnitude = get_producer(op.operands[0])
            bound = get_scalar(op.operands[1]) or 0.0
            return (
                magnitude is not None
                and get_op_name(magnitude) == "tfl.abs"
                and _is_quotient(magnitude.operands[0])
                and bound > 0
            )
        op = get_producer(op.operands[0])
    if op is None or get_op_name(op) != "tfl.div":
        return False
    divisor = op.operands[1]
    for name in ("tfl.minimum", "tfl.maximum", "tfl.reduce_max", "tfl.abs"):
        source = get_producer(skip_reshapes(divisor))
        if source is None or get_op_name(source) != name:
            return False
        divisor = source.operands[0]
    return bool(skip_reshapes(divisor) == skip_reshapes(op.operands[0]))


def _is_quotient(value: ir.Value) -> bool:
    op = get_producer(value)
    return op is not None and get_op_name(op) == "tfl.div"


def _build_squared_operand(build: Builder, squared: _Squared) -> ir.Value:
    """A difference is halved, since it can be twice as large as fp16's maximum."""
    if len(squared) == 1:
        return squared[0]
    return build.binary("sub", *(multiply(build, value, 0.5) for value in squared))


def _find_sums_of_squares(
    op: ir.Operation, depth: int, is_under_root: bool, skips_fused: bool
) -> Iterator[tuple[_Squared, ir.Operation]]:
    """Those that reach `op` through a square root."""
    name = get_op_name(op)
    if name in SUMS:
        if is_under_root and (squared := _match_sum_of_squares(op)):
            yield squared, op
        return
    is_root = get_power(op) in (0.5, -0.5)
    if not depth or not (is_root or name in (*_BINARY, *_SHAPE_OPS, "tfl.pow", "tfl.relu")):
        return
    if is_root and skips_fused and any(map(match_fused_normalization, get_users(op.result))):
        return
    is_under_root |= is_root
    for source in map(get_producer, dict.fromkeys(op.operands)):
        if source is None or not len(source.operands):
            continue
        # Above the root, a sum can only be one with an epsilon.
        if is_under_root or get_op_name(source) not in ("tfl.add", "tfl.sub") or _has_scalar(source):
            yield from _find_sums_of_squares(source, depth - 1, is_under_root, skips_fused)


def _has_scalar(op: ir.Operation) -> bool:
    return any(get_scalar(value) is not None for value in op.operands)


def build_scaled_expression(build: Rewriter, op: ir.Operation) -> ir.Value:
    """The result of a square root of sums of squares, or of a product in which their scales cancel."""
    require(type_of(op.result).element == "f32" and type_of(op.result).shape is not None, "the op is not on ranked f32")
    sums = dict(_find_sums_of_squares(op, _MAX_DEPTH, False, build.limits.fuses_normalization))
    require(sums, "no operand is the root of a sum of squares")
    # The first pass finds how far epsilons raise the scales' floor. The driver erases its ops, which are unused.
    first_pass = _Scaler(build, sums, FP16_MIN_NORMAL)
    result = first_pass.scale_op(op)
    require(get_power(op) in (0.5, -0.5) or not result.scales, "the scales of the operands do not cancel")
    scaler = (
        first_pass if first_pass.required_floor <= FP16_MIN_NORMAL else _Scaler(build, sums, first_pass.required_floor)
    )
    return build.reshape(
        scaler.materialize(result if scaler is first_pass else scaler.scale_op(op)), shape_of(op.result)
    )


class _Scaled(NamedTuple):
    """`mantissa * factor * product(scale ** power)`."""

    mantissa: ir.Value
    factor: float = 1.0
    scales: tuple[tuple[tuple[ir.Value, tuple[int, ...]], Fraction], ...] = ()
    """Each row scale with the shape in which it broadcasts to the mantissa, and its power."""

    def combine(self, mantissa: ir.Value, other: _Scaled, sign: int) -> _Scaled:
        powers = dict(self.scales)
        for key, power in other.scales:
            powers[key] = powers.get(key, Fraction()) + sign * power
        return _Scaled(mantissa, self.factor * other.factor**sign, tuple(item for item in powers.items() if item[1]))


def _strip_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]


class _Scaler:
    def __init__(self, build: Rewriter, sums: dict[_Squared, ir.Operation], floor: float) -> None:
        self.required_floor = floor
        self._build, self._sums, self._floor = build, sums, floor
        self._leaves: dict[_Squared, _Scaled] = {}
        self._scaled: dict[ir.Value, _Scaled] = {}

    def materialize(self, value: _Scaled) -> ir.Value:
        result = multiply(self._build, value.mantissa, value.factor)
        for (scale, shape), power in value.scales:
            require(abs(power) == 1, f"a scale has the power {power}")
            result = self._build.binary("mul" if power > 0 else "div", result, self._broadcast(scale, shape, result))
        return result

    def _broadcast(self, scale: ir.Value, shape: tuple[int, ...], like: ir.Value) -> ir.Value:
        return self._build.reshape(scale, (1,) * (len(shape_of(like)) - len(shape)) + shape)

    def _scale_leaf(self, squared: _Squared) -> _Scaled:
        if squared not in self._leaves:
            build, reduction = self._build, self._sums[squared]
            value = _build_squared_operand(build, squared)
            scale = compute_row_scale(build, value, list(get_reduced_axes(reduction) or ()), self._floor)
            # With this gain, the mean of N squares lies between 1/sqrt(N) and sqrt(N).
            gain = 2.0 ** round(math.log2(_count_reduced_elements(reduction)) / 4)
            mantissa = multiply(build, build.binary("div", value, scale), gain)
            key = scale, _strip_leading_ones(shape_of(scale))
            self._leaves[squared] = _Scaled(mantissa, len(squared) / gain, ((key, Fraction(1)),))
        return self._leaves[squared]

    def _scale(self, value: ir.Value, depth: int) -> _Scaled:
        if value not in self._scaled:
            op, key = get_producer(value), _get_squared_key(value)
            if key in self._sums:
                result = self._scale_leaf(key)
            elif (number := get_scalar(value)) and number > 0 and math.isfinite(number):
                result = _Scaled(self._build.full(shape_of(value), 1, type_of(value)), number)
            elif op is None or depth > 2 * _MAX_DEPTH or not self._depends_on_leaf(op, _MAX_DEPTH + 3):
                result = _Scaled(value)
            else:
                result = self.scale_op(op, depth + 1)
                require(get_activation(op) in ("NONE", "RELU"), "an intermediate op has a bounded activation")
                result = result._replace(mantissa=apply_activation(self._build, result.mantissa, get_activation(op)))
            self._scaled[value] = result
        return self._scaled[value]

    def _depends_on_leaf(self, op: ir.Operation, depth: int) -> bool:
        name = get_op_name(op)
        if name == "tfl.squared_difference":
            return tuple(op.operands) in self._sums
        if not depth or not (get_power(op) or name in (*_BINARY, *_SHAPE_OPS, *SUMS, "tfl.abs", "tfl.relu")):
            return False
        return any(
            _get_squared_key(value) in self._sums
            or ((source := get_producer(value)) is not None and self._depends_on_leaf(source, depth - 1))
            for value in dict.fromkeys(op.operands)
        )

    def scale_op(self, op: ir.Operation, depth: int = 0) -> _Scaled:
        """Without the op's fused activation."""
        build, name = self._build, get_op_name(op).removeprefix("tfl.")
        if name == "squared_difference":
            return self._raise_to(self._scale_leaf(tuple(op.operands)), 2)
        operand = self._scale(op.operands[0], depth)
        if power := get_power(op):
            return self._raise_to(operand, power)
        if name in ("abs", "relu"):
            return operand._replace(mantissa=build.unary(name, operand.mantissa))
        if name in ("mean", "sum"):
            return self._reduce(op, operand)
        if name == "broadcast_to":
            require(type_of(op.result).is_static, "a broadcast has a dynamic shape")
            return operand._replace(mantissa=build.broadcast(operand.mantissa, shape_of(op.result)))
        if get_op_name(op) in RESHAPES:
            return self._reshape(operand, shape_of(op.result))
        other = self._scale(op.operands[1], depth)
        if name in ("mul", "div"):
            if get_scalar(other.mantissa) == 1 and shape_of(operand.mantissa) == shape_of(op.result):
                return operand.combine(operand.mantissa, other, 1 if name == "mul" else -1)
            return operand.combine(
                build.binary(name, operand.mantissa, other.mantissa), other, 1 if name == "mul" else -1
            )
        if name != "sub" and not operand.scales:
            operand, other = other, operand
        return self._add(name, operand, other)

    def _raise_to(self, base: _Scaled, power: float) -> _Scaled:
        require(power in (2, 0.5, -0.5, -1), f"the exponent is {power}")
        build, value = self._build, base.mantissa
        if power in (0.5, -0.5):
            mantissa = build.unary("sqrt" if power > 0 else "rsqrt", value)
        else:
            mantissa = (
                build.binary("mul", value, value)
                if power == 2
                else build.binary("div", build.full((), 1, type_of(value)), value)
            )
        return _Scaled(mantissa, base.factor**power, tuple((key, own * Fraction(power)) for key, own in base.scales))

    def _reduce(self, op: ir.Operation, operand: _Scaled) -> _Scaled:
        axes, rank = get_reduced_axes(op), len(shape_of(operand.mantissa))
        shapes = [(1,) * (rank - len(shape)) + shape for (_, shape), _ in operand.scales]
        require(
            axes and all(shape[axis] == 1 for shape in shapes for axis in axes), "a scale varies along a summed axis"
        )
        count = _count_reduced_elements(op) if get_op_name(op) == "tfl.sum" else 1
        mean = _Scaled(self._build.reduce("mean", operand.mantissa, axes or ()), operand.factor * count, operand.scales)
        if get_attribute(op, "keep_dims"):
            return mean
        kept = [tuple(size for axis, size in enumerate(shape) if axis not in (axes or ())) for shape in shapes]
        scales = [
            ((scale, _strip_leading_ones(shape)), power)
            for ((scale, _), power), shape in zip(mean.scales, kept, strict=True)
        ]
        return _Scaled(self._build.reshape(mean.mantissa, shape_of(op.result)), mean.factor, tuple(scales))

    def _reshape(self, operand: _Scaled, shape: tuple[int, ...]) -> _Scaled:
        old_shape = _strip_leading_ones(shape_of(operand.mantissa))
        require(shape.count(DYNAMIC) <= 1, "a reshape has several dynamic dimensions")
        require(all(own == old_shape for (_, own), _ in operand.scales), "a reshape mixes rows of different scales")
        scales = tuple(((scale, _strip_leading_ones(shape)), power) for (scale, _), power in operand.scales)
        return _Scaled(self._build.reshape(operand.mantissa, shape), operand.factor, scales)

    def _add(self, name: str, left: _Scaled, right: _Scaled) -> _Scaled:
        """`add`, `sub` or `maximum`, of two terms with equal scales or of a term and an epsilon."""
        build, ratio = self._build, right.factor / left.factor
        if dict(left.scales) == dict(right.scales) or get_scalar(right.mantissa) == 0:
            return left._replace(mantissa=build.binary(name, left.mantissa, multiply(build, right.mantissa, ratio)))
        is_epsilon = name != "sub" and not right.scales and get_scalar(right.mantissa) == 1
        require(
            is_epsilon and all(power in (1, 2) for _, power in left.scales), "the terms of a sum have different scales"
        )
        total_power = int(sum(power for _, power in left.scales))
        self.required_floor = max(self.required_floor, ratio ** (1 / total_power))
        coefficient, term = ratio / self._floor**total_power, None
        for (scale, shape), power in left.scales:
            quotient = build.binary(
                "div", build.full((), self._floor, type_of(scale)), self._broadcast(scale, shape, left.mantissa)
            )
            for _ in range(int(power)):
                term = quotient if term is None else build.binary("mul", term, quotient)
        assert term is not None
        result = build.binary(name, left.mantissa, multiply(build, term, coefficient))
        # With two scales, one row can be 0 while the other's scale makes the epsilon term underflow.
        return left._replace(
            mantissa=_replace_zeros(build, result, coefficient if len(left.scales) == 1 else FP16_MIN_NORMAL / 2)
        )
