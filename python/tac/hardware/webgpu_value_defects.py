"""The WebGPU back end's known defects that depend on an op's neighbors, or on the values that its operands can hold."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tac.analysis.integer_ranges import compute_interval
from tac.analysis.value_ranges import ValueRanges, compute_type_interval
from tac.bindings import ir
from tac.ir.constants import dequantize_array, get_constant_ints
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.matchers import get_activation, get_real_constant, get_scalar
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users, is_constant
from tac.ir.types import type_of
from tac.rewriter.limits import Precision, TargetLimits
from tac.rewrites.channel_padding import find_non_finite_padding
from tac.rewrites.workarounds import EXPANDED_EXPONENTS, has_magnitude_as_base, may_have_integer_exponent
from tac.support.arrays import FP16_MAX
from tac.target.legality import Hazard
from tac.target.op_info import OpInfo
from tac.target.table import TableOverlay

_MAX_POOL_FLOOR = -10000.0
"""The value that the kernel of `max_pool_2d` starts its search from."""
_MAX_DEPTH = 6
_NON_NEGATIVE_OPS = frozenset(f"tfl.{name}" for name in "abs exp relu rsqrt sqrt square squared_difference".split())
_BOUND_PRESERVING_OPS = frozenset(
    f"tfl.{name}" for name in "dequantize expand_dims max_pool_2d reshape slice squeeze strided_slice transpose".split()
)
_MASK_CARRYING_OPS = DATA_MOVEMENT_OPS | {"tfl.minimum", "tfl.select", "tfl.select_v2"}
_LINEAR_OPS = ("tfl.add", "tfl.mul", "tfl.sub")


def _compute_lower_bound(value: ir.Value) -> float:
    """A bound that holds for every input of the model."""
    for _ in range(_MAX_DEPTH):
        op = get_producer(value)
        if op is None or get_op_name(op) not in _BOUND_PRESERVING_OPS or get_activation(op) != "NONE":
            break
        value = op.operands[0]
    op, tensor = get_producer(value), type_of(value)
    bound = compute_type_interval(tensor).low if tensor.quantization else compute_interval(value).low
    if op is None or is_constant(op):
        return bound
    is_non_negative = get_op_name(op) in _NON_NEGATIVE_OPS or ValueRanges([op]).get_interval(value).low >= 0
    return max(bound, 0) if is_non_negative else bound


def _may_hold_mask(value: ir.Value, depth: int = _MAX_DEPTH) -> bool:
    """Whether a constant of a magnitude beyond `_MAX_POOL_FLOOR` is selected into `value`, or added or multiplied."""
    if (array := get_real_constant(value)) is not None:
        return bool((abs(array) > -_MAX_POOL_FLOOR).any())
    op = get_producer(value)
    if op is None or not depth or get_activation(op) != "NONE":
        return False
    if get_op_name(op) in _LINEAR_OPS:
        operands = list(op.operands)
    else:
        operands = get_data_operands(op) if get_op_name(op) in _MASK_CARRYING_OPS else []
    return any(_may_hold_mask(operand, depth - 1 if len(operands) <= 3 else 0) for operand in operands)


def _check_max_pool(info: OpInfo) -> Iterator[str]:
    if info.get_attribute("fused_activation_function", "NONE") != "NONE":
        return
    is_quantized = info.input.quantization is not None
    if compute_type_interval(info.input).low < _MAX_POOL_FLOOR if is_quantized else _may_hold_mask(info.op.operands[0]):
        template = "max_pool_2d returns at least {limit:g}, and operand 0 may hold lower values"
        yield info.report_defect("max_pool_floor", template, limit=_MAX_POOL_FLOOR)


def _get_fill_value(info: OpInfo) -> float:
    """The real value that a `pad` or `padv2` adds, or NaN if it is unknown."""
    if not info.has_operand(2):
        return 0.0
    array, tensor = info.get_constant(2), info.operands[2]
    if array is None or array.size != 1:
        return math.nan
    return float((dequantize_array(array, tensor) if tensor.quantization else array).item())


def _find_merging_user(pad: ir.Operation) -> ir.Operation | None:
    """The only user of a pad, if the accelerator drops the pad and has that user's kernel handle the border."""
    users, amounts = get_users(pad.result), get_constant_ints(pad.operands[1]) or []
    if len(users) != 1 or not any(amounts):
        return None
    name = get_op_name(users[0]).removeprefix("tfl.")
    if name in ("average_pool_2d", "conv_2d", "depthwise_conv_2d", "max_pool_2d"):
        return None if any(amounts[:2] + amounts[-2:]) else users[0]
    return users[0] if name == "add" and not any(amounts[:-1]) else None


def _is_ignorable_by_max_pool(info: OpInfo, pool: ir.Operation, fill_value: float) -> bool:
    """Whether each window has an element of the unpadded tensor, and none of those is below `fill_value`."""
    amounts = info.get_ints(1)
    if get_attribute(pool, "padding") != "VALID" or any(
        max(amounts[start : start + 2], default=0) >= get_attribute(pool, f"filter_{name}")
        for start, name in ((2, "height"), (4, "width"))
    ):
        return False
    source = info.op.operands[0]
    if fill_value <= _MAX_POOL_FLOOR:
        return not _may_hold_mask(source)
    return fill_value <= _compute_lower_bound(source) + 1e-6 * abs(fill_value)  # Dequantization rounds.


def _has_convolution_form(pool: ir.Operation) -> bool:
    """Whether the defect is reported on this `average_pool_2d` rather than on its pad, as that is cheaper to avoid."""
    tensor = type_of(pool.operands[0])
    return tensor.element == "f32" and tensor.is_static and get_attribute(pool, "padding") == "VALID"


def _check_average_pool(info: OpInfo) -> Iterator[str]:
    pad = get_producer(info.op.operands[0])
    is_padded = pad is not None and get_op_name(pad) in ("tfl.pad", "tfl.padv2") and _find_merging_user(pad) is not None
    if is_padded and _has_convolution_form(info.op):
        yield info.report_defect(
            "merged_padding", "{op} leaves the elements that the preceding pad adds out of the average"
        )


def _check_pad(info: OpInfo) -> Iterator[str]:
    fill_value, user = _get_fill_value(info), _find_merging_user(info.op)
    if user is None:
        if math.isinf(fill_value) or (info.limits.precision is Precision.FP16 and abs(fill_value) > FP16_MAX):
            yield info.report_defect("infinite_fill", "{op} fails to compile for the fill {fill:g}", fill=fill_value)
        return
    name = get_op_name(user).removeprefix("tfl.")
    if name == "max_pool_2d":
        is_right = _is_ignorable_by_max_pool(info, user, fill_value)
    else:
        is_right = fill_value == 0 and (name != "average_pool_2d" or _has_convolution_form(user))
    if not is_right:
        template = "{op} is merged into the following {user}, which then ignores the fill value {fill:g}"
        yield info.report_defect("merged_padding", template, user=name, fill=fill_value)


def _check_pow(info: OpInfo) -> Iterator[str]:
    if info.result.element != "f32":
        return
    base, exponent = info.op.operands
    if (number := get_scalar(base)) in EXPANDED_EXPONENTS and info.is_runtime[1]:
        yield info.report_defect("pow_constant_base", "pow takes the scalar base {base:g} as the exponent", base=number)
    if (
        get_scalar(exponent) not in EXPANDED_EXPONENTS
        and may_have_integer_exponent(info.op)
        and not has_magnitude_as_base(info.op)
        and _compute_lower_bound(base) < 0
    ):
        yield info.report_defect("pow_negative_base", "pow gives NaN or the wrong sign for a negative base")


def _check_not_equal(info: OpInfo) -> Iterator[str]:
    if info.input.element == "f32" and not all(compute_interval(value).is_finite for value in info.op.operands):
        yield info.report_defect("not_equal_nan", "not_equal is false for NaN, which an operand may hold")


def _check_update_starts(info: OpInfo) -> Iterator[str]:
    if compute_interval(info.op.operands[2]).low < 0:
        template = "{op} writes nothing for a negative start index, which the CPU clamps to 0"
        yield info.report_defect("negative_start", template)


def find_padding_defect(op: ir.Operation, limits: TargetLimits) -> Hazard | None:
    for index, source in find_non_finite_padding(op, limits).items():
        template = "{source} can make the padding channels of operand {index} non-finite, and the result then is NaN"
        return Hazard(template, "non_finite_padding", source=get_op_name(source).removeprefix("tfl."), index=index)
    return None


VALUE_DEFECTS = TableOverlay(
    checks={
        "average_pool_2d": [_check_average_pool],
        "max_pool_2d": [_check_max_pool],
        "pad padv2": [_check_pad],
        "pow": [_check_pow],
        "not_equal": [_check_not_equal],
        "dynamic_update_slice": [_check_update_starts],
    }
)
