"""Rules for `fully_connected` and `batch_matmul`."""

from __future__ import annotations

import math

from tac.bindings import ir
from tac.ir.builder import VIEW_RANK, broadcast_shapes, get_dequantized_constant
from tac.ir.matchers import is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_producer, is_constant
from tac.ir.types import DYNAMIC, TensorType, operand_types, shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, require_static, require_static_shape, rule
from tac.rewrites.arithmetic import apply_activation
from tac.rewrites.operands import require_inferable_shape


def require_weight_matrix(op: ir.Operation) -> tuple[int, int]:
    """The output and input channel counts of a `fully_connected` whose weights are in row-major order."""
    weights_format = get_attribute(op, "weights_format")
    require(len(op.results) == 1 and weights_format == "DEFAULT", f"operand 1 has the shuffled format {weights_format}")
    shape = require_static_shape(op.operands[1])
    require(len(shape) == 2, f"operand 1 (the weights) has rank {len(shape)}; expected 2")
    return shape[0], shape[1]


def build_zero_bias(build: Rewriter, channel_count: int, like: TensorType) -> ir.Value:
    build.spend(like.with_shape([channel_count]).size_bytes)
    return build.full([channel_count], 0, like)


@rule("fully_connected")
def flatten_fully_connected(op: ir.Operation, build: Rewriter) -> Replacement:
    """`fully_connected` gets a matrix as its input, between reshapes."""
    value, weights, bias = op.operands
    (channel_count, depth), result = require_weight_matrix(op), type_of(op.result)
    require(shape_of(value)[1:] != (depth,) or result.rank != 2, "operand 0 and the result are matrices already")
    require_inferable_shape(op.result, "the result")
    rows = build.reshape(value, (DYNAMIC, depth))
    product = build.like(
        op, [rows, weights, bias], result.with_shape((shape_of(rows)[0], channel_count)), keep_num_dims=False
    )
    return build.reshape(product, shape_of(op.result))


@rule("fully_connected", "conv_2d", "depthwise_conv_2d", "transpose_conv")
def add_computed_bias(op: ir.Operation, build: Rewriter) -> Replacement:
    """A bias that is not a constant becomes an `add` after the f32 op."""
    *operands, bias = op.operands
    result, source = type_of(op.results[0]), get_producer(bias)
    require(len(operands) == (3 if get_op_name(op) == "tfl.transpose_conv" else 2), "the bias operand is absent")
    require(result.element == "f32", f"the result has type {result.element}; expected f32")
    require(result.shape and result.shape[-1] != DYNAMIC, "the channel count of the result is dynamic")
    require(
        (source is None or not is_constant(source)) and get_dequantized_constant(bias) is None,
        f"operand {len(operands)} (the bias) is constant or absent",
    )
    unbiased = build.like(
        op,
        [*operands, build_zero_bias(build, shape_of(op.result)[-1], result)],
        result,
        fused_activation_function="NONE",
    )
    return build.binary(
        "add", unbiased, build.with_rank(bias, result.rank), get_attribute(op, "fused_activation_function")
    )


@rule("fully_connected")
def fully_connected_to_matmul(op: ir.Operation, build: Rewriter) -> Replacement:
    """An f32 `fully_connected` whose weights are not constant becomes `batch_matmul` and `add`."""
    value, weights, bias = op.operands
    for index, tensor in enumerate(operand_types(op)):
        require(tensor.element in ("f32", "none"), f"operand {index} has type {tensor.element}; expected f32")
    require(not is_constant_operand(weights), "operand 1 (the weights) is constant")
    _, depth = require_weight_matrix(op)
    product = build.matmul(build.reshape(value, (DYNAMIC, depth)), build.transpose(weights, (1, 0)))
    if type_of(bias).dtype != "none":
        product = build.binary("add", product, build.with_rank(bias, 2))
    return build.reshape(
        apply_activation(build, product, get_attribute(op, "fused_activation_function")),
        require_static_shape(op.result),
    )


def _transpose_matrices(build: Rewriter, value: ir.Value) -> ir.Value:
    rank = len(shape_of(value))
    return build.transpose(value, [*range(rank - 2), rank - 1, rank - 2])


@rule("batch_matmul")
def swap_constant_left_side(op: ir.Operation, build: Rewriter) -> Replacement:
    """`batch_matmul` with a constant left operand becomes the transpose of `B' A'`."""
    left, right = op.operands
    require(is_constant_operand(left), "operand 0 is not constant")
    require(not is_constant_operand(right), "operand 1 is constant")
    elements = type_of(left).element, type_of(right).element
    require(elements[0] == elements[1], f"operands 0 and 1 differ in type: {elements[0]} and {elements[1]}")
    require_static(left, right)
    *batch, rows, columns = require_static_shape(op.result)
    operands = [
        value if get_attribute(op, flag) else _transpose_matrices(build, value)
        for value, flag in ((right, "adj_y"), (left, "adj_x"))
    ]
    return _transpose_matrices(
        build,
        build.like(op, operands, type_of(op.result).with_shape((*batch, columns, rows)), adj_x=False, adj_y=False),
    )


@rule("batch_matmul")
def flatten_batches(op: ir.Operation, build: Rewriter) -> Replacement:
    """`batch_matmul` gets one batch axis and no broadcast.

    Batch axes that only operand 0 has are merged into its rows, without a copy. For other axes an operand is tiled.
    """
    left, right = op.operands
    require_static(left, right)
    result = require_static_shape(op.result)
    batch = broadcast_shapes(shape_of(left)[:-2], shape_of(right)[:-2])
    require(
        len(result) > build.limits.max_rank or not shape_of(left)[:-2] == shape_of(right)[:-2] == batch,
        f"both operands have batch shape {list(batch)}, and rank {len(result)} is supported",
    )
    right_batch = (1,) * (len(result) - len(shape_of(right))) + shape_of(right)[:-2]
    shared_rank = max((axis + 1 for axis, size in enumerate(right_batch) if size != 1), default=0)
    if get_attribute(op, "adj_x"):
        left = _transpose_matrices(build, left)
    batch_size = math.prod(batch[:shared_rank])
    left = build.reshape(
        build.broadcast(left, (*batch, *shape_of(left)[-2:])), (1, batch_size, DYNAMIC, shape_of(left)[-1])
    )
    matrix = shape_of(right)[-2:]
    right = build.broadcast(
        build.reshape(right, (*right_batch[:shared_rank], *matrix)), (*batch[:shared_rank], *matrix)
    )
    product = type_of(op.result).with_shape((*shape_of(left)[:-1], result[-1]))
    return build.reshape(
        build.like(op, [left, build.reshape(right, (1, batch_size, *matrix))], product, adj_x=False), result
    )


@rule("batch_matmul")
def transpose_adjoint_operands(op: ir.Operation, build: Rewriter) -> Replacement:
    """`adj_x` and `adj_y` of `batch_matmul` become transposes of its operands."""
    flags = [get_attribute(op, flag) for flag in ("adj_x", "adj_y")]
    require(any(flags), "adj_x and adj_y are false")
    require(all(map(shape_of, op.operands)), "an operand is unranked")
    operands = [
        _transpose_matrices(build, value) if flag else value for value, flag in zip(op.operands, flags, strict=True)
    ]
    return build.like(op, operands, type_of(op.result), adj_x=False, adj_y=False)


@rule("batch_matmul")
def squeeze_constant_matrix(op: ir.Operation, build: Rewriter) -> Replacement:
    """A constant operand 1 of `batch_matmul` that holds a single matrix gets rank 2."""
    left, right = op.operands
    require(is_constant_operand(right), "operand 1 is not constant")
    shape, result = shape_of(right), type_of(op.result)
    require(len(shape) > 2 and math.prod(shape[:-2]) == 1, f"operand 1 has shape {list(shape)}; expected leading 1s")
    if type_of(left).rank < result.rank:
        require_inferable_shape(left, "operand 0")
        left = build.with_rank(left, result.rank)
    return build.like(op, [left, build.reshape(right, shape[-2:])], result)


@rule("batch_matmul")
def matmul_with_unit_batch(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `batch_matmul` of two non-constant tensors below rank 4 gets rank 4, by leading 1s."""
    require(not any(map(is_constant_operand, op.operands)), "an operand is constant")
    shape = require_inferable_shape(op.result, "the result")
    require(len(shape) < VIEW_RANK, f"the result has rank {len(shape)}; expected less than {VIEW_RANK}")
    for index, value in enumerate(op.operands):
        require_inferable_shape(value, f"operand {index}")
    result = type_of(op.result).with_shape((1,) * (VIEW_RANK - len(shape)) + shape)
    return build.reshape(build.like(op, [build.with_rank(value, VIEW_RANK) for value in op.operands], result), shape)


@rule("fully_connected", "conv_2d", "depthwise_conv_2d")
def flatten_bias(op: ir.Operation, build: Rewriter) -> Replacement:
    """A constant bias with leading dimensions of 1 becomes a vector."""
    *operands, bias = op.operands
    require(len(operands) == 2 and is_constant_operand(bias), "operand 2 (the bias) is not constant")
    require(type_of(bias).rank != 1, "operand 2 (the bias) has rank 1")
    return build.like(op, [*operands, build.reshape(bias, [DYNAMIC])], type_of(op.result))


@rule("fully_connected")
def keep_fully_connected_rank(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `fully_connected` that changes the rank keeps it, and a `reshape` follows."""
    value, (channel_count, depth) = op.operands[0], require_weight_matrix(op)
    shape, result_shape = require_static_shape(value), require_static_shape(op.result)
    require(shape[-1:] == (depth,) and len(shape) > 1, f"operand 0 of shape {list(shape)} has no rows of size {depth}")
    require(len(shape) != len(result_shape), f"operand 0 and the result both have rank {len(shape)}")
    result = type_of(op.result).with_shape((*shape[:-1], channel_count))
    return build.reshape(build.like(op, list(op.operands), result, keep_num_dims=True), result_shape)
