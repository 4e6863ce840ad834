"""Interval analysis of real-valued tensors, for inputs that are anywhere in fp16's range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.constants import NUMPY_DTYPES
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.matchers import get_activation, get_real_constant
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import TensorType, type_of
from tac.support.arrays import FP16_MAX

_MAX_SCANNED_ELEMENTS = 1 << 20
"""Larger constants stay in their file, and count as unbounded."""


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def join(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))


UNBOUNDED = Interval(-math.inf, math.inf)
_UNIT, _SIGNED_UNIT = Interval(0, 1), Interval(-1, 1)
_FIXED_RANGES = {
    **dict.fromkeys(("logistic", "relu_0_to_1", "softmax"), _UNIT),
    **dict.fromkeys(("cos", "l2_normalization", "relu_n1_to_1", "sign", "sin", "tanh"), _SIGNED_UNIT),
    "relu6": Interval(0, 6),
}
_AVERAGING_OPS = frozenset(
    "average_pool_2d dequantize dynamic_update_slice max_pool_2d mean padv2 reduce_max reduce_min "
    "resize_bilinear resize_nearest_neighbor select select_v2".split()
)
"""Each result element lies between the extremes of the data operands."""
_SHRINKING_OPS = ("abs", "gelu", "hard_swish", "neg", "relu")
"""No result element is larger in magnitude than the operand's."""
_MONOTONIC_OPS: dict[str, Callable[[float, float], float]] = {
    "add": lambda a, b: a + b,
    "maximum": max,
    "minimum": min,
    "mul": lambda a, b: a * b if a and b else 0.0,
    "sub": lambda a, b: a - b,
}
"""The extremes of these ops lie at the extremes of their operands."""


def is_real(tensor: TensorType) -> bool:
    """Whether a device that computes in fp16 stores the tensor in fp16. It dequantizes quantized ones."""
    return tensor.element == "f32" or (tensor.quantization is not None and tensor.quantization.is_per_tensor)


def compute_type_interval(tensor: TensorType) -> Interval:
    """All that an integer, boolean or quantized type can represent."""
    dtype, quantization = NUMPY_DTYPES.get(tensor.dtype), tensor.quantization
    if dtype is None or dtype.kind == "f" or (quantization and not quantization.scales):
        return Interval(-FP16_MAX, FP16_MAX) if tensor.dtype == "f16" else UNBOUNDED
    if dtype.kind == "b":
        return _UNIT
    scales, zero_points = (quantization.scales, quantization.zero_points) if quantization else ((1.0,), (0,))
    limits = np.iinfo(dtype)
    return Interval(
        (int(limits.min) - max(zero_points)) * max(scales), (int(limits.max) - min(zero_points)) * max(scales)
    )


class ValueRanges:
    """The proved interval of each result of `ops`, which are one block's compute ops in order."""

    def __init__(self, ops: Sequence[ir.Operation]) -> None:
        self._intervals: dict[ir.Value, Interval] = {}
        for op in ops:
            for result in op.results:
                tensor = type_of(result)
                is_float = tensor.element == "f32" and len(op.results) == 1 and len(op.operands) > 0
                is_split = tensor.element == "f32" and get_op_name(op) in DATA_MOVEMENT_OPS
                self._intervals[result] = self._infer(op) if is_float or is_split else compute_type_interval(tensor)

    def get_interval(self, value: ir.Value) -> Interval:
        if value not in self._intervals:
            tensor = type_of(value)
            array = get_real_constant(value) if (tensor.elements or 0) <= _MAX_SCANNED_ELEMENTS else None
            if array is not None and array.size and not np.isnan(array).any():
                self._intervals[value] = Interval(float(array.min()), float(array.max()))
            elif tensor.element == "f32" and get_producer(value) is None:
                self._intervals[value] = Interval(-FP16_MAX, FP16_MAX)
            else:
                self._intervals[value] = compute_type_interval(tensor)
        return self._intervals[value]

    def _infer(self, op: ir.Operation) -> Interval:
        name, activation = get_op_name(op).removeprefix("tfl."), get_activation(op).lower()
        if fixed := _FIXED_RANGES.get(activation) or _FIXED_RANGES.get(name):
            return fixed
        interval = self._infer_without_activation(op, name)
        return Interval(max(interval.low, 0), max(interval.high, 0)) if activation == "relu" else interval

    def _infer_without_activation(self, op: ir.Operation, name: str) -> Interval:
        if name in _MONOTONIC_OPS and len(op.operands) == 2:
            left, right = map(self.get_interval, op.operands)
            corners = [_MONOTONIC_OPS[name](a, b) for a in left for b in right]
            return UNBOUNDED if any(map(math.isnan, corners)) else Interval(min(corners), max(corners))
        if name in _AVERAGING_OPS or name == "cast" or f"tfl.{name}" in DATA_MOVEMENT_OPS:
            interval = Interval(0, 0)  # Padding adds zeros.
            for value in get_data_operands(op):
                interval = interval.join(self.get_interval(value))
            return interval
        if name in _SHRINKING_OPS:
            peak = self.get_interval(op.operands[0]).peak
            return Interval(-peak, peak)
        return UNBOUNDED
