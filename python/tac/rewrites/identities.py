"""Removing ops that leave their operand as it is, and merging ops into their producers."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.constants import get_constant_array, get_constant_ints, is_weight_dequantize
from tac.ir.matchers import get_activation, get_real_constant
from tac.ir.ops import get_op_name, get_producer, get_users, is_constant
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
_SIGN_SENSITIVE_OPS = ("tfl.atan2", "tfl.bitcast", "tfl.div", "tfl.floor_div", "tfl.pow", "tfl.rsqrt")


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


@rule(*_NEUTRAL_ELEMENTS)
def remove_neutral_operand(op: ir.Operation, build: Rewriter) -> Replacement:
    """`x + 0`, `x * 1` and the like become `x`. A zero keeps its sign, so the ops that read that sign are excluded."""
    name, result = get_op_name(op), type_of(op.result)
    indices = (0, 1) if name in _COMMUTATIVE_OPS else (0,)
    index = next((i for i in indices if _is_filled_with(op.operands[1 - i], _NEUTRAL_ELEMENTS[name])), None)
    if index is None:
        raise MatchFailure("no operand is the op's neutral element")
    value, activation = op.operands[index], get_activation(op)
    require_static(value, op.result)
    require(type_of(value).elements == result.elements, f"the constant broadcasts operand {index}")
    require(
        name != "tfl.add" or not any(get_op_name(user) in _SIGN_SENSITIVE_OPS for user in get_users(op.result)),
        "a user depends on the sign of a zero",
    )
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
