"""Preconditions on operands, and views of them, that the rules of several op families share."""

from __future__ import annotations

from collections.abc import Iterable

from tac.bindings import ir
from tac.ir.types import DYNAMIC, TensorType, format_shape, shape_of, type_of
from tac.rewriter.postconditions import fits_buffer
from tac.rewriter.rule import MatchFailure, Rewriter


def require_element_type(op: ir.Operation, operand_index: int, *elements: str) -> TensorType:
    tensor = type_of(op.operands[operand_index])
    if tensor.element not in elements:
        raise MatchFailure(f"operand {operand_index} has type {tensor.element}; expected {' or '.join(elements)}")
    return tensor


def require_rank_above_limit(op: ir.Operation, build: Rewriter) -> None:
    rank = type_of(op.operands[0]).rank
    if rank <= build.limits.max_rank:
        raise MatchFailure(f"operand 0 has rank {rank}; the device supports rank {build.limits.max_rank}")


def require_inferable_shape(value: ir.Value, description: str) -> tuple[int, ...]:
    """The shape of `value`, if `reshape` can produce it from a constant: at most one dynamic dimension, and no 0."""
    shape = type_of(value).shape
    if shape is None:
        raise MatchFailure(f"{description} is unranked")
    if shape.count(DYNAMIC) > 1 or 0 in shape:
        raise MatchFailure(
            f"{description} has the empty or dynamic shape {format_shape(shape)}; one dimension may be unknown"
        )
    return shape


def require_result_element_type(op: ir.Operation, operands: Iterable[ir.Value]) -> None:
    """Fails unless `operands`, the leading operands of `op`, have the element type and scales of its result."""
    result = type_of(op.results[0])
    for index, operand in enumerate(operands):
        if type_of(operand)[1:] != result[1:]:
            raise MatchFailure(f"operand {index} and the result differ in element type or quantization")


def view_off_channel_axis(build: Rewriter, value: ir.Value, axis: int) -> tuple[ir.Value, bool]:
    """`value` at rank 4 with `axis` as axis 2, and whether the last two axes of that view are transposed.

    A last axis normally gets a dimension of 1 after it. Where channel padding of that dimension would exceed the
    buffer limit, the leading axes become the channels instead.
    """
    view, _ = build.view(value, axis, last_stays=False)
    _, outer_size, dimension, inner_size = shape_of(view)
    if inner_size > 1 or fits_buffer(type_of(view), build.limits):
        return view, False
    return build.transpose(build.reshape(value, (1, 1, outer_size, dimension)), (0, 1, 3, 2)), True
