"""Forms for NPU compilers, which lack some integer ops and limit the rank op by op."""

from __future__ import annotations

from dataclasses import replace

from tac.bindings import ir
from tac.ir.builder import VIEW_RANK, get_op_attributes
from tac.ir.constants import get_constant_array
from tac.ir.ops import get_op_name
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.broadcasting import BINARY, UNARY
from tac.rewrites.disguises import hide_at_rank_5
from tac.rewrites.matmul import require_weight_matrix
from tac.rewrites.operands import require_element_type


@rule("floor_div", "floor_mod")
def floor_division_by_truncation(op: ir.Operation, build: Rewriter) -> Replacement:
    """`floor_div` and `floor_mod` of int32 by a positive constant become `div`, corrected for a negative remainder."""
    dividend, divisor = op.operands
    require_element_type(op, 0, "i32")
    require_static(dividend)
    array = get_constant_array(divisor)
    if array is None or not (array > 0).all():
        raise MatchFailure("operand 1 (the divisor) is not a positive constant")
    quotient = build.binary("div", dividend, divisor)
    remainder = build.binary("sub", dividend, build.binary("mul", quotient, divisor))
    is_negative = build.binary("less", remainder, 0)
    if get_op_name(op) == "tfl.floor_div":
        return build.binary("sub", quotient, build.cast(is_negative, "i32"))
    return build.binary("add", remainder, build.binary("mul", build.cast(is_negative, "i32"), divisor))


@rule("fully_connected")
def fully_connected_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A static `fully_connected` runs on one row of an image, between reshapes."""
    value, weights, bias = op.operands
    channel_count, depth = require_weight_matrix(op)
    require_static(value, op.result)
    require(type_of(value).rank != VIEW_RANK, f"operand 0 has rank {VIEW_RANK} already")
    rows = build.reshape(value, (1, 1, DYNAMIC, depth))
    result = type_of(op.result).with_shape((*shape_of(rows)[:-1], channel_count))
    return build.reshape(build.like(op, [rows, weights, bias], result, keep_num_dims=True), shape_of(op.result))


@rule("batch_matmul", "conv_2d", "depthwise_conv_2d", "fully_connected")
def dequantize_weights(op: ir.Operation, build: Rewriter) -> Replacement:
    """A dynamic-range op becomes the f32 op on `dequantize` of its weights. Approximate."""
    value, weights, *bias = op.operands
    require_element_type(op, 0, "f32")
    quantization = type_of(weights).quantization
    require(quantization and quantization.scales, "operand 1 (the weights) is not quantized per tensor or per axis")
    build.approximate("the input would no longer be quantized at run time")
    attributes = get_op_attributes(op)
    attributes.pop("asymmetric_quantize_inputs", None)
    return build.op(get_op_name(op), [value, build.dequantize(weights), *bias], type_of(op.result), **attributes)


@rule(*UNARY, *BINARY, "batch_matmul", "fully_connected", "mean", "reduce_max", "reduce_min", "softmax", "sum")
def hide_at_rank_6(op: ir.Operation, build: Rewriter) -> Replacement:
    """The op runs at rank 6, between reshapes, for a device on which some ops exceed the rank limit of 4."""
    limits, build.limits = build.limits, replace(build.limits, max_rank=5)
    try:
        return hide_at_rank_5.function(op, build)
    finally:
        build.limits = limits
