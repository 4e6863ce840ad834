"""The values in the padding channels of a device that stores channels in slices, as LiteRT's GPU does in fours.

Elementwise kernels compute on the padding too. Kernels that sum over channels cancel it by a factor of 0, which gives
NaN if it is not finite. The padding of an input, of a layer's result and of a constant vector is 0; a scalar fills it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tac.analysis.normalization import find_enclosing_normalization
from tac.bindings import ir
from tac.ir.constants import get_constant_ints
from tac.ir.data_movement import get_data_operands
from tac.ir.gpu_layout import get_gpu_shape
from tac.ir.matchers import (
    RESHAPES,
    get_activation,
    get_power,
    get_real_constant,
    get_reduced_axes,
    match_producer,
    skip_reshapes,
)
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.limits import Precision, TargetLimits
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.rewrites.indices import build_index_table
from tac.rewrites.scaling import FP16_MIN_NORMAL
from tac.support.arrays import FP16_MAX

_MAX_DEPTH = 32
_SUMMED_OPERANDS = {
    "tfl.batch_matmul": (0,),
    "tfl.conv_2d": (0, 1),
    "tfl.fully_connected": (0, 1),
    "tfl.mean": (0,),
    "tfl.reduce_prod": (0,),
    "tfl.sum": (0,),
    "tfl.transpose_conv": (2,),
}
_LAYERS = ("tfl.conv_2d", "tfl.fully_connected", "tfl.transpose_conv")
_REDUCTIONS = ("tfl.mean", "tfl.reduce_max", "tfl.reduce_min", "tfl.reduce_prod", "tfl.sum")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"tfl.{name}": getattr(np, name) for name in "abs add exp log maximum minimum sqrt square tanh".split()},
    "tfl.div": np.divide,
    "tfl.floor_div": np.floor_divide,
    "tfl.floor_mod": np.mod,
    "tfl.logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tfl.mul": np.multiply,
    "tfl.neg": np.negative,
    "tfl.pow": lambda x, y: np.exp(y * np.log(x)),
    "tfl.relu": lambda x: np.maximum(x, 0),
    "tfl.rsqrt": lambda x: 1 / np.sqrt(x),
    "tfl.squared_difference": lambda x, y: np.square(x - y),
    "tfl.sub": np.subtract,
}
_CRITICAL_OPERANDS = {
    **dict.fromkeys(("tfl.exp", "tfl.log", "tfl.pow", "tfl.rsqrt", "tfl.sqrt"), 0),
    **dict.fromkeys(("tfl.div", "tfl.floor_div", "tfl.floor_mod"), 1),
}
"""The operand for some finite values of which the result is not finite."""


class _Padding(NamedTuple):
    """By default, finite values that depend on the data."""

    number: float | None = None
    non_finite_source: ir.Operation | None = None
    """The op that may have made the padding infinite or NaN."""


def find_non_finite_padding(op: ir.Operation, limits: TargetLimits) -> dict[int, ir.Operation]:
    """By operand index, the op that may put infinities or NaN into padding channels that `op` sums over."""
    name, sources = get_op_name(op), {}
    for index in _SUMMED_OPERANDS.get(name, ()):
        value = op.operands[index]
        if type_of(value).element != "f32" or not max(_count_channels(value), 0) % limits.channel_alignment:
            continue
        if name in _REDUCTIONS and (not _reduces_channels(op) or find_enclosing_normalization(op)):
            continue
        source = _PaddingEvaluator(limits).evaluate(value).non_finite_source
        if source is not None and not get_attribute(op, "adj_x"):
            sources[index] = source
    return sources


@rule(*_SUMMED_OPERANDS)
def multiply_by_reciprocal(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `div` by constants, which makes the padding channels that the op sums over NaN, becomes a `mul`."""
    division = next(iter(find_non_finite_padding(op, build.limits).values()), None)
    if division is None or get_op_name(division) != "tfl.div":
        raise MatchFailure("no div makes the padding channels of an operand non-finite")
    divisors = get_real_constant(division.operands[1])
    if divisors is None or not ((np.abs(divisors) <= 1 / FP16_MIN_NORMAL) & (np.abs(divisors) >= 1 / FP16_MAX)).all():
        raise MatchFailure("the divisor is not a constant whose reciprocals are normal numbers in fp16")
    require(type_of(division.operands[0]).shape is not None, "the dividend is unranked")
    build.allow_rounding_change()
    build.reserve_copy(division.operands[1])
    reciprocals = build.constant(np.asarray(1 / divisors, np.float32))
    product = build.binary("mul", division.operands[0], reciprocals, get_activation(division))
    build.replace(division.result, product)
    return build.like(op, [product if item == division.result else item for item in op.operands], type_of(op.result))


@rule(*_SUMMED_OPERANDS)
def reset_padding_channels(op: ir.Operation, build: Rewriter) -> Replacement:
    """An operand whose padding channels may not be finite is copied by a `gather` of its channels."""
    operands, indices = list(op.operands), find_non_finite_padding(op, build.limits)
    require(indices, "the padding channels of all operands are finite")
    for index in indices:
        shape = shape_of(operands[index])
        require(len(shape) > 1 and shape[-1] != DYNAMIC, f"operand {index} has no static channel count")
        operands[index] = build.gather(operands[index], build_index_table(build, np.arange(shape[-1])), len(shape) - 1)
    return build.like(op, operands, type_of(op.result))


def _count_channels(value: ir.Value) -> int:
    return get_gpu_shape(shape_of(value))[-1]


def _reduces_channels(op: ir.Operation) -> bool:
    rank = type_of(op.operands[0]).rank
    return rank > 1 and rank - 1 in (get_reduced_axes(op) or ())


def _rewrites_padding(op: ir.Operation) -> bool:
    """Whether the kernel writes each channel separately, or masks the padding, instead of copying whole slices."""
    name, last_axis = get_op_name(op), type_of(op.results[0]).rank - 1
    if name == "tfl.transpose":
        return (get_constant_ints(op.operands[1]) or [last_axis])[-1] != last_axis
    if name in ("tfl.concatenation", "tfl.gather"):
        return get_attribute(op, "axis") in (-1, last_axis)
    return name == "tfl.softmax" or (name in _REDUCTIONS and _reduces_channels(op))


class _PaddingEvaluator:
    def __init__(self, limits: TargetLimits) -> None:
        self._max_magnitude = FP16_MAX if limits.precision is Precision.FP16 else float(np.finfo(np.float32).max)
        self._paddings: dict[ir.Value, _Padding] = {}

    def evaluate(self, value: ir.Value, depth: int = _MAX_DEPTH) -> _Padding:
        if value not in self._paddings:
            op = get_producer(value)
            if op is None or not len(op.operands) or get_op_name(op) in _LAYERS:
                self._paddings[value] = _Padding(0.0)
            elif not depth or type_of(value).element != "f32" or _rewrites_padding(op):
                self._paddings[value] = _Padding()
            else:
                self._paddings[value] = self._evaluate_op(op, value, depth - 1)
        return self._paddings[value]

    def _evaluate_op(self, op: ir.Operation, result: ir.Value, depth: int) -> _Padding:
        name = get_op_name(op)
        if name in RESHAPES:  # The accelerator merges consecutive reshapes, and drops one that keeps the layout.
            aliases = (
                value
                for value in (op.operands[0], skip_reshapes(result))
                if get_gpu_shape(shape_of(value)) == get_gpu_shape(shape_of(result))
            )
            return next((self.evaluate(value, depth) for value in aliases), _Padding())
        if name not in _FUNCTIONS:
            operands = list(op.operands)[1:] if name == "tfl.batch_matmul" else get_data_operands(op)
            operands = list(op.operands) if name in ("tfl.add_n", "tfl.atan2") else operands
            paddings = [self._evaluate_operand(op, value, depth) for value in operands]
            return next((item for item in paddings if item.non_finite_source is not None), _Padding())
        paddings = [self._evaluate_operand(op, value, depth) for value in op.operands]
        if sources := [item for item in paddings if item.non_finite_source is not None]:
            return sources[0]
        numbers, is_square = [item.number for item in paddings], get_power(op) == 2
        if None in numbers:
            index = _CRITICAL_OPERANDS.get(name)
            # A broadcast operand repeats an element, so the padding is finite if the other channels are.
            is_safe = index is None or is_square or numbers[index] or _is_broadcast(op.operands[index], result)
            is_safe = is_safe or (name == "tfl.exp" and _is_non_positive(op.operands[0]))
            return _Padding() if is_safe else _Padding(non_finite_source=op)
        with np.errstate(all="ignore"):
            values = np.array(numbers, float)
            number = float(np.square(values[0]) if is_square else _FUNCTIONS[name](*values))
        padding = self._create_padding(op, number)
        return padding._replace(number=None) if number and get_activation(op) != "NONE" else padding

    def _evaluate_operand(self, op: ir.Operation, value: ir.Value, depth: int) -> _Padding:
        is_scalar = type_of(value).elements == 1
        if is_scalar and (array := get_real_constant(value)) is not None:
            return self._create_padding(op, float(array.item()))
        return _Padding() if _is_broadcast(value, op.results[0]) else self.evaluate(value, depth)

    def _create_padding(self, op: ir.Operation, number: float) -> _Padding:
        is_bound = get_op_name(op) in ("tfl.maximum", "tfl.minimum")
        if math.isnan(number) or abs(number) > self._max_magnitude:
            return _Padding() if is_bound else _Padding(non_finite_source=op)
        return _Padding(number)


def _is_non_positive(value: ir.Value) -> bool:
    negation = match_producer(value, "tfl.neg")
    return negation is not None and match_producer(negation.operands[0], "tfl.abs") is not None


def _is_broadcast(operand: ir.Value, result: ir.Value) -> bool:
    return shape_of(operand)[-1:] in ((), (1,)) and _count_channels(result) > 1
