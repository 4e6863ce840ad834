"""Rules for reductions over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.builder import replace_dimension
from tac.ir.constants import get_constant_array
from tac.ir.matchers import get_activation
from tac.ir.ops import get_attribute
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static_shape,
    rule,
)
from tac.rewrites.operands import require_element_type
from tac.rewrites.stablehlo import (
    ELEMENT_TYPES,
    build_general_padding,
    list_op_names,
    require_body_combiner,
    require_combiner,
    require_int_attribute,
    require_result_shape,
)
from tac.rewrites.tables import build_shared_table
from tac.tflite.schema import get_enum_names

REDUCTIONS = {
    "add": "sum",
    "logical_and": "reduce_all",
    "logical_or": "reduce_any",
    "maximum": "reduce_max",
    "minimum": "reduce_min",
    "mul": "reduce_prod",
}
"""By combiner, the op that applies it along an axis."""
_MAX_KERNEL_ELEMENTS = 1 << 14
_MAX_DIRECT_TERM_COUNT = 4


class _Window(NamedTuple):
    """A sliding window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1

    def count_positions(self, dimension: int) -> int:
        return (dimension - (self.size - 1) * self.dilation - 1) // self.stride + 1


def get_identity(combiner: str, element: str) -> float:
    """The value that `combiner` ignores."""
    if combiner in ("maximum", "minimum"):
        low, high = (-math.inf, math.inf) if element == "f32" else (-(limit := 1 << int(element[1:]) - 1), limit - 1)
        return low if combiner == "maximum" else high
    return int(combiner in ("mul", "logical_and"))


def _build_depthwise_sum(
    build: Rewriter, op: ir.Operation, image: ir.Value, windows: Sequence[_Window], weight: float, activation: str
) -> ir.Value:
    """`weight` times the sum of each window over the height and width of `image`."""
    (batch, height, width, channels), (rows, columns) = shape_of(image), windows
    weights = build_shared_table(build, op, np.full((1, rows.size, columns.size, channels), weight, np.float32))
    return build.op(
        "depthwise_conv_2d",
        [image, weights, build_shared_table(build, op, np.zeros(channels, np.float32))],
        type_of(image).with_shape((batch, rows.count_positions(height), columns.count_positions(width), channels)),
        stride_h=rows.stride,
        stride_w=columns.stride,
        dilation_h_factor=rows.dilation,
        dilation_w_factor=columns.dilation,
        depth_multiplier=1,
        padding="VALID",
        fused_activation_function=activation,
    )


def _reduce_by_slices(build: Rewriter, combiner: str, value: ir.Value, axis: int, window: _Window) -> ir.Value:
    """Combines shifted slices. A wide window is halved repeatedly, so the op count is logarithmic in its size."""
    shape = shape_of(value)
    position_count, (size, stride, distance) = window.count_positions(shape[axis]), window
    if len(shape) > build.limits.max_rank:
        value, view_axis = build.view(value, axis)
    else:
        view_axis = axis
    terms = []
    while size > _MAX_DIRECT_TERM_COUNT:
        if size % 2:
            terms.append(build.slice_axis(value, view_axis, (size - 1) * distance, position_count, stride))
        length = shape_of(value)[view_axis] - distance
        value = build.binary(combiner, *(build.slice_axis(value, view_axis, start, length) for start in (0, distance)))
        size, distance = size // 2, distance * 2
    terms += [build.slice_axis(value, view_axis, tap * distance, position_count, stride) for tap in range(size)]
    return build.reshape(reduce(partial(build.binary, combiner), terms), replace_dimension(shape, axis, position_count))


def _reduce_windows(
    build: Rewriter, op: ir.Operation, combiner: str, value: ir.Value, windows: Sequence[_Window]
) -> ir.Value:
    pending = {axis: window for axis, window in enumerate(windows) if window[:2] != (1, 1)}
    if whole_axes := [axis for axis, window in pending.items() if window.size == shape_of(value)[axis] > 1]:
        value = build.reduce(REDUCTIONS[combiner], value, whole_axes)
    pending = {axis: window for axis, window in pending.items() if axis not in whole_axes}
    while pending:
        shape, axis = shape_of(value), min(pending)
        # A convolution covers two adjacent axes. At rank 4 its operand needs no reshape if they are 1 and 2.
        first = axis if axis + 1 in pending or axis == 0 or (axis == 1 and len(shape) == 4) else axis - 1
        pair = [pending.get(other, _Window()) for other in (first, first + 1)]
        sizes, channels = (*shape, 1)[first : first + 2], math.prod(shape[first + 2 :])
        is_float_sum = (combiner, type_of(value).element) == ("add", "f32")
        if is_float_sum and 1 < pair[0].size * pair[1].size <= _MAX_KERNEL_ELEMENTS // channels:
            image = build.reshape(value, (math.prod(shape[:first]), *sizes, channels))
            sums = _build_depthwise_sum(build, op, image, pair, 1, "NONE")
            value = build.reshape(sums, (*shape[:first], *shape_of(sums)[1:3], *shape[first + 2 :])[: len(shape)])
            pending = {other: window for other, window in pending.items() if other > first + 1}
        else:
            value = _reduce_by_slices(build, combiner, value, axis, pending.pop(axis))
    return value


def _build_result(
    build: Rewriter, op: ir.Operation, combiner: str, value: ir.Value, parameters: Sequence[Sequence[int]]
) -> ir.Value:
    """`parameters` are the sizes, strides and dilations of the windows over `value`."""
    windows, initial_value = [_Window(*items) for items in zip(*parameters, strict=True)], op.operands[1]
    require(all(min(window) > 0 for window in windows), f"a window parameter is not positive: {list(parameters)}")
    require_result_shape(op, list(map(_Window.count_positions, windows, shape_of(value))))
    value = _reduce_windows(build, op, combiner, value, windows)
    return (
        value
        if _is_identity(combiner, initial_value)
        else build.binary(combiner, value, build.reshape(initial_value, ()))
    )


def _is_identity(combiner: str, value: ir.Value) -> bool:
    array = get_constant_array(value)
    return array is not None and array.item() == get_identity(combiner, type_of(value).element)


def _require_operands(op: ir.Operation) -> int:
    """Returns the rank of operand 0."""
    tensor = require_element_type(op, 0, *ELEMENT_TYPES)
    require(len(op.results) == 1, f"the op has {len(op.results)} results; expected 1")
    require(require_element_type(op, 1, tensor.element).elements == 1, "operand 1 (the initial value) is not a scalar")
    require(require_static_shape(op.operands[0]), "operand 0 is a scalar")
    return tensor.rank


@rule(*list_op_names("reduce_window"))
def stablehlo_reduce_window_to_tfl(op: ir.Operation, build: Rewriter) -> Replacement:
    """StableHLO's `reduce_window` becomes padding, then `depthwise_conv_2d`, `cumsum`, reductions or shifted slices.

    `max_pool_2d` is not used: a GPU's starts from -10000 instead of -inf.
    """
    rank, (value, initial_value, *_) = _require_operands(op), op.operands
    if (combiner := require_body_combiner(op, "body_subgraph")) is None:
        raise MatchFailure("the body has no op")
    steps, *parameters = (
        require_int_attribute(op, name, rank)
        for name in ("base_dilations", "window_dimensions", "window_strides", "window_dilations")
    )
    padding = require_int_attribute(op, "padding", 2 * rank)
    lows, highs = padding[::2], padding[1::2]
    if combiner == "add" and _is_identity(combiner, initial_value) and {*steps, *parameters[1], *parameters[2]} == {1}:
        axis, shape = int(np.argmax(parameters[0])), shape_of(value)
        prefix = replace_dimension([0] * rank, axis, shape[axis] - 1)
        is_scan = {lows, highs} == {prefix, (0,) * rank} and parameters[0] == tuple(count + 1 for count in prefix)
        if is_scan:
            return build.op("cumsum", [value, build.ints(axis)], type_of(value), exclusive=False, reverse=any(highs))
    padded = build_general_padding(build, op, lows, highs, steps, initial_value)
    return _build_result(build, op, combiner, padded, parameters)


@rule("reduce_window")
def expand_reduce_window(op: ir.Operation, build: Rewriter) -> Replacement:
    """TFLite's deprecated `reduce_window` becomes `depthwise_conv_2d`, reductions or shifted slices."""
    require(len(op.operands) == 5, f"the op has {len(op.operands)} operands; expected 5")
    rank = _require_operands(op)
    name = get_enum_names("ReduceWindowFunction").get(get_attribute(op, "reduce_function"), "UNSUPPORTED").lower()
    combiner = require_combiner({"all": "and", "any": "or"}.get(name, name), type_of(op.operands[0]).element)
    parameters = [require_constant_ints(op.operands[index], f"operand {index}") for index in (2, 3, 4)]
    require(all(len(items) == rank for items in parameters), f"operands 2 to 4 do not have {rank} elements each")
    return _build_result(build, op, combiner, op.operands[0], parameters)


@rule("average_pool_2d", operand_producers={0: ("pad", "padv2")})
def padded_average_pool_to_conv(op: ir.Operation, build: Rewriter) -> Replacement:
    """`average_pool_2d` of a padded f32 image becomes `depthwise_conv_2d`: a GPU's pooling would skip the padding."""
    require_element_type(op, 0, "f32")
    require_static_shape(op.operands[0])
    require(get_attribute(op, "padding") == "VALID", f"padding is {get_attribute(op, 'padding')}; expected VALID")
    windows = [
        _Window(get_attribute(op, f"filter_{name}"), get_attribute(op, f"stride_{name[0]}"))
        for name in ("height", "width")
    ]
    require(all(min(window) > 0 for window in windows), "a filter size or a stride is not positive")
    weight = 1 / (windows[0].size * windows[1].size)
    return _build_depthwise_sum(build, op, op.operands[0], windows, weight, get_activation(op))
