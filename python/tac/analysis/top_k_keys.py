"""Proving that `topk_v2` selects only elements above the lowest finite value, in fp16 as well as in f32.

A kernel that starts its search at that value returns the index -1 for such elements, and for -inf.
"""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.constants import get_constant_array, get_constant_ints
from tac.ir.matchers import RESHAPES, match_producer
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import shape_of, type_of

KEY_SCALE = 0.5
"""`raise_top_k_keys` multiplies negative keys by this."""
FLOOR_SCALE, FLOOR_OFFSET = 0.75, -1.0
"""It replaces -inf by `FLOOR_SCALE * minimum + FLOOR_OFFSET`, with the minimum of 0 and the finite keys."""

_FP16_LOWEST = -65504.0
_MAX_DEPTH = 8
_BOUNDED_BELOW = frozenset(
    f"tfl.{name}"
    for name in "abs cos elu exp gelu hard_swish l2_normalization logistic relu relu6 relu_0_to_1 relu_n1_to_1 "
    "sign sin softmax sqrt square squared_difference tanh".split()
)
_SELECTING = set(RESHAPES) | {
    f"tfl.{name}" for name in ("gather", "reduce_max", "reduce_min", "slice", "strided_slice", "tile", "transpose")
}
"""Every element of the result is an element of operand 0."""


def may_select_lowest_value(op: ir.Operation) -> bool:
    """Whether a `topk_v2` may have to return -inf or the lowest finite value. True if that is unknown."""
    keys, counts = op.operands[0], get_constant_ints(op.operands[1])
    producer = get_producer(keys)
    is_padded = (
        counts
        and producer is not None
        and get_op_name(producer) == "tfl.concatenation"
        and get_attribute(producer, "axis") in (-1, type_of(keys).rank - 1)
        and shape_of(producer.operands[0])[-1:] >= (counts[0],)
        and _is_above_lowest(producer.operands[0], 0)
    )
    return not is_padded and not _is_above_lowest(keys, 0)


def _is_above_lowest(value: ir.Value, depth: int) -> bool:
    if (array := get_constant_array(value)) is not None:
        return array.dtype.kind == "f" and bool((array > _FP16_LOWEST * FLOOR_SCALE).all())
    op = get_producer(value)
    if op is None or depth > _MAX_DEPTH:
        return False
    name = get_op_name(op)
    if name in _BOUNDED_BELOW or get_attribute(op, "fused_activation_function", "NONE") != "NONE":
        return True
    if name == "tfl.dequantize" and (quantization := type_of(op.operands[0]).quantization):
        step_count = 1 << type_of(op.operands[0]).element_bits
        return bool(quantization.scales) and -step_count * max(quantization.scales) > _FP16_LOWEST
    if name in _SELECTING:
        return _is_above_lowest(op.operands[0], depth + 1)
    if name == "tfl.maximum":
        return any(_is_above_lowest(operand, depth + 1) for operand in op.operands)
    if name == "tfl.concatenation":
        return all(_is_above_lowest(operand, depth + _MAX_DEPTH // 2) for operand in op.operands)
    return _is_key_floor(value)


def _is_key_floor(value: ir.Value) -> bool:
    """Matches `reduce_min(select(x < x * KEY_SCALE, x, 0)) * FLOOR_SCALE + FLOOR_OFFSET`, whose `select` drops -inf."""
    minimum = _match_scalar_op(_match_scalar_op(value, "tfl.add", FLOOR_OFFSET), "tfl.mul", FLOOR_SCALE)
    reduction = match_producer(minimum, "tfl.reduce_min")
    select = None if reduction is None else match_producer(reduction.operands[0], "tfl.select_v2")
    comparison = None if select is None else match_producer(select.operands[0], "tfl.less")
    if select is None or comparison is None:
        return False
    keys, scaled = comparison.operands
    return bool(
        select.operands[1] == keys
        and _is_above_lowest(select.operands[2], _MAX_DEPTH)
        and _match_scalar_op(scaled, "tfl.mul", KEY_SCALE) == keys
    )


def _match_scalar_op(value: ir.Value | None, name: str, scalar: float) -> ir.Value | None:
    """Operand 0 of the op that defines `value`, if that is a `name` whose operand 1 is the constant `scalar`."""
    op = match_producer(value, name)
    array = None if op is None else get_constant_array(op.operands[1])
    return op.operands[0] if op is not None and array is not None and (array == scalar).all() else None
