"""Keeping tensors within fp16's range by storing them divided by a power of two, which is exact in f32.

A tensor with exponent `e` holds its true value times `2**-e`. Exponents enter and leave through the constants around
the tensor where there are any, and through a scalar `mul` otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from tac.analysis.normalization import FusedNormalization, match_power_of_two_scale
from tac.analysis.value_ranges import compute_type_interval, is_real
from tac.bindings import ir
from tac.ir.builder import COMPARISONS, Builder
from tac.ir.constants import NUMPY_DTYPES, get_constant_array, get_constant_data
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.identity import OpMap
from tac.ir.matchers import get_activation, get_power
from tac.ir.ops import get_op_name, get_producer, get_users, is_constant, is_used
from tac.ir.types import Quantization, TensorType, to_mlir, type_of
from tac.rewrites.scaling import multiply
from tac.support.arrays import FP16_MAX

_ELEMENTWISE = frozenset("add add_n maximum minimum sub".split())
_HOMOGENEOUS = _ELEMENTWISE | {
    *(name.removeprefix("tfl.") for name in DATA_MOVEMENT_OPS),
    *"abs average_pool_2d cumsum dequantize dynamic_update_slice leaky_relu max_pool_2d mean neg padv2".split(),
    *"prelu quantize reduce_max reduce_min relu".split(),
    *"resize_bilinear resize_nearest_neighbor select select_v2 sum".split(),
}
"""Scaling all data operands scales the results alike."""
_INVARIANT = frozenset((*COMPARISONS, "arg_max", "arg_min", "sign"))
_PRODUCT_OPERANDS = {
    **dict.fromkeys(
        ("batch_matmul", "conv_2d", "conv_3d", "depthwise_conv_2d", "div", "fully_connected", "mul"), (0, 1)
    ),
    "transpose_conv": (2, 1),
}
"""The indices of the two factors. Any later operand is a bias."""
_MIN_CONSTANT_PEAK = 2.0**-6
"""Weights are not scaled down further than this, so that their small elements do not underflow."""
_MAX_COPIED_ELEMENTS = 4096
_MAX_STEP = 14
"""2**14 and 2**-14 are normal fp16 numbers."""


def get_adjacent_ops(value: ir.Value) -> list[ir.Operation]:
    return [op for op in (get_producer(value), *get_users(value)) if op is not None]


def _get_short_name(op: ir.Operation) -> str:
    return get_op_name(op).removeprefix("tfl.")


def _get_degree(op: ir.Operation) -> float | None:
    """The power to which the op raises a scale that all its data operands share."""
    name = _get_short_name(op)
    if get_activation(op) not in ("NONE", "RELU"):
        return None
    if name in _HOMOGENEOUS or name in _INVARIANT:
        return int(name in _HOMOGENEOUS)
    power = 2 if name == "squared_difference" else get_power(op)
    return power if power in (-0.5, 0.5, 2, 3, 4) else None


def _is_product(op: ir.Operation) -> bool:
    return _get_short_name(op) in _PRODUCT_OPERANDS and get_activation(op) in ("NONE", "RELU") and get_power(op) is None


def _get_scaled_indices(op: ir.Operation) -> list[int]:
    name, operands = _get_short_name(op), list(op.operands)
    is_elementwise = name in _ELEMENTWISE or name in (*COMPARISONS, "mul", "squared_difference")
    data = operands if is_elementwise else get_data_operands(op)
    return [index for index, value in enumerate(operands) if value in data and is_real(type_of(value))]


def _scale_type(tensor: TensorType, shift: int) -> TensorType:
    old = tensor.quantization
    if old is None:
        return tensor
    return tensor._replace(
        quantization=Quantization.of([math.ldexp(scale, -shift) for scale in old.scales], old.zero_points, old.axis)
    )


def _get_foldable_peak(value: ir.Value) -> float | None:
    """The largest magnitude of a constant that can be scaled exactly, without keeping a second large copy."""
    tensor = type_of(value)
    if get_constant_data(value) is None:
        return None
    if tensor.quantization:
        return compute_type_interval(tensor._replace(dtype="i8")).peak if tensor.quantization.scales else None
    array = get_constant_array(value)
    if array is None or not array.size or (array.size > _MAX_COPIED_ELEMENTS and len(get_users(value)) > 1):
        return None
    peak = max(-float(array.min()), float(array.max()))
    return peak if 0 < peak < math.inf else None


class Rescaler:
    """Rewrites one block in place.

    `required` gives the smallest exponent at which a tensor fits, for those that do not fit as they are. `frozen` ops
    take and give unscaled tensors. Afterwards `exponents` has each scaled tensor, and `copies` has, by exponent, the
    copies of a tensor that its users needed.
    """

    def __init__(
        self,
        required: Mapping[ir.Value, int],
        chains: Sequence[FusedNormalization],
        is_frozen: Callable[[ir.Operation], bool],
        masks: Collection[ir.Value],
    ) -> None:
        self.exponents: dict[ir.Value, int] = {}
        self.copies: dict[ir.Value, dict[int, ir.Value]] = {}
        self._required = dict(required)
        self._chains = OpMap((op, chain) for chain in chains for op in chain)
        self._is_frozen = is_frozen
        self._masks = masks
        self._replaced_constants: dict[ir.Value, None] = {}

    def run(self, ops: Sequence[ir.Operation], overflowing: Collection[ir.Value]) -> None:
        """`ops` includes the terminator. `overflowing` tensors cannot be on the device unscaled."""
        self._drop_unscalable(overflowing)
        for op in reversed(ops):
            self._propagate_to_weights(op)
        for op in ops:
            self._rescale_op(op)
        for value in self._replaced_constants:
            if not is_used(value):
                value.owner.operation.erase()

    def _drop_unscalable(self, overflowing: Collection[ir.Value]) -> None:
        """Connected overflowing tensors are all scaled or none is: scaling part of them would only lose precision."""
        pending = [
            value
            for value in dict.fromkeys((*self._required, *overflowing))
            if value not in self._required or not all(map(self._accepts_scaled, get_adjacent_ops(value)))
        ]
        while pending:
            value = pending.pop()
            self._required.pop(value, None)
            for op in get_adjacent_ops(value) if value in overflowing else ():
                pending += [
                    item for item in (*op.operands, *op.results) if item in overflowing and item in self._required
                ]

    def _accepts_scaled(self, op: ir.Operation) -> bool:
        is_softmax = (
            _get_short_name(op) == "softmax" and type_of(op.result).element == "f32" and type_of(op.result).rank > 0
        )
        is_scalable = is_softmax or _is_product(op) or _get_degree(op) is not None
        return not self._is_frozen(op) and (is_scalable or match_power_of_two_scale(op) is not None)

    def _propagate_to_weights(self, op: ir.Operation) -> None:
        """A layer that only feeds a scaled sum, as in a residual stream, takes the scale into its weights."""
        if len(op.results) == 1 and op.result in self._required and _get_degree(op) == 1:
            for value in (op.operands[index] for index in _get_scaled_indices(op)):
                source = get_producer(value)
                is_layer = source is not None and _is_product(source) and len(get_users(value)) == 1
                if is_layer or value in self._required:
                    self._required[value] = max(self._required.get(value, 0), self._required[op.result])

    def _rescale_op(self, op: ir.Operation) -> None:
        operands, results = list(op.operands), list(op.results)
        if chain := self._chains.get(op):
            if op == chain.add_epsilon:
                self._set_exponent(op, 1, 2 * self.exponents.get(chain.mean.operands[0], 0))
            return
        if operands and operands[0] in self.exponents and (power := match_power_of_two_scale(op)) is not None:
            self.exponents[power.result] = -self.exponents[operands[0]]
            return
        need = max((self._required.get(value, 0) for value in results), default=0)
        has_overflowing_factor = (
            _is_product(op)
            and results[0] not in self._masks
            and any(
                type_of(value).elements == 1 and (_get_foldable_peak(value) or 0) > FP16_MAX for value in operands[:2]
            )
        )
        if not need and not has_overflowing_factor and not any(value in self.exponents for value in operands):
            return
        exponent = 0
        if not self._accepts_scaled(op):
            for index in range(len(operands)):
                self._set_exponent(op, index, 0)
        elif _is_product(op):
            exponent = self._rescale_product(op, need)
        elif (degree := _get_degree(op)) is None:
            self._subtract_row_maximum(op)
        else:
            exponent = self._rescale_operands_alike(op, degree, need)
        for result in results if exponent else ():
            self.exponents[result] = exponent
            result.set_type(to_mlir(_scale_type(type_of(result), exponent), op.context))
            if "qtype" in op.attributes:
                op.attributes["qtype"] = ir.TypeAttr.get(result.type, op.context)

    def _rescale_operands_alike(self, op: ir.Operation, degree: float, need: int) -> int:
        indices = _get_scaled_indices(op)
        exponent = max((self.exponents.get(op.operands[index], 0) for index in indices), default=0)
        if degree > 0:
            exponent = max(exponent, math.ceil(need / degree))
        exponent += exponent % 2 if abs(degree) == 0.5 else 0
        for index in range(len(op.operands)):
            self._set_exponent(op, index, exponent if index in indices else 0)
        return int(exponent * degree)

    def _rescale_product(self, op: ir.Operation, need: int) -> int:
        first, second = _PRODUCT_OPERANDS[_get_short_name(op)]
        sign = -1 if _get_short_name(op) == "div" else 1
        if sign == 1 and _get_short_name(op) == "mul" and get_constant_data(op.operands[first]) is not None:
            first, second = second, first
        exponents = [self.exponents.get(op.operands[index], 0) for index in (first, second)]
        if (peak := _get_foldable_peak(op.operands[second])) is not None:
            lowest = math.ceil(math.log2(2 * peak / FP16_MAX))
            highest = max(math.floor(math.log2(peak / _MIN_CONSTANT_PEAK)), 0)
            exponents[1] = max(min(sign * (need - exponents[0]), highest), lowest)
        deficit = max(need - exponents[0] - sign * exponents[1], 0)
        # Two computed factors share the rest, so that neither underflows.
        share = deficit // 2 if sign == 1 and not _is_stored(op.operands[second]) else 0
        self._set_exponent(op, first, exponents[0] + deficit - share)
        self._set_exponent(op, second, exponents[1] + share)
        exponent = exponents[0] + sign * exponents[1] + deficit
        for index in range(max(first, second) + 1, len(op.operands)):
            self._set_exponent(op, index, exponent)
        return exponent

    def _subtract_row_maximum(self, softmax: ir.Operation) -> None:
        """Softmax is invariant to that, and what then overflows becomes -inf, whose weight is 0."""
        value, build = softmax.operands[0], Builder(softmax)
        if value in self.exponents:
            shifted = build.binary("sub", value, build.reduce("reduce_max", value, [type_of(value).rank - 1]))
            softmax.operands[0] = self._build_scaled(build, shifted, -self.exponents[value])

    def _set_exponent(self, op: ir.Operation, index: int, exponent: int) -> None:
        value = op.operands[index]
        shift = exponent - self.exponents.get(value, 0)
        if shift and (type_of(value).element == "f32" or type_of(value).quantization):
            copies = self.copies.setdefault(value, {})
            if exponent not in copies:
                copies[exponent] = self._build_scaled(Builder(op), value, shift)
            op.operands[index] = copies[exponent]

    def _build_scaled(self, build: Builder, value: ir.Value, shift: int) -> ir.Value:
        """`value * 2**-shift`."""
        tensor, data = type_of(value), get_constant_data(value)
        if data is not None:
            self._replaced_constants[value] = None
            return (
                build.data(data, _scale_type(tensor, shift))
                if tensor.quantization
                else multiply(build, value, 2.0**-shift)
            )
        while shift:
            step = max(min(shift, _MAX_STEP), -_MAX_STEP)
            if tensor.quantization:  # The kernel's multiplier is exactly 1, so the stored integers stay as they are.
                one = build.constant(np.ones((), NUMPY_DTYPES[tensor.dtype]), Quantization.of([2.0**-step], [0]))
                value = build.op(
                    "mul", [value, one], _scale_type(type_of(value), step), fused_activation_function="NONE"
                )
            else:
                value = build.binary("mul", value, 2.0**-step)
            shift -= step
        return value


def _is_stored(value: ir.Value) -> bool:
    op = get_producer(value)
    return op is not None and (is_constant(op) or (_get_short_name(op) == "dequantize" and _is_stored(op.operands[0])))
