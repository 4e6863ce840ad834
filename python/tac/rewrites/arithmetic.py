"""Elementwise arithmetic in terms of other elementwise arithmetic."""

from __future__ import annotations

import math
from functools import reduce

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.constants import get_constant_array, is_dense_constant
from tac.ir.matchers import RESHAPES, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_producer, has_one_use
from tac.ir.types import type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, load_builtin_pdl_rule, require, require_static, rule
from tac.rewrites.broadcasting import BINARY

_SUMS_AND_VIEWS = ("tfl.add", "tfl.add_n", *RESHAPES, "tfl.slice", "tfl.strided_slice")

sub_to_add = load_builtin_pdl_rule("arithmetic/sub_to_add")
squared_difference_to_mul = load_builtin_pdl_rule("arithmetic/squared_difference_to_mul")
square_to_mul = load_builtin_pdl_rule("arithmetic/square_to_mul")
not_equal_to_equal = load_builtin_pdl_rule("comparison/not_equal_to_equal")

_ACTIVATION_BOUNDS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_MAX_INTEGER_POWER = 8
_GELU_COEFFICIENTS = (
    *(1.59576899, 0.0726678227, -6.59094928e-05, -1.10555892e-04),
    *(7.94622759e-06, -2.6729381e-07, 3.61872824e-09),
)
"""A minimax fit of `logit(cdf(x)) / x` by powers of `x * x`, weighted by the error of the result."""
_GELU_TANH_COEFFICIENTS = (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))
_GELU_MAX_SQUARE = 36.0
"""From here on the logistic is within 1e-10 of 0 or 1."""
COMMUTATIVE = "add equal logical_and logical_or maximum minimum mul not_equal squared_difference".split()
_MIRRORED_COMPARISONS = {
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}


def apply_activation(build: Rewriter, value: ir.Value, activation: str) -> ir.Value:
    if activation == "NONE":
        return value
    require(activation in _ACTIVATION_BOUNDS, f"the activation {activation} has no op of its own")
    if type_of(value).element != "i32":
        return build.unary(activation.lower(), value)
    low, high = _ACTIVATION_BOUNDS[activation]
    value = build.binary("maximum", value, low)
    return value if high is None else build.binary("minimum", value, high)


@rule("add", "sub", "mul", "div", "transpose_conv")
def unfuse_activation(op: ir.Operation, build: Rewriter) -> Replacement:
    """The activation of integer arithmetic or of `transpose_conv` becomes an op of its own."""
    activation, result = get_attribute(op, "fused_activation_function"), type_of(op.result)
    require(activation != "NONE", "the op has no fused activation")
    require(
        result.element == "i32" or get_op_name(op) == "tfl.transpose_conv", f"the result is {result.element}, not i32"
    )
    value = build.like(op, list(op.operands), result, fused_activation_function="NONE")
    return apply_activation(build, value, activation)


@rule("add_n")
def add_n_to_adds(op: ir.Operation, build: Rewriter) -> Replacement:
    """`add_n` becomes a chain of `add`."""
    result = type_of(op.result)
    require(result.element in ("f32", "i32"), f"the result is {result.element}, not f32 or i32")
    return reduce(lambda a, b: build.op("add", [a, b], result, fused_activation_function="NONE"), op.operands)


@rule("leaky_relu", "prelu")
def slope_to_arithmetic(op: ir.Operation, build: Rewriter) -> Replacement:
    """`prelu` and `leaky_relu` on f32 become `select(x >= 0, x, alpha * x)`."""
    value, is_prelu = op.operands[0], get_op_name(op) == "tfl.prelu"
    require(type_of(value).element == "f32", f"operand 0 is {type_of(value).element}, not f32")
    require(type_of(value).shape is not None, "operand 0 is unranked")
    scaled = build.binary("mul", value, op.operands[1] if is_prelu else float(get_attribute(op, "alpha")))
    # The two kernels differ in the sign that they give to zero.
    return build.select(build.binary("greater_equal" if is_prelu else "greater", value, 0), value, scaled)


@rule("gelu")
def gelu_to_logistic(op: ir.Operation, build: Rewriter) -> Replacement:
    """`gelu` on f32 becomes `x * logistic(x * p(x * x))`, for a polynomial `p`. The exact form is met to 1e-7."""
    value = op.operands[0]
    require(type_of(value).element == "f32", f"operand 0 is {type_of(value).element}, not f32")
    require(type_of(value).shape is not None, "operand 0 is unranked")
    *coefficients, highest = _GELU_TANH_COEFFICIENTS if get_attribute(op, "approximate") else _GELU_COEFFICIENTS
    square = build.binary("minimum", build.binary("mul", value, value), _GELU_MAX_SQUARE)
    polynomial = build.binary("mul", square, highest)
    for coefficient in reversed(coefficients[1:]):
        polynomial = build.binary("mul", build.binary("add", polynomial, coefficient), square)
    logit = build.binary("mul", build.binary("add", polynomial, coefficients[0]), value)
    return build.binary("mul", value, build.unary("logistic", logit))


@rule("square", "squared_difference", "pow")
def integer_power_to_mul(op: ir.Operation, build: Rewriter) -> Replacement:
    """Squares, and small constant powers, of int32 become `mul`."""
    require(type_of(op.result).element == "i32", f"the result is {type_of(op.result).element}, not i32")
    require_static(*op.operands)
    base, exponent = op.operands[0], 2
    if get_op_name(op) == "tfl.squared_difference":
        base = build.binary("sub", base, op.operands[1])
    elif get_op_name(op) == "tfl.pow":
        exponents = get_constant_array(op.operands[1])
        if exponents is None or exponents.size != 1 or not 1 <= exponents.item() <= _MAX_INTEGER_POWER:
            raise MatchFailure(f"operand 1 is not a scalar constant from 1 to {_MAX_INTEGER_POWER}")
        exponent = exponents.item()
    return build.reshape(
        reduce(lambda a, b: build.binary("mul", a, b), [base] * exponent), type_of(op.result).shape or ()
    )


@rule("sub", "div", "floor_div", "floor_mod", *_MIRRORED_COMPARISONS)
def constant_to_the_right(op: ir.Operation, build: Rewriter) -> Replacement:
    """An int32 constant as operand 0 is avoided: a comparison is mirrored; elsewhere `c` becomes `0 * x + c`."""
    (left, right), name = op.operands, get_op_name(op).removeprefix("tfl.")
    require(type_of(left).element == "i32" and is_dense_constant(left), "operand 0 is not an i32 constant")
    require(type_of(left).elements != 1, "operand 0 has only one element")
    if name in _MIRRORED_COMPARISONS:
        return build.op(_MIRRORED_COMPARISONS[name], [right, left], type_of(op.result))
    return build.like(op, [build.binary("add", build.binary("mul", right, 0), left), right], type_of(op.result))


@rule(
    *(name for name in BINARY if name not in ("add", "mul")),
    *"batch_matmul dynamic_update_slice fully_connected gather pack select select_v2".split(),
)
def copy_repeated_operand(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op that has one tensor as two of its operands gets an exact copy for the second."""
    operands, seen = [], set()
    for value in op.operands:
        is_repeated = value in seen and type_of(value).dtype != "none" and not is_dense_constant(value)
        operands.append(_build_exact_copy(build, value) if is_repeated else value)
        seen.add(value)
    require(operands != list(op.operands), "no non-constant operand is repeated")
    if get_op_name(op).removeprefix("tfl.") in COMPARISONS and type_of(operands[0]).quantization:
        # A GPU holds quantized tensors as floats, and its requantized copy differs in the last bit.
        dequantized = build.dequantize(operands[0])
        operands = [dequantized, _build_exact_copy(build, dequantized)]
    return build.like(op, operands, type_of(op.result))


@rule(
    *"add average_pool_2d batch_matmul conv_2d depthwise_conv_2d expand_dims fully_connected max_pool_2d mul".split(),
    *"pad padv2 reshape slice squeeze strided_slice transpose_conv".split(),
)
def copy_shared_operand(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op reads an exact copy of each f32 result that has other users, so that it is not merged with the producer."""
    operands = [_build_exact_copy(build, value) if _is_shared_result(value) else value for value in op.operands]
    require(operands != list(op.operands), "no operand is a non-constant f32 result with several uses")
    return build.like(op, operands, type_of(op.result))


@rule(*"mean reduce_max reduce_min reduce_prod sum".split())
def copy_reduced_sum(op: ir.Operation, build: Rewriter) -> Replacement:
    """A reduction reads an exact copy of a sum, so that it is not merged with the `add`."""
    value, *others = op.operands
    source = get_producer(value)
    require(source is not None and get_op_name(source) in _SUMS_AND_VIEWS, "operand 0 is neither a sum nor a view")
    return build.like(op, [_build_exact_copy(build, value), *others], type_of(op.result))


def _is_shared_result(value: ir.Value) -> bool:
    is_result = get_producer(value) is not None and not is_constant_operand(value)
    return is_result and type_of(value).element == "f32" and not has_one_use(value)


def _build_exact_copy(build: Rewriter, value: ir.Value) -> ir.Value:
    """Devices drop a `reshape` that changes nothing, and the CPU's `mul` by 1 clamps infinities."""
    tensor = type_of(value)
    if tensor.quantization:
        return build.quantize(build.dequantize(value), tensor)
    if tensor.dtype in ("i1", "f32"):
        negation = "logical_not" if tensor.dtype == "i1" else "neg"
        return build.unary(negation, build.unary(negation, value))
    return build.op("mul", [value, build.full((), 1, tensor)], tensor, fused_activation_function="NONE")
