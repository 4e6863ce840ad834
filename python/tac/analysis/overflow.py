"""Which tensors may leave fp16's range without harm, and which need more precision than fp16 has at their size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tac.analysis.value_ranges import Interval, ValueRanges
from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.matchers import get_scalar
from tac.ir.ops import (
    get_op_name,
    get_producer,
    get_users,
    has_side_effects,
    is_constant_value,
)
from tac.ir.types import FLOAT_DTYPES, type_of
from tac.support.arrays import FP16_MAX

MAX_EXACT_INTEGER = 2048.0
MAX_COORDINATE = 128.0
"""Above this, fp16 resolves the fractional part of an interpolation coordinate to less than 1/16."""
_MIN_MASK_MAGNITUDE = FP16_MAX / 16
_MIN_INPUT_MASK_MAGNITUDE = 1e8


def _qualify(names: str) -> frozenset[str]:
    return frozenset(f"tfl.{name}" for name in names.split())


_SELECTING_OPS = DATA_MOVEMENT_OPS | _qualify(
    "max_pool_2d maximum minimum padv2 reduce_max reduce_min select select_v2"
)
_LINEAR_OPS = _qualify("add mul neg sub")
_SATURATING_OPS = _qualify("logistic relu6 relu_0_to_1 relu_n1_to_1 sign tanh")
_RANKING_OPS = _qualify(f"arg_max arg_min {' '.join(COMPARISONS)}")
_ROUNDING_OPS = _qualify("ceil floor floor_div round")
_INTEGER_PRESERVING_OPS = _SELECTING_OPS | _LINEAR_OPS | _qualify("abs cumsum floor_mod sum")


def find_constant_expressions(ops: Sequence[ir.Operation]) -> set[ir.Value]:
    """The results that depend on no input. They are folded on the CPU, in f32."""
    values: set[ir.Value] = set()
    for op in ops:
        if (
            len(op.operands)
            and all(value in values or is_constant_value(value) for value in op.operands)
            and not has_side_effects(op)
        ):
            values.update(op.results)
    return values


def find_saturating_overflows(
    ops: Sequence[ir.Operation],
    ranges: ValueRanges,
    samples: Mapping[ir.Value, Interval],
    finite_peaks: Mapping[ir.Value, float],
    constants: set[ir.Value],
) -> set[ir.Value]:
    """The tensors whose users give the same results for an infinity: attention masks, and saturated operands.

    `finite_peaks` has the largest finite magnitude of each sampled tensor that has an infinite element.
    """

    def get_peak(value: ir.Value) -> float:
        return (samples.get(value) or ranges.get_interval(value)).peak

    def is_mask(value: ir.Value) -> bool:
        if value in masks or type_of(value).element != "f32":
            return value in masks
        if get_producer(value) is None:
            return get_peak(value) >= _MIN_INPUT_MASK_MAGNITUDE
        return (value in constants or is_constant_value(value)) and get_peak(value) > _MIN_MASK_MAGNITUDE

    def accepts_infinity(user: ir.Operation, value: ir.Value) -> bool:
        name, high = get_op_name(user), samples[value].high
        producer = get_producer(value)
        if name in _SATURATING_OPS:  # An accumulating op could add infinities of both signs.
            return is_mask(value) or (producer is not None and get_op_name(producer) in _LINEAR_OPS)
        if name in ("tfl.exp", "tfl.softmax"):
            return high <= 0 or (is_mask(value) and high <= FP16_MAX / 2)
        if not is_mask(value):
            return False
        if name in _SELECTING_OPS or name in _LINEAR_OPS:
            return all(
                result in harmless or (name in _SELECTING_OPS and get_peak(result) <= FP16_MAX)
                for result in user.results
            )
        return name in _RANKING_OPS

    masks = {value for value, interval in samples.items() if interval.low == -math.inf and interval.high <= 0}
    large = [value for value, interval in samples.items() if interval.peak > _MIN_MASK_MAGNITUDE]
    for op in ops if large else ():
        if get_op_name(op) in _SELECTING_OPS or get_op_name(op) in _LINEAR_OPS:
            masks.update(
                result
                for result in op.results
                if get_peak(result) > _MIN_MASK_MAGNITUDE and any(map(is_mask, op.operands))
            )
    harmless = {value for value in large if value in constants}
    for value in reversed(large):
        # An infinity is the same in fp16, so only the finite elements count.
        if finite_peaks.get(value, math.inf) <= _MIN_MASK_MAGNITUDE or all(
            accepts_infinity(user, value) for user in get_users(value)
        ):
            harmless.add(value)
    return harmless


def find_precision_limits(ops: Sequence[ir.Operation], constants: set[ir.Value]) -> dict[ir.Value, float]:
    """The largest magnitude that fp16 represents well enough, for integers carried as floats and for coordinates."""
    integers: set[ir.Value] = set()
    for op in ops:
        name = get_op_name(op)
        if name == "tfl.cast":
            is_integer = type_of(op.operands[0]).dtype not in FLOAT_DTYPES
        elif name in _INTEGER_PRESERVING_OPS and integers:
            is_integer = all(value in integers or _is_whole_number(value) for value in _get_arithmetic_operands(op))
        else:
            is_integer = name in _ROUNDING_OPS
        if is_integer:
            integers.update(result for result in op.results if type_of(result).element == "f32")
    limits: dict[ir.Value, float] = {}
    for op in reversed(ops):
        name = get_op_name(op)
        if name == "tfl.cast" and type_of(op.result).dtype not in (*FLOAT_DTYPES, "i1"):
            limits.setdefault(op.operands[0], MAX_EXACT_INTEGER)
        elif name == "tfl.floor" and any(get_op_name(user) == "tfl.sub" for user in get_users(op.operands[0])):
            limits[op.operands[0]] = MAX_COORDINATE
        for result in op.results:
            # Integer samples that are only multiplied by a fraction are a signal, which needs no exactness.
            if result in integers and not all(
                _scales_by_fraction(user, limits, integers) for user in get_users(result)
            ):
                limits.setdefault(result, MAX_EXACT_INTEGER)
            if result in limits and (name in _INTEGER_PRESERVING_OPS or name in _ROUNDING_OPS):
                for value in _get_arithmetic_operands(op):
                    limits[value] = min(limits.get(value, math.inf), limits[result])
    return {
        value: limit
        for value, limit in limits.items()
        if type_of(value).element == "f32" and value not in constants and not is_constant_value(value)
    }


def _get_arithmetic_operands(op: ir.Operation) -> list[ir.Value]:
    is_elementwise = get_op_name(op) in _LINEAR_OPS or get_op_name(op) in (
        "tfl.floor_div",
        "tfl.floor_mod",
        "tfl.maximum",
        "tfl.minimum",
    )
    return list(op.operands) if is_elementwise else get_data_operands(op)


def _is_whole_number(value: ir.Value) -> bool:
    number = get_scalar(value)
    return number is not None and number.is_integer() and abs(number) <= FP16_MAX


def _scales_by_fraction(op: ir.Operation, limits: Mapping[ir.Value, float], integers: set[ir.Value]) -> bool:
    """Whether the op multiplies or divides by a scalar, or passes its operand on to ops that all do."""
    if any(result in limits for result in op.results):
        return False
    is_scaling = get_op_name(op) in ("tfl.div", "tfl.mul") and any(
        get_scalar(value) is not None for value in op.operands
    )
    return is_scaling or (len(op.results) > 0 and all(result in integers for result in op.results))
