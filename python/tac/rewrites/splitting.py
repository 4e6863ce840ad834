"""Rules that split a weight matrix that exceeds the device's buffer limit, such as an embedding table."""

from __future__ import annotations

import dataclasses
import math

from tac.bindings import ir
from tac.ir.builder import get_dequantized_constant, replace_dimension
from tac.ir.constants import get_constant_data
from tac.ir.ops import get_attribute, get_op_name
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, rule
from tac.rewrites.matmul import require_weight_matrix
from tac.rewrites.operands import require_element_type
from tac.support.files import Span


def _split_weight_axis(build: Rewriter, weights: ir.Value, axis: int = 0) -> list[range]:
    """The ranges of `axis` for each buffer. Fails unless `weights` is a constant matrix that needs several buffers."""
    tensor, limit, alignment = type_of(weights), build.limits.max_buffer_bytes, build.limits.channel_alignment
    if limit is None:
        raise MatchFailure("the device has no buffer limit")
    require(tensor.rank == 2 and tensor.size_bytes, "the weights are not a static matrix")
    # Both dimensions are padded to the alignment. A part of sub-byte elements must also start at a byte boundary.
    dimension, other_dimension = shape_of(weights)[axis], shape_of(weights)[1 - axis]
    block_length = math.lcm(alignment, max(8 // tensor.element_bits, 1))
    block_bytes = block_length * alignment * math.ceil(other_dimension / alignment) * tensor.element_bits // 8
    block_count, blocks_per_buffer = math.ceil(dimension / block_length), limit // block_bytes
    require(block_count > blocks_per_buffer, f"the weights fit the buffer limit of {limit} bytes")
    require(blocks_per_buffer, f"{block_length} rows of the weights exceed the buffer limit of {limit} bytes")
    require(
        get_constant_data(weights) is not None or get_dequantized_constant(weights) is not None,
        "the weights are not constant",
    )
    step = block_length * math.ceil(block_count / math.ceil(block_count / blocks_per_buffer))
    return [range(start, min(start + step, dimension)) for start in range(0, dimension, step)]


def _slice_rows(build: Rewriter, weights: ir.Value, rows: range) -> ir.Value:
    """A slice of `weights` along axis 0. Constant data that is in a file is not read."""
    if (quantized := get_dequantized_constant(weights)) is not None:
        return build.dequantize(_slice_rows(build, quantized, rows))
    tensor, data = type_of(weights), get_constant_data(weights)
    if data is None:
        return build.slice_axis(weights, 0, rows.start, len(rows))
    if quantization := tensor.quantization:
        require(quantization.scales, "the weights have blockwise or custom quantization")
        if quantization.axis == 0:
            tensor = tensor._replace(quantization=quantization.sliced(slice(rows.start, rows.stop)))
    offset = tensor.with_shape(replace_dimension(shape_of(weights), 0, rows.start)).size_bytes
    part = tensor.with_shape(replace_dimension(shape_of(weights), 0, len(rows)))
    if isinstance(data, Span):
        return build.data(dataclasses.replace(data, offset=data.offset + offset, size=part.size_bytes), part)
    return build.data(data[offset : offset + part.size_bytes], part)


@rule("embedding_lookup", "gather")
def split_table(op: ir.Operation, build: Rewriter) -> Replacement:
    """A lookup in a table above the buffer limit becomes one in each part of it, and selects among their results."""
    is_gather = get_op_name(op) == "tfl.gather"
    table, indices = op.operands if is_gather else reversed(list(op.operands))
    parts, result = _split_weight_axis(build, table), type_of(op.result)
    axis, batch_dims = get_attribute(op, "axis", 0), get_attribute(op, "batch_dims", 0)
    require(axis % 2 == 0 and not batch_dims, f"axis is {axis} and batch_dims is {batch_dims}; expected 0 and 0")
    require_element_type(op, int(is_gather), "i32")
    require_static(indices, op.result)

    def build_lookup(rows: range) -> ir.Value:
        # The first part has no lower bound and the last no upper bound, so that an invalid index is still an error.
        part_indices = indices if rows is parts[-1] else build.binary("minimum", indices, rows.stop - 1)
        if rows.start:
            part_indices = build.binary("maximum", build.binary("sub", part_indices, rows.start), 0)
        part = _slice_rows(build, table, rows)
        return build.like(op, [part, part_indices] if is_gather else [part_indices, part], result)

    selected = build_lookup(parts[0])
    for rows in parts[1:]:
        values, is_in_part = build_lookup(rows), build.binary("greater_equal", indices, rows.start)
        selected = build.select(build.reshape(is_in_part, (*shape_of(indices), 1)), values, selected)
    return selected


@rule("fully_connected")
def split_fully_connected(op: ir.Operation, build: Rewriter) -> Replacement:
    """`fully_connected` with weights above the buffer limit becomes one for each part of its output channels."""
    value, weights, bias = op.operands
    parts, result = _split_weight_axis(build, weights), type_of(op.results[0])
    require_weight_matrix(op)
    require_static(op.result)
    has_bias = type_of(bias).dtype != "none"
    products = [
        build.like(
            op,
            [value, _slice_rows(build, weights, rows), _slice_rows(build, bias, rows) if has_bias else bias],
            result.with_shape(replace_dimension(shape_of(op.result), -1, len(rows))),
        )
        for rows in parts
    ]
    return build.concat(products, result.rank - 1)


@rule("batch_matmul")
def split_matmul(op: ir.Operation, build: Rewriter) -> Replacement:
    """`batch_matmul` with a constant matrix above the buffer limit becomes one for each part of its columns."""
    value, weights = op.operands
    is_transposed, result = get_attribute(op, "adj_y"), type_of(op.result)
    parts = _split_weight_axis(build, weights, 0 if is_transposed else 1)
    require_static(op.result)
    products = []
    for columns in parts:
        if is_transposed:
            part = _slice_rows(build, weights, columns)
        else:
            part = build.slice_axis(weights, 1, columns.start, len(columns))
        product_type = result.with_shape(replace_dimension(shape_of(op.result), -1, len(columns)))
        products.append(build.like(op, [value, part], product_type))
    return build.concat(products, result.rank - 1)
