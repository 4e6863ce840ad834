"""Removing ops that leave their operand as it is, and merging ops into their producers."""

from __future__ import annotations

import numpy as np

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.constants import get_constant_array, get_constant_ints, is_weight_dequantize
from tac.ir.functions import is_private
from tac.ir.matchers import get_activation, get_real_constant
from tac.ir.ops import get_op_name, get_producer, get_users, has_side_effects, is_constant
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.arithmetic import apply_activation

_NEUTRAL_ELEMENTS = {
    "tfl.add": 0.0,
    "tfl.sub": 0.0,
    "tfl.mul": 1.0,
    "tfl.div": 1.0,
    "tfl.pow": 1.0,
    "tfl.logical_and": 1.0,
    "tfl.logical_or": 0.0,
}
_COMMUTATIVE_OPS = ("tfl.add", "tfl.mul", "tfl.logical_and", "tfl.logical_or")
_ACTIVATIONS = {"tfl.relu": "RELU", "tfl.relu6": "RELU6", "tfl.relu_n1_to_1": "RELU_N1_TO_1"}
_OPS_WITH_ACTIVATION = ("add", "sub", "mul", "conv_2d", "depthwise_conv_2d", "fully_connected")
_SIGN_SENSITIVE_OPERANDS = {
    "tfl.atan2": (0, 1),
    "tfl.bitcast": (0,),
    "tfl.div": (1,),
    "tfl.floor_div": (1,),
    "tfl.pow": (0,),
    "tfl.rsqrt": (0,),
}
_SIGN_INDEPENDENT_OPS = frozenset(
    f"tfl.{name}"
    for name in (
        *COMPARISONS,
        *"abs batch_matmul conv_2d cos depthwise_conv_2d exp fully_connected log logistic mean quantize softmax square "
        "squared_difference sum transpose_conv".split(),
    )
)
"""Their results are the same for 0.0 and -0.0."""
_MAX_SEARCHED_VALUES = 256


def _is_filled_with(value: ir.Value, number: float) -> bool:
    """Whether `value` is a constant whose every element stands for `number`."""
    producer = get_producer(value)
    if producer is None or not (is_constant(producer) or is_weight_dequantize(producer)):
        return False
    tensor = type_of(value)
    array = get_real_constant(value) if tensor.element == "f32" else get_constant_array(value)
    if array is None or not array.size or (tensor.quantization and not tensor.quantization.is_per_tensor):
        return False
    if tensor.quantization:
        number = number / tensor.quantization.scales[0] + tensor.quantization.zero_points[0]
    return bool(array.flat[0] == number and (array == number).all())


def _may_observe_zero_sign(value: ir.Value) -> bool:
    """Whether replacing 0.0 by -0.0 in `value` may change more than the sign of a zero output."""
    pending, visited = [value], {value}
    while pending and len(visited) <= _MAX_SEARCHED_VALUES:
        for use in pending.pop().uses:
            user = use.owner.operation
            name = get_op_name(user)
            if name in _SIGN_INDEPENDENT_OPS or (name == "func.return" and not is_private(user.parent)):
                continue
            is_opaque = not name.startswith("tfl.") or not len(user.results) or len(user.regions)
            if is_opaque or has_side_effects(user) or use.operand_number in _SIGN_SENSITIVE_OPERANDS.get(name, ()):
                return True
            pending += [result for result in user.results if result not in visited]
            visited.update(user.results)
    return bool(pending)


@rule(*_NEUTRAL_ELEMENTS)
def remove_neutral_operand(op: ir.Operation, build: Rewriter) -> Replacement:
    """`x + 0`, `x * 1` and the like become `x`. `-0.0 + 0` is 0.0, so that stays if a later op reads the sign."""
    name, result = get_op_name(op), type_of(op.result)
    indices = (0, 1) if name in _COMMUTATIVE_OPS else (0,)
    index = next((i for i in indices if _is_filled_with(op.operands[1 - i], _NEUTRAL_ELEMENTS[name])), None)
    if index is None:
        raise MatchFailure("no operand is the op's neutral element")
    value, activation = op.operands[index], get_activation(op)
    require_static(value, op.result)
    require(type_of(value).elements == result.elements, f"the constant broadcasts operand {index}")
    if name in ("tfl.add", "tfl.sub") and (zeros := get_real_constant(op.operands[1 - index])) is not None:
        keeps_sign = (np.signbit(zeros) == (name == "tfl.add")).all()
        require(keeps_sign or not _may_observe_zero_sign(op.result), "a later op may depend on the sign of a zero")
    if type_of(value)[1:] != result[1:]:
        require(result.element in ("qi8", "qui8") and activation == "NONE", "the op also rescales and clamps")
        build.allow_rounding_change()
        value = build.quantize(value, result)
    return apply_activation(build, build.reshape(value, shape_of(op.result)), activation)


@rule("cast", "concatenation", "pad", "padv2", "quantize", "slice", "tile")
def remove_copy(op: ir.Operation, _: Rewriter) -> Replacement:
    """A cast, concatenation, pad, quantize, slice or tile whose result has the type of its operand becomes that."""
    value, name = op.operands[0], get_op_name(op)
    require(type_of(value) == type_of(op.result), "the result and operand 0 differ in type")
    require_static(value)
    require(get_activation(op) == "NONE", "the op has a fused activation")
    require("pad" not in name or not any(get_constant_ints(op.operands[1]) or [1]), "the paddings are not all 0")
    require(name != "tfl.concatenation" or len(op.operands) == 1, "the op has several operands")
    return value


@rule("select", "select_v2")
def remove_constant_select(op: ir.Operation, build: Rewriter) -> Replacement:
    """A select whose condition is all true or all false becomes the chosen operand."""
    index = next((index for index in (1, 2) if _is_filled_with(op.operands[0], index == 1)), None)
    if index is None:
        raise MatchFailure("operand 0 is not a constant with one truth value")
    value = op.operands[index]
    require_static(value, op.result)
    require(type_of(value)[1:] == type_of(op.result)[1:], f"operand {index} and the result differ in quantization")
    return build.broadcast(value, shape_of(op.result))


@rule(*_ACTIVATIONS, operand_producers={0: _OPS_WITH_ACTIVATION})
def fuse_activation(op: ir.Operation, build: Rewriter) -> Replacement:
    """A ReLU becomes the fused activation of the f32 layer or arithmetic op before it."""
    producer = op.operands[0].owner.operation
    require(type_of(op.operands[0]).element == type_of(op.result).element == "f32", "the op is not f32")
    require(len(get_users(op.operands[0])) == 1, "operand 0 has other users")
    require(get_activation(producer) == "NONE", "the producer has a fused activation already")
    activation = _ACTIVATIONS[get_op_name(op)]
    return build.like(producer, list(producer.operands), type_of(op.result), fused_activation_function=activation)
