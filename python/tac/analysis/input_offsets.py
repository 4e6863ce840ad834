"""Which tensors inherit a large mean from a float input. Sample inputs say nothing about such a mean."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from tac.analysis.normalization import match_fused_normalization
from tac.bindings import ir
from tac.ir.constants import get_constant_ints
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.ir.matchers import RESHAPES, get_real_constant
from tac.ir.ops import get_op_name
from tac.ir.types import shape_of, type_of

_LAYERS = {
    f"tfl.{name}" for name in "batch_matmul conv_2d conv_3d depthwise_conv_2d fully_connected transpose_conv".split()
}
_OFFSET_PRESERVING_OPS = DATA_MOVEMENT_OPS | {
    f"tfl.{name}"
    for name in "abs add add_n average_pool_2d cast dequantize div elu gelu hard_swish leaky_relu max_pool_2d maximum "
    "minimum mul neg prelu relu resize_bilinear resize_nearest_neighbor sub".split()
}
_MAX_MEAN_GAIN_IN_DEVIATIONS = 8
_MIN_ROW_CHANNEL_COUNT = 4
"""The offsets of fewer channels can be close to one another by chance."""
_MAX_SCANNED_WEIGHT_COUNT = 1 << 22


_Factors: TypeAlias = frozenset[tuple[int, int]]
"""The parts of a layer's channel axis in a later tensor, each as its stride and its end: stride times size."""


def find_rows_with_input_offset(ops: Sequence[ir.Operation], arguments: Sequence[ir.Value]) -> set[ir.Value]:
    """The values in which an offset of `arguments` can give rows along the last axis a mean far above their deviation.

    A layer turns an offset into a different one for each output channel, which is harmless to rows that span several.
    """
    channels: dict[ir.Value, _Factors] = dict.fromkeys(arguments, frozenset())
    for op in ops:
        name, operands = get_op_name(op), [value for value in op.operands if value in channels]
        if operands and name in _LAYERS:
            factor = 1, math.prod(shape_of(op.results[0])[-1:])
            channels[op.results[0]] = frozenset(() if _has_uniform_gain(op) else [factor])
        elif operands and name in _OFFSET_PRESERVING_OPS and not match_fused_normalization(op):
            for result in op.results:
                moved = [_move_factors(op, value, result, channels[value]) for value in operands]
                channels[result] = frozenset.intersection(*moved)
    return {
        value for value, factors in channels.items() if _count_row_channels(value, factors) < _MIN_ROW_CHANNEL_COUNT
    }


def _count_row_channels(value: ir.Value, factors: _Factors) -> float:
    row_size = math.prod(shape_of(value)[-1:])
    return math.prod(min(end, row_size) / stride for stride, end in factors if stride < row_size)


def _has_uniform_gain(layer: ir.Operation) -> bool:
    """Whether the weights of all output channels have nearly the same sum, as those of averaging filters do."""
    name, value = get_op_name(layer), layer.operands[1]
    weights = get_real_constant(value) if 0 < (type_of(value).elements or 0) <= _MAX_SCANNED_WEIGHT_COUNT else None
    if weights is None:
        return False
    is_output_first = name in ("tfl.conv_2d", "tfl.fully_connected", "tfl.transpose_conv")
    gains = (weights.reshape(len(weights), -1) if is_output_first else weights.reshape(-1, weights.shape[-1]).T).sum(1)
    return bool(abs(gains.mean()) > _MAX_MEAN_GAIN_IN_DEVIATIONS * gains.std())


def _move_factors(op: ir.Operation, operand: ir.Value, result: ir.Value, factors: _Factors) -> _Factors:
    """The positions in `result` of those `factors` of `operand` that the op keeps."""
    name = get_op_name(op)
    if name in RESHAPES:
        return factors
    # A dynamic dimension counts as 1.
    shape, result_shape = ([abs(size) for size in shape_of(value)] for value in (operand, result))
    order = get_constant_ints(op.operands[1]) if name == "tfl.transpose" else range(len(shape))
    moved: list[tuple[int, int]] = []
    # From the innermost axis of the result outward.
    for axis, result_axis in zip(reversed(order or ()), reversed(range(len(result_shape))), strict=False):
        axis_stride, axis_end = math.prod(shape[axis:][1:]), math.prod(shape[axis:])
        result_stride, result_end = math.prod(result_shape[result_axis + 1 :]), math.prod(result_shape[result_axis:])
        for stride, end in sorted((max(stride, axis_stride), min(end, axis_end)) for stride, end in factors):
            if stride < end and (shape[axis] == result_shape[result_axis] or (stride, end) == (axis_stride, axis_end)):
                stride, end = stride * result_stride // axis_stride, end * result_end // axis_end
                moved.append((moved.pop()[0] if moved and moved[-1][1] == stride else stride, end))
    return frozenset(moved)
