"""Forms of activations and quantized ops that a GPU fuses into fewer dispatches. All keep every element's value."""

from __future__ import annotations

import numpy as np

from tac.bindings import ir
from tac.ir.constants import is_dense_constant
from tac.ir.data_movement import has_fused_activation
from tac.ir.identity import OpSet
from tac.ir.matchers import get_activation, get_real_constant, get_scalar
from tac.ir.ops import get_op_name, get_producer, get_users
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.broadcasting import BINARY, UNARY
from tac.rewrites.views import (
    VIEW_OPS,
    CopyCosts,
    build_merged_view,
    estimate_cost,
    estimate_view_cost,
    match_chain,
)

_ELEMENTWISE = tuple(f"tfl.{name}" for name in (*UNARY, *BINARY))
_MAX_BRANCH_LENGTH = 8


def _is_elementwise_function(value: ir.Value, argument: ir.Value) -> bool:
    """Whether `value` is computed from `argument` by a chain of elementwise ops with constant other operands."""
    for _ in range(_MAX_BRANCH_LENGTH):
        op = get_producer(value)
        if op is None or get_op_name(op) not in _ELEMENTWISE:
            return False
        operands = {operand for operand in op.operands if not is_dense_constant(operand)}
        if len(operands) != 1:
            return False
        if (value := operands.pop()) == argument:
            return True
    return False


@rule("mul", "add", operand_producers=[{0: _ELEMENTWISE}, {1: _ELEMENTWISE}])
def copy_gated_operand(op: ir.Operation, build: Rewriter) -> Replacement:
    """`x * f(x)` becomes `identity(x) * f(x)`: only two such branches fuse into an elementwise producer of `x`."""
    operands = list(op.operands)
    index = next((i for i in (0, 1) if _is_elementwise_function(operands[1 - i], operands[i])), None)
    if index is None:
        raise MatchFailure("neither operand is an elementwise function of the other")
    value, producer = operands[index], get_producer(operands[index])
    require_static(value)
    if type_of(value).quantization:
        operands[index] = build.copy(value)
    else:
        require(
            type_of(value).element == "f32"
            and producer is not None
            and (get_op_name(producer) in _ELEMENTWISE or has_fused_activation(producer)),
            f"operand {index} is neither quantized nor the f32 result of an elementwise op",
        )
        # With a third user nothing fuses into the producer, and `remove_neutral_operand` would undo the rewrite.
        require(len(OpSet(get_users(value))) == 2, f"operand {index} has a user outside the two branches")
        operands[index] = build.binary("mul", value, 1.0)
    return build.like(op, operands, type_of(op.result))


def _is_negative_part(value: ir.Value, argument: ir.Value) -> bool:
    """Whether `value` is `relu(-argument)`."""
    op = get_producer(value)
    is_rectified = op is not None and get_op_name(op) == "tfl.relu"
    if op is not None and is_rectified:
        op = get_producer(op.operands[0])
    if op is None or get_activation(op) != ("NONE" if is_rectified else "RELU"):
        return False
    is_negation = get_op_name(op) == "tfl.neg" or (get_op_name(op) == "tfl.mul" and get_scalar(op.operands[1]) == -1)
    return is_negation and op.operands[0] == argument


@rule("sub", "add", operand_producers={0: ("relu",), 1: ("mul",)})
def fuse_prelu(op: ir.Operation, build: Rewriter) -> Replacement:
    """`relu(x) - relu(-x) * alpha` becomes `prelu`, for a finite constant with one value for each channel."""
    positive, product = (operand.owner.operation for operand in op.operands)
    value = positive.operands[0]
    require_static(value)
    require(not has_fused_activation(op) and not has_fused_activation(product), "an op has a fused activation")
    require(_is_negative_part(product.operands[0], value), "operand 1 is not a multiple of relu(-x)")
    slopes, shape = get_real_constant(product.operands[1]), shape_of(value)
    if slopes is None or type_of(op.result) != type_of(value) or len(shape) < 2 or not np.isfinite(slopes).all():
        raise MatchFailure("alpha is not a finite f32 constant, or the result has rank 0 or 1 or is broadcast")
    require(slopes.size == 1 or slopes.shape[-1] == slopes.size, "alpha varies along an axis other than the last")
    slopes = np.broadcast_to(slopes.ravel() * (1 if get_op_name(op) == "tfl.sub" else -1), shape[-1:])
    alpha = build.constant(slopes.reshape((1,) * (len(shape) - 2) + shape[-1:]))
    return build.op("prelu", [value, alpha], type_of(value))


@rule(*VIEW_OPS, operand_producers={0: VIEW_OPS}, required_type=lambda tensor: tensor.quantization)
def dequantize_views(op: ir.Operation, build: Rewriter) -> Replacement:
    """Quantized reshapes and transposes run between `dequantize` and `quantize`, where a GPU merges them into one."""
    tensor = type_of(op.result)
    require(tensor.element in ("qi8", "qui8") and tensor.elements, "the result is not a static qi8 or qui8 tensor")
    source, view, steps = match_chain(op.result)
    shape, costs = shape_of(source), CopyCosts.from_limits(build.limits, tensor)
    saving = estimate_cost(shape, steps, costs) - estimate_view_cost(shape, view, costs.merged)
    require(saving >= 0.5, "the views need as many dispatches in f32")
    return build_merged_view(build, source, view)


@rule("quantize", operand_producers={0: ("dequantize",)})
def drop_exact_requantization(op: ir.Operation, _: Rewriter) -> Replacement:
    """`quantize(dequantize(x))` becomes `x`, if the result has the type of `x`."""
    value = op.operands[0].owner.operation.operands[0]
    require(type_of(value) == type_of(op.result), "the result and the dequantized tensor differ in type or scale")
    return value
