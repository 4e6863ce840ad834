"""Interval analysis of integer tensors, and of the float tensors that they are cast from."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.constants import NUMPY_DTYPES, get_constant_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS, ZERO_PADDING_OPS, get_data_operands, has_fused_activation
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import type_of

NARROW_INTEGER_DTYPES = ("i8", "ui8", "i16", "ui16")

_MAX_DEPTH = 40
"""A value whose producers are deeper than this gets the full range of its type."""
_SELECTING_OPS = DATA_MOVEMENT_OPS | {"tfl.dynamic_update_slice", "tfl.padv2", "tfl.select", "tfl.select_v2"}
_MONOTONIC_BINARY_OPS: dict[str, Callable[[float, float], float]] = {
    "tfl.add": operator.add,
    "tfl.maximum": max,
    "tfl.minimum": min,
    "tfl.mul": operator.mul,
    "tfl.sub": operator.sub,
}


class Interval(NamedTuple):
    """Inclusive bounds. A float tensor may hold NaN unless both are finite."""

    low: float
    high: float

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    def contains(self, other: Interval) -> bool:
        return self.low <= other.low and other.high <= self.high

    def include_zero(self) -> Interval:
        return Interval(min(self.low, 0), max(self.high, 0))


_UNBOUNDED = Interval(-math.inf, math.inf)


def get_dtype_interval(dtype: str) -> Interval:
    numpy_dtype = NUMPY_DTYPES.get(dtype, np.dtype(float))
    if numpy_dtype.kind in "iu":
        return Interval(int(np.iinfo(numpy_dtype).min), int(np.iinfo(numpy_dtype).max))
    return Interval(0, 1) if numpy_dtype.kind == "b" else _UNBOUNDED


def compute_interval(value: ir.Value) -> Interval:
    """Bounds that hold for every input of the model."""
    return _IntervalAnalysis().get_interval(value, 0)


def fits_dtype(value: ir.Value, dtype: str) -> bool:
    return get_dtype_interval(dtype).contains(compute_interval(value))


def fits_int32(value: ir.Value) -> bool:
    return fits_dtype(value, "i32")


def may_overflow_narrow_cast(cast: ir.Operation) -> bool:
    """Whether `cast` gives 8-bit or 16-bit integers from an operand that is not proved to fit them."""
    element = type_of(cast.result).element
    return element in NARROW_INTEGER_DTYPES and not fits_dtype(cast.operands[0], element)


class _IntervalAnalysis:
    def __init__(self) -> None:
        self._intervals: dict[ir.Value, Interval] = {}

    def get_interval(self, value: ir.Value, depth: int) -> Interval:
        if value not in self._intervals:
            full_range, interval = get_dtype_interval(type_of(value).dtype), self._infer_interval(value, depth + 1)
            # An integer result outside its type's range wraps around.
            self._intervals[value] = interval if full_range.contains(interval) else full_range
        return self._intervals[value]

    def _infer_interval(self, value: ir.Value, depth: int) -> Interval:
        tensor, array, op = type_of(value), get_constant_array(value), get_producer(value)
        if array is not None:
            return Interval(array.min().item(), array.max().item()) if array.size else Interval(0, 0)
        if op is None or depth > _MAX_DEPTH or not len(op.operands) or tensor.quantization:
            return _UNBOUNDED
        if get_op_name(op) in _SELECTING_OPS:
            intervals = [self.get_interval(operand, depth) for operand in get_data_operands(op)]
            interval = Interval(min(item.low for item in intervals), max(item.high for item in intervals))
        elif tensor.dtype == "f32":
            interval = self._infer_float_interval(op, depth)
        elif tensor.dtype != "i1" and get_dtype_interval(tensor.dtype).is_finite:
            interval = self._infer_integer_interval(op, value, depth)
        else:
            return _UNBOUNDED
        # An activation moves a value towards zero.
        return interval.include_zero() if has_fused_activation(op) or get_op_name(op) in ZERO_PADDING_OPS else interval

    def _combine_corners(self, op: ir.Operation, depth: int) -> Interval:
        left, right = (self.get_interval(operand, depth) for operand in op.operands)
        corners = [_MONOTONIC_BINARY_OPS[get_op_name(op)](a, b) for a in left for b in right]
        return Interval(min(corners), max(corners))

    def _infer_float_interval(self, op: ir.Operation, depth: int) -> Interval:
        name = get_op_name(op)
        if name not in (*_MONOTONIC_BINARY_OPS, "tfl.cast", "tfl.ceil", "tfl.floor", "tfl.relu", "tfl.round"):
            return _UNBOUNDED
        first, *others = (self.get_interval(operand, depth) for operand in op.operands)
        if name == "tfl.relu":
            return Interval(max(first.low, 0), max(first.high, 0) if first.is_finite else math.inf)
        if name in ("tfl.maximum", "tfl.minimum") and others[0].is_finite:
            # These kernels return operand 1 where operand 0 is NaN.
            low, high = self._combine_corners(op, depth)
            return (
                Interval(low, high) if first.is_finite else Interval(min(low, others[0].low), max(high, others[0].high))
            )
        if not all(item.is_finite for item in (first, *others)):
            return _UNBOUNDED
        low, high = self._combine_corners(op, depth) if others else first
        if max(-low, high) > 2**24:  # Above this, rounding to f32 can pass the next integer.
            return _UNBOUNDED
        return Interval(math.floor(low), math.ceil(high))

    def _infer_integer_interval(self, op: ir.Operation, result: ir.Value, depth: int) -> Interval:
        name, element_count = get_op_name(op), type_of(op.operands[0]).elements
        if name == "tfl.shape":
            return Interval(0, 2**31 - 1)
        if name in ("tfl.arg_max", "tfl.arg_min") or (name == "tfl.topk_v2" and result == op.results[1]):
            return Interval(0, element_count - 1 if element_count else 2**31 - 1)
        if name in _MONOTONIC_BINARY_OPS:
            return self._combine_corners(op, depth)
        if name == "tfl.floor_mod":
            low, high = self.get_interval(op.operands[1], depth)
            return Interval(min(low + 1, 0), max(high - 1, 0))
        low, high = interval = self.get_interval(op.operands[0], depth)
        if name == "tfl.cast" and interval.is_finite:
            return Interval(math.trunc(low), math.trunc(high))
        if name in ("tfl.reduce_max", "tfl.reduce_min") and element_count:
            return interval
        if name in ("tfl.sum", "tfl.cumsum") and element_count:
            return Interval(min(low, 0) * element_count, max(high, 0) * element_count)
        if name in ("tfl.floor_div", "tfl.div") and low >= 0:
            divisor = self.get_interval(op.operands[1], depth)
            if divisor.low > 0:
                return Interval(low // divisor.high, high // divisor.low)
        if name in ("tfl.abs", "tfl.neg", "tfl.floor_div", "tfl.div"):
            return Interval(-max(-low, high, 1), max(-low, high))
        return _UNBOUNDED
